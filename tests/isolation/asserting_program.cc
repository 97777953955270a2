// A job of one rank on GPU 0 whose own kernel fails an assertion, which ruins the context.

#include <iostream>

#include "tests/support/api.h"
#include "tests/support/gpu.h"

extern "C" const char symm_assertion_image[];

namespace symm::test {
namespace {

void Play() {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  Must(SYMM_CU(Cuda(), cuModuleLoadData, &module, symm_assertion_image));
  Must(SYMM_CU(Cuda(), cuModuleGetFunction, &kernel, module, "fail_an_assertion"));
  const Client client;
  const Team team(client, {.name = "tp", .device = 0}, 4096);
  const Group& group = team.groups[0];
  const symm_stream_t stream = team.streams[0].get();
  group.Barrier(stream);

  CUlaunchConfig config{};
  config.gridDimX = config.gridDimY = config.gridDimZ = 1;
  config.blockDimX = config.blockDimY = config.blockDimZ = 1;
  config.hStream = static_cast<CUstream>(stream);
  Must(SYMM_CU(Cuda(), cuLaunchKernelEx, &config, kernel, nullptr, nullptr));
  std::cout << "barrier: " << Said([&] { group.Barrier(stream); }) << '\n';
  std::cout << "synchronize: " << Said([&] { group.Synchronize(stream); }) << '\n';
  std::cout << "allocate: " << Said([&] { group.Allocate(4 << 20); }) << '\n' << std::flush;
}

}  // namespace
}  // namespace symm::test

int main() {
  try {
    symm::test::Play();
    std::cout << "torn down\n";
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "asserting_program: " << error.what() << '\n';
    return 1;
  }
}
