// What recording its calls costs the smallest all-reduces on a GPU.
//
//   symmctl run --mps -n 2 -- history_cost
//
// Rank r uses GPU r modulo their number. Where a group's scratch lies changes its times by more
// than the history does, so many groups take turns, half of them with a history. A sample is a
// replay of a graph, after another that brings the ranks into step, on the slowest rank. A group's
// time is the mean of its middle half. The error is the standard error of the cost, over groups.

#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <iostream>
#include <memory>
#include <numeric>

#include "tests/bench/programs/rank_main.h"
#include "tests/support/api.h"
#include "tests/support/foreign_memory.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

constexpr int kCallsInGraph = 100;
constexpr size_t kGroups = 24;
constexpr size_t kSamples = 24;
constexpr size_t kMostBytes = 16 << 10;

class Contender {
 public:
  Contender(const Client& client, const GroupOptions& options)
      : group_(client.Join(options)),
        stream_(options.device),
        input_(group_.Allocate(Case::Room(kMostBytes))),
        output_(group_.Allocate(Case::Room(kMostBytes))),
        cuda_(CudaOn(options.device)) {
    for (CUevent* event : {&start_, &stop_}) Must(SYMM_CU(cuda_, cuEventCreate, event, 0));
  }

  void Capture(const Case& call) {
    seat().Load(call);
    graph_ = std::make_unique<Graph>(stream_.get(), [&] {
      for (int i = 0; i < kCallsInGraph; ++i) seat().Launch(call, stream_.get());
    });
  }

  double MicrosecondsACall() const {
    auto* const stream = static_cast<CUstream>(stream_.get());
    graph_->Replay(stream);
    Must(SYMM_CU(cuda_, cuEventRecord, start_, stream));
    graph_->Replay(stream);
    Must(SYMM_CU(cuda_, cuEventRecord, stop_, stream));
    group_.Synchronize(stream);
    float milliseconds = 0;
    Must(SYMM_CU(cuda_, cuEventElapsedTime, &milliseconds, start_, stop_));
    return milliseconds * 1000.0 / kCallsInGraph;
  }

  Seat seat() const { return {group_, stream_, input_, output_}; }

 private:
  const Group group_;
  const Stream stream_;
  const Window input_;
  const Window output_;
  const CudaDriver& cuda_;
  CUevent start_ = nullptr;
  CUevent stop_ = nullptr;
  std::unique_ptr<Graph> graph_;
};

double SlowestMiddleMean(const Group& meeting, std::vector<double> samples) {
  meeting.AllReduce(samples.data(), samples.data(), samples.size(), DataType::kFloat64,
                    Reduction::kMax, nullptr);
  std::ranges::sort(samples);
  const std::span middle = std::span(samples).subspan(kSamples / 4, kSamples / 2);
  return std::accumulate(middle.begin(), middle.end(), 0.0) / static_cast<double>(middle.size());
}

// It follows no period, as the places of the groups' memory may.
bool HasHistory(size_t group) { return std::popcount(group) % 2 == 1; }

struct Estimate {
  double mean;
  double error;
};

Estimate EstimateOf(const std::vector<double>& times) {
  const auto count = static_cast<double>(times.size());
  const double mean = std::accumulate(times.begin(), times.end(), 0.0) / count;
  double squares = 0;
  for (const double time : times) squares += (time - mean) * (time - mean);
  return {mean, std::sqrt(squares / (count - 1) / count)};
}

void Run(int rank, int size) {
  const Client client;
  const int device = rank % std::max(symm_gpu_count(), 1);
  const Group meeting = client.Join({"meeting", rank, size, kHost});
  std::vector<std::unique_ptr<Contender>> contenders;
  for (size_t group = 0; group < kGroups; ++group) {
    GroupOptions options{absl::StrFormat("timed %d", group), rank, size, device};
    // So that calls on pointers push, and do not start to share their memory halfway.
    options.flags = SYMM_GROUP_NO_MEMORY_SHARING | (HasHistory(group) ? 0 : SYMM_GROUP_NO_HISTORY);
    contenders.push_back(std::make_unique<Contender>(client, options));
  }
  if (rank == 0) std::cout << "ranks   bytes  memory    off, us  on, us    cost   error\n";
  for (const size_t bytes : {size_t{16}, size_t{1024}, kMostBytes}) {
    for (const bool on_windows : {true, false}) {
      const Case call{.type = DataType::kBfloat16, .count = bytes / 2, .on_windows = on_windows};
      for (const auto& each : contenders) each->Capture(call);
      std::vector<double> samples[kGroups];
      for (size_t turn = 0; turn < kGroups * kSamples; ++turn)
        samples[turn % kGroups].push_back(contenders[turn % kGroups]->MicrosecondsACall());
      std::vector<double> times[2];
      for (size_t group = 0; group < kGroups; ++group) {
        if (const std::string problem = contenders[group]->seat().Verify(call); !problem.empty())
          throw std::runtime_error(problem);
        times[HasHistory(group) ? 1 : 0].push_back(SlowestMiddleMean(meeting, samples[group]));
      }
      if (rank != 0) continue;
      const Estimate off = EstimateOf(times[0]);
      const Estimate on = EstimateOf(times[1]);
      std::cout << absl::StrFormat("%5d  %6d  %-8s  %7.3f  %6.3f  %+5.1f%%  %5.1f%%\n", size, bytes,
                                   on_windows ? "windows" : "pointers", off.mean, on.mean,
                                   100 * (on.mean / off.mean - 1),
                                   100 * std::hypot(on.error, off.error) / off.mean);
    }
  }
}

}  // namespace
}  // namespace symm::test

int main() { return symm::test::RunAsRank("history_cost", symm::test::Run); }
