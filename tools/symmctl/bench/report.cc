#include "tools/symmctl/bench/report.h"

#include <iostream>

#include "output.pb.h"
#include "tools/symmctl/json.h"

namespace symm::ctl {
namespace {

bool Sweeps(const BenchOptions& options) {
  return options.algorithms.size() > 1 || options.blocks.size() > 1;
}

template <typename Message>
void SetMeasurement(const BenchRow& row, const Measurement& measured, Message& message) {
  message.set_time_us(measured.time_us);
  message.set_algbw_gbps(row.work.AlgorithmGbps(measured.time_us));
  message.set_busbw_gbps(row.work.BusGbps(measured.time_us));
  message.set_wrong(measured.wrong);
}

}  // namespace

Report::Report(const BenchOptions& options, std::string device)
    : options_(options), device_(std::move(device)) {
  if (options.json) return;
  const auto line = [](const char* a, const char* b, const char* c, const char* d, const char* e,
                       const char* time, const char* alg, const char* bus, const char* wrong) {
    const std::string half = absl::StrFormat("  %9s %8s %8s %6s", time, alg, bus, wrong);
    return absl::StrFormat("# %10s %12s %9s %6s %5s%s%s", a, b, c, d, e, half, half);
  };
  std::cout << absl::StrFormat("# symm %s %s: %d ranks on %s; %s memory\n", symm_version(),
                               options.operation, options.ranks, device_, options.memory)
            << absl::StrFormat("# %d warm-up calls, %d timed, %d graph launches; slowest rank\n#\n",
                               options.warmups, options.iterations, options.graph_launches)
            << absl::StrFormat("#%72s%34s\n", "out-of-place", "in-place")
            << line("size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong")
            << (Sweeps(options) ? "  algorithm/blocks\n" : "\n")
            << line("(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "") << '\n'
            << std::flush;
}

void Report::Add(const BenchRow& row) {
  rows_.push_back(row);
  if (options_.json) return;
  const Workload& work = row.work;
  std::cout << absl::StrFormat("%12d %12d %9s %6s %5d", work.bytes(), work.count(),
                               work.operation == abi::Operation::kBarrier ? "none" : options_.type,
                               work.reduces() ? options_.reduction : "none",
                               work.rooted() ? work.root : -1);
  for (const std::optional<Measurement>& measured :
       {std::optional(row.out_of_place), row.in_place}) {
    std::cout << (measured.has_value()
                      ? absl::StrFormat("  %9.2f %8.2f %8.2f %6d", measured->time_us,
                                        work.AlgorithmGbps(measured->time_us),
                                        work.BusGbps(measured->time_us), measured->wrong)
                      : absl::StrFormat("  %9s %8s %8s %6s", "N/A", "N/A", "N/A", "N/A"));
  }
  if (Sweeps(options_)) std::cout << "  " << NameOf(work.algorithm) << '/' << work.blocks;
  std::cout << '\n' << std::flush;
}

uint64_t Report::Finish() const {
  uint64_t wrong = 0;
  double bus_total = 0;
  int measured = 0;
  output::Bench report;
  for (const BenchRow& row : rows_) {
    output::Bench::Result& result = *report.add_results();
    result.set_bytes(row.work.bytes());
    result.set_count(row.work.count());
    SetMeasurement(row, row.out_of_place, result);
    result.set_wrong(row.wrong());
    if (row.in_place.has_value()) SetMeasurement(row, *row.in_place, *result.mutable_in_place());
    result.set_algorithm(NameOf(row.work.algorithm));
    result.set_blocks(row.work.blocks);
    wrong += row.wrong();
    bus_total += row.work.BusGbps(row.out_of_place.time_us) +
                 row.work.BusGbps(row.in_place.value_or(Measurement()).time_us);
    measured += row.in_place.has_value() ? 2 : 1;
  }
  if (options_.json) {
    report.set_operation(options_.operation);
    report.set_ranks(options_.ranks);
    report.set_device(device_);
    report.set_type(options_.type);
    report.set_memory(options_.memory);
    std::cout << ToJson(report) << '\n';
  } else {
    std::cout << absl::StrFormat("# Wrong values      : %d %s\n# Avg bus bandwidth : %.2f\n", wrong,
                                 wrong == 0 ? "OK" : "FAILED", bus_total / measured);
  }
  return wrong;
}

}  // namespace symm::ctl
