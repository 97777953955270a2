#include "tools/symmctl/bench/rank.h"

#include <algorithm>
#include <iostream>
#include <optional>

#include "platform/environment.h"
#include "tools/symmctl/bench/pattern.h"
#include "tools/symmctl/bench/report.h"
#include "tools/symmctl/bench/stopwatch.h"

namespace symm::ctl {
namespace {

// Gathers the ranks' measurements through host memory, apart from what is being measured.
class Tally {
 public:
  Tally(const Client& client, GroupOptions options)
      : group_(client.Join(OnHost(std::move(options)))),
        window_(group_.Allocate(sizeof(Measurement), "tally")) {}

  Measurement Combine(const Measurement& own) const {
    const symm_window_info_t info = window_.info();
    *static_cast<Measurement*>(info.data) = own;
    group_.Barrier(nullptr);
    Measurement all;
    for (int rank = 0; rank < group_.size(); ++rank) {
      const auto* theirs = reinterpret_cast<const Measurement*>(info.peers[rank]);
      all.time_us = std::max(all.time_us, theirs->time_us);
      all.wrong += theirs->wrong;
    }
    group_.Barrier(nullptr);
    return all;
  }

 private:
  static GroupOptions OnHost(GroupOptions options) {
    options.name += "-tally";
    options.device = kHost;
    options.max_blocks = 1;
    return options;
  }

  Group group_;
  Window window_;
};

class Bench {
 public:
  Bench(const BenchOptions& options, const GroupOptions& seat, uint64_t max_bytes)
      : options_(options),
        type_(DataTypeNames().at(options.type)),
        tally_(client_, seat),
        group_(client_.Join(seat)),
        stream_(seat.device),
        input_(group_.Allocate(max_bytes, "input")),
        output_(group_.Allocate(max_bytes, "output")),
        staging_(max_bytes) {}

  absl::StatusOr<Measurement> Measure(const BenchRow& row, bool in_place) {
    const std::span message(staging_.data(), row.bytes);
    const Window& output = in_place ? input_ : output_;
    const CallOptions tuning{AlgorithmNames().at(row.algorithm), row.blocks};
    const uint64_t count = row.bytes / ElementBytes(type_);
    const std::function<void()> call = [&, from = input_.data(), to = output.data(),
                                        barrier = options_.is_barrier(),
                                        on_windows = options_.memory == "window"] {
      if (barrier) {
        group_.Barrier(stream_.get());
      } else if (on_windows) {
        AllReduce(input_, output, count, type_, Reduction::kSum, stream_.get(), tuning);
      } else {
        group_.AllReduce(from, to, count, type_, Reduction::kSum, stream_.get(), tuning);
      }
    };
    const Pattern expected(type_, ++seed_, 0, group_.size());
    const auto count_wrong = [&] {
      Move(message.data(), output.data(), row.bytes);
      return expected.CountWrong(message);
    };
    const auto poison_output = [&] {
      std::ranges::fill(message, std::byte{0xff});
      Move(output_.data(), message.data(), row.bytes);
    };

    Pattern(type_, seed_, group_.rank(), group_.rank() + 1).Fill(message);
    Move(input_.data(), message.data(), row.bytes);
    if (!in_place) poison_output();
    SYMM_RETURN_IF_ERROR(CallOnce(options_, stream_, call));
    Measurement own{.wrong = count_wrong()};
    if (!in_place) poison_output();
    SYMM_ASSIGN_OR_RETURN(own.time_us, TimeCalls(options_, group_, stream_, call));
    // In place, the timed calls have summed their own sums.
    if (!in_place) own.wrong = std::max(own.wrong, count_wrong());
    return tally_.Combine(own);
  }

 private:
  void Move(void* to, const void* from, uint64_t bytes) const {
    stream_.Copy(to, from, bytes);
    group_.Synchronize(stream_.get());
  }

  const BenchOptions& options_;
  const DataType type_;
  const Client client_;
  const Tally tally_;
  const Group group_;
  const Stream stream_;
  const Window input_;
  const Window output_;
  std::vector<std::byte> staging_;
  uint64_t seed_ = 0;
};

absl::StatusOr<int> ChooseDevice(const BenchOptions& options, int rank) {
  const int gpus = options.device == "host" ? 0 : symm_gpu_count();
  if (gpus > 0) {
    if (rank == 0 && options.ranks > gpus && !env::Get(env::kMpsPipeDir).has_value()) {
      std::cerr << "symmctl: ranks that share a GPU take turns on it; add --mps for real times\n";
    }
    return rank % gpus;
  }
  if (options.device == "cuda") return absl::UnavailableError(symm_last_error());
  if (options.graph_launches > 0) return Invalid("-G needs a GPU: the host has no graphs");
  return kHost;
}

}  // namespace

absl::Status RunBenchRank(const BenchOptions& options) {
  GroupOptions seat{.name = env::Get(env::kGroup).value_or(""),
                    .rank = std::stoi(env::Get(env::kRank).value_or("-1")),
                    .size = options.ranks};
  SYMM_ASSIGN_OR_RETURN(const std::vector<uint64_t> sizes, options.Sizes());
  SYMM_ASSIGN_OR_RETURN(seat.device, ChooseDevice(options, seat.rank));
  SYMM_ASSIGN_OR_RETURN(const std::string device, SelectDevice(seat.device));
  Bench bench(options, seat, sizes.back());
  std::optional<Report> report;
  if (seat.rank == 0) report.emplace(options, device);

  for (const uint64_t bytes : sizes) {
    for (const std::string& algorithm : options.algorithms) {
      for (const uint32_t blocks : options.blocks) {
        BenchRow row{bytes, algorithm, blocks};
        SYMM_ASSIGN_OR_RETURN(row.out_of_place, bench.Measure(row, /*in_place=*/false));
        SYMM_ASSIGN_OR_RETURN(row.in_place, bench.Measure(row, /*in_place=*/true));
        if (report.has_value()) report->Add(row);
      }
    }
  }
  const uint64_t wrong = report.has_value() ? report->Finish() : 0;
  return wrong == 0 ? absl::OkStatus()
                    : Error(absl::StatusCode::kInternal, "%d elements were wrong", wrong);
}

}  // namespace symm::ctl
