// Retains host buffers and exits, saying how many were there already with the right contents.
//
//   retainer COUNT

#include <iostream>
#include <symm/symm.hpp>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const symm::Client client;
  int restored = 0;
  for (int i = 1; i <= std::stoi(argv[1]); ++i) {
    const symm::Buffer buffer =
        client.AllocateRetained(symm::kHost, std::to_string(i).c_str(), 4096);
    int& word = *static_cast<int*>(buffer.data());
    restored += buffer.info().restored != 0 && word == i ? 1 : 0;
    word = i;
  }
  std::cout << restored << '\n';
}
