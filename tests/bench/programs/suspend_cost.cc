// How much GPU memory a suspended group gives back, and how long suspending and resuming take.
//
//   symmctl run -n 8 -- suspend_cost
//
// Rank r uses GPU r modulo their number. Rank 0 prints the slowest rank's times over 100 cycles,
// and the free memory of its GPU, which nothing else should be using. After each cycle, every rank
// checks a replay of a graph that it captured before the first.

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <iostream>

#include "tests/bench/programs/rank_main.h"
#include "tests/support/api.h"
#include "tests/support/foreign_memory.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

constexpr int kCycles = 100;

void Run(int rank, int size) {
  const Client client;
  const int device = rank % std::max(symm_gpu_count(), 1);
  const Group meeting = client.Join({"meeting", rank, size, kHost});
  const auto free_mebibytes = [&] {
    size_t free = 0;
    size_t total = 0;
    meeting.Barrier(nullptr);
    Must(SYMM_CU(CudaOn(device), cuMemGetInfo, &free, &total));
    meeting.Barrier(nullptr);
    return static_cast<double>(free) / (1 << 20);
  };
  const auto slowest_milliseconds = [&](const auto& work) {
    meeting.Barrier(nullptr);
    const absl::Time start = absl::Now();
    work();
    double took = absl::ToDoubleMilliseconds(absl::Now() - start);
    meeting.AllReduce(&took, &took, 1, DataType::kFloat64, Reduction::kMax, nullptr);
    return took;
  };

  // It loads the kernels and makes the client's pool, which belong to no one group.
  const Group first = client.Join({"first", rank, size, device});
  const Stream stream(device);
  const Case call{.type = DataType::kInt32, .count = 64 << 10, .on_windows = false};
  const Window input = UnsharedWindow(client, device, Case::Room(call.bytes()));
  const Window output = UnsharedWindow(client, device, Case::Room(call.bytes()));
  const double without = free_mebibytes();
  const Group group = client.Join({"measured", rank, size, device});
  const double awake = free_mebibytes();
  const Seat seat{group, stream, input, output};
  const Graph graph(stream.get(), [&] { seat.Launch(call, stream.get()); });

  std::vector<double> suspends;
  std::vector<double> resumes;
  double least_freed = without;
  for (int cycle = 0; cycle < kCycles; ++cycle) {
    const double before = free_mebibytes();
    suspends.push_back(slowest_milliseconds([&] { group.Suspend(); }));
    least_freed = std::min(least_freed, free_mebibytes() - before);
    resumes.push_back(slowest_milliseconds([&] { group.Resume(); }));
    seat.Load(call);
    graph.Replay(stream.get());
    if (const std::string problem = seat.Verify(call); !problem.empty())
      throw std::runtime_error(problem);
  }
  const double in_the_end = free_mebibytes();
  if (rank != 0) return;
  std::cout << absl::StrFormat(
      "%d ranks: the group takes %.0f MiB of this GPU, and %.0f after %d right cycles\n"
      "suspending frees at least %.0f MiB (%.1f%%)\n",
      size, without - awake, without - in_the_end, kCycles, least_freed,
      100 * least_freed / (without - awake));
  for (auto [name, times] : {std::pair("suspend", suspends), std::pair("resume", resumes)}) {
    std::ranges::sort(times);
    std::cout << absl::StrFormat("%s: median %.1f ms, longest %.1f ms\n", name, times[kCycles / 2],
                                 times.back());
  }
}

}  // namespace
}  // namespace symm::test

int main() { return symm::test::RunAsRank("suspend_cost", symm::test::Run); }
