#include "tools/symmctl/bench/report.h"

#include <iostream>
#include <nlohmann/json.hpp>

namespace symm::ctl {
namespace {

using Json = nlohmann::ordered_json;

double AlgorithmGbps(const BenchRow& row, const Measurement& measured) {
  return measured.time_us > 0 ? static_cast<double>(row.work.bytes()) / measured.time_us / 1000 : 0;
}

double BusGbps(const BenchRow& row, const Measurement& measured) {
  return AlgorithmGbps(row, measured) * row.work.bus_factor();
}

bool Sweeps(const BenchOptions& options) {
  return options.algorithms.size() > 1 || options.blocks.size() > 1;
}

Json ToJson(const BenchRow& row, const Measurement& measured) {
  return {{"time_us", measured.time_us},
          {"algbw_gbps", AlgorithmGbps(row, measured)},
          {"busbw_gbps", BusGbps(row, measured)},
          {"wrong", measured.wrong}};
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
                                        AlgorithmGbps(row, *measured), BusGbps(row, *measured),
                                        measured->wrong)
                      : absl::StrFormat("  %9s %8s %8s %6s", "N/A", "N/A", "N/A", "N/A"));
  }
  if (Sweeps(options_)) std::cout << "  " << NameOf(work.algorithm) << '/' << work.blocks;
  std::cout << '\n' << std::flush;
}

uint64_t Report::Finish() const {
  uint64_t wrong = 0;
  double bus_total = 0;
  int measured = 0;
  Json results = Json::array();
  for (const BenchRow& row : rows_) {
    Json result = {{"bytes", row.work.bytes()}, {"count", row.work.count()}};
    result.update(ToJson(row, row.out_of_place));
    result["wrong"] = row.wrong();
    if (row.in_place.has_value()) result["in_place"] = ToJson(row, *row.in_place);
    result["algorithm"] = NameOf(row.work.algorithm);
    result["blocks"] = row.work.blocks;
    results.push_back(result);
    wrong += row.wrong();
    bus_total +=
        BusGbps(row, row.out_of_place) + BusGbps(row, row.in_place.value_or(Measurement()));
    measured += row.in_place.has_value() ? 2 : 1;
  }
  if (options_.json) {
    const Json report = {
        {"operation", options_.operation}, {"ranks", options_.ranks},   {"device", device_},
        {"type", options_.type},           {"memory", options_.memory}, {"results", results}};
    std::cout << report.dump(2) << '\n';
  } else {
    std::cout << absl::StrFormat("# Wrong values      : %d %s\n# Avg bus bandwidth : %.2f\n", wrong,
                                 wrong == 0 ? "OK" : "FAILED", bus_total / measured);
  }
  return wrong;
}

}  // namespace symm::ctl
