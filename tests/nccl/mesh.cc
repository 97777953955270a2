// One rank of a job that goes to the mock of the real NCCL. It sums over all ranks and over its
// pair, prints both, and waits to be killed. Usage: nccl_mesh ID_FILE

#include <unistd.h>

#include <iostream>

#include "tests/nccl/program.h"

int main(int argc, char** argv) {
  using symm::test::Check;
  try {
    if (argc != 2) return 2;
    const symm::test::Rank me(argv[1]);
    ncclComm_t pair = nullptr;
    const bool paired = (me.rank ^ 1) < me.size;
    Check(ncclCommSplit(me.comm, paired ? me.rank / 2 : NCCL_SPLIT_NOCOLOR, 0, &pair, nullptr));
    const std::vector own = {static_cast<float>(me.rank + 1)};
    float total = 0;
    Check(ncclAllReduce(own.data(), &total, 1, ncclFloat, ncclSum, me.comm, me.stream));
    void* data = nullptr;
    Check(ncclMemAlloc(&data, sizeof(float)));
    std::cout << total;
    if (paired) {
      symm::test::Write(data, own, me.stream);
      Check(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, pair, me.stream));
      std::cout << " and " << symm::test::Read<float>(data, 1, me.stream)[0];
    }
    Check(ncclMemFree(data));
    std::cout << ".\n" << std::flush;
    while (true) pause();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
