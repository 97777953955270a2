// Joins a group, sums a window across its ranks, checks the result and times it.
//
//   symmctl run -n 4 -- all_reduce [COMMAND]
//
// It uses the GPUs if there are any, and the CPU if not. Rank 0 runs the shell command COMMAND,
// if given, while the group is still alive.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <symm/symm.hpp>
#include <vector>

#include "launch.h"

namespace {

constexpr size_t kMaxCount = 4 << 20;
constexpr int kTimedCalls = 20;

float InputOf(int rank, size_t index) {
  return static_cast<float>(((index * 31) + (static_cast<size_t>(rank) * 17)) % 1009) / 8;
}

size_t CountWrong(const std::vector<float>& sums, int ranks) {
  size_t wrong = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    float expected = 0;
    for (int rank = 0; rank < ranks; ++rank) expected += InputOf(rank, i);
    wrong += sums[i] != expected ? 1 : 0;
  }
  return wrong;
}

int Run(const char* command) {
  const int rank = example::Number("RANK");
  const int ranks = example::Number("WORLD_SIZE");
  const int gpus = symm_gpu_count();
  const int device = gpus > 0 ? example::Number("LOCAL_RANK") % gpus : symm::kHost;

  const symm::Client client;
  const symm::Group group = client.Join(
      {.name = example::Variable("SYMM_GROUP"), .rank = rank, .size = ranks, .device = device});
  const symm::Window input = group.Allocate(kMaxCount * sizeof(float), "input");
  const symm::Window output = group.Allocate(kMaxCount * sizeof(float), "output");
  const symm::Stream stream(device);

  std::vector<float> values(kMaxCount);
  for (size_t i = 0; i < kMaxCount; ++i) values[i] = InputOf(rank, i);
  stream.Copy(input.data(), values.data(), kMaxCount * sizeof(float));

  if (rank == 0) {
    std::printf("all-reduce of float32 over %d ranks, on %s\n%10s %12s  %s\n", ranks,
                gpus > 0 ? "the GPU" : "the host back end (no GPU found)", "bytes", "time (us)",
                "result");
  }
  for (size_t count = 256; count <= kMaxCount; count *= 4) {
    const auto all_reduce = [&] {
      symm::AllReduce(input, output, count, symm::DataType::kFloat32, symm::Reduction::kSum,
                      stream.get());
    };
    std::vector<float> sums(count);
    all_reduce();
    stream.Copy(sums.data(), output.data(), count * sizeof(float));
    group.Synchronize(stream.get());
    if (const size_t wrong = CountWrong(sums, ranks); wrong != 0) {
      throw std::runtime_error(std::to_string(wrong) + " sums are wrong");
    }

    // No rank passes this unless every rank's check has.
    group.Barrier(stream.get());
    group.Synchronize(stream.get());
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kTimedCalls; ++call) all_reduce();
    group.Synchronize(stream.get());
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    if (rank == 0) {
      std::printf("%10zu %12.1f  correct on every rank\n", count * sizeof(float),
                  time.count() / kTimedCalls);
    }
  }

  int status = 0;
  if (rank == 0 && command != nullptr) {
    std::fflush(stdout);
    status = std::system(command);  // NOLINT(bugprone-command-processor): the user's own command.
  }
  group.Barrier(stream.get());
  group.Synchronize(stream.get());
  return status == 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return Run(argc > 1 ? argv[1] : nullptr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "all_reduce: %s\n", error.what());
    return 1;
  }
}
