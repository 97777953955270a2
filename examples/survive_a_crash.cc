// The recovery of docs/tutorial.md: the last rank kills itself halfway through a loop of
// all-reduces, and the others finish without it. A launcher would end them, so start them by hand:
//
//   for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 survive_a_crash & done; wait

#include <csignal>
#include <cstdio>
#include <symm/symm.hpp>

#include "launch.h"

namespace {

constexpr int kSteps = 10;

// Combines one number from each rank. Throws if the call fails.
int Combine(int value, symm::Reduction reduction, const symm::Group& group,
            const symm::Window& window, const symm::Stream& stream) {
  stream.Copy(window.data(), &value, sizeof(value));
  stream.Synchronize();
  symm::AllReduce(window, window, 1, symm::DataType::kInt32, reduction, stream.get());
  group.Synchronize(stream.get());
  stream.Copy(&value, window.data(), sizeof(value));
  stream.Synchronize();
  return value;
}

}  // namespace

int main() try {
  const int rank = example::Number("RANK");
  const int size = example::Number("WORLD_SIZE");
  const int gpus = symm_gpu_count();
  const int device = gpus > 0 ? rank % gpus : symm::kHost;

  const symm::Client client;
  const symm::Stream stream(device);
  symm::Group group =
      client.Join({.name = "tutorial", .rank = rank, .size = size, .device = device});
  const symm::Buffer buffer = client.Allocate(device, sizeof(int));
  symm::Window window = group.Rendezvous(buffer);

  int step = 0;
  int ranks = 0;
  while (step < kSteps) {
    if (step == kSteps / 2 && rank == size - 1) std::raise(SIGKILL);
    try {
      ranks = Combine(1, symm::Reduction::kSum, group, window, stream);
      ++step;
    } catch (const symm::Exception& error) {
      if (error.result() != SYMM_ERROR_PEER_GONE && error.result() != SYMM_ERROR_ABORTED) throw;
      std::printf("rank %d: %s\n", rank, error.what());
      group = group.Shrink();
      window = group.Rendezvous(buffer);
      step = Combine(step, symm::Reduction::kMin, group, window, stream);
    }
  }
  std::printf("rank %d finished %d steps, the last with %d ranks\n", rank, step, ranks);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
