// Joins a communicator as a rank that makes no call. Usage: nccl_peer ID_FILE stay|return|_exit

#include <unistd.h>

#include <iostream>

#include "tests/nccl/program.h"

int main(int argc, char** argv) {
  try {
    if (argc != 3) return 2;
    const symm::test::Rank me(argv[1]);
    while (std::string_view(argv[2]) == "stay") pause();
    if (std::string_view(argv[2]) == "_exit") _exit(0);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
