// The first program of docs/tutorial.md: each rank contributes four numbers, and all get the sums.
//
//   symmctl run -n 4 -- first_all_reduce

#include <array>
#include <cstdio>
#include <symm/symm.hpp>

#include "launch.h"

int main() try {
  const int rank = example::Number("RANK");
  const int size = example::Number("WORLD_SIZE");
  const int gpus = symm_gpu_count();
  const int device = gpus > 0 ? rank % gpus : symm::kHost;

  const symm::Client client;
  const symm::Group group =
      client.Join({.name = "tutorial", .rank = rank, .size = size, .device = device});

  std::array<float, 4> values = {1, 2, 3, static_cast<float>(rank)};
  const symm::Window window = group.Allocate(sizeof(values));
  const symm::Stream stream(device);

  stream.Copy(window.data(), values.data(), sizeof(values));
  symm::AllReduce(window, window, values.size(), symm::DataType::kFloat32, symm::Reduction::kSum,
                  stream.get());
  group.Synchronize(stream.get());
  stream.Copy(values.data(), window.data(), sizeof(values));
  stream.Synchronize();

  std::printf("rank %d has %g %g %g %g\n", rank, values[0], values[1], values[2], values[3]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
