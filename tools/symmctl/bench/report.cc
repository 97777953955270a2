#include "tools/symmctl/bench/report.h"

#include <iostream>
#include <nlohmann/json.hpp>

namespace symm::ctl {
namespace {

using Json = nlohmann::ordered_json;

double AlgorithmGbps(const BenchRow& row, const Measurement& measured) {
  return measured.time_us > 0 ? static_cast<double>(row.bytes) / measured.time_us / 1000 : 0;
}

// What each rank's links carry, were the all-reduce as thrifty as one can be.
double BusGbps(const BenchOptions& options, const BenchRow& row, const Measurement& measured) {
  return AlgorithmGbps(row, measured) * 2 * (options.ranks - 1) / options.ranks;
}

uint64_t CountOf(const BenchOptions& options, const BenchRow& row) {
  return row.bytes / ElementBytes(DataTypeNames().at(options.type));
}

bool Sweeps(const BenchOptions& options) {
  return options.algorithms.size() > 1 || options.blocks.size() > 1;
}

Json ToJson(const BenchOptions& options, const BenchRow& row, const Measurement& measured) {
  return {{"time_us", measured.time_us},
          {"algbw_gbps", AlgorithmGbps(row, measured)},
          {"busbw_gbps", BusGbps(options, row, measured)},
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
  const bool barrier = options_.is_barrier();
  std::cout << absl::StrFormat("%12d %12d %9s %6s %5d", row.bytes, CountOf(options_, row),
                               barrier ? "none" : options_.type,
                               barrier ? "none" : options_.reduction, -1);
  for (const Measurement& measured : {row.out_of_place, row.in_place}) {
    std::cout << absl::StrFormat("  %9.2f %8.2f %8.2f %6d", measured.time_us,
                                 AlgorithmGbps(row, measured), BusGbps(options_, row, measured),
                                 measured.wrong);
  }
  if (Sweeps(options_)) std::cout << "  " << row.algorithm << '/' << row.blocks;
  std::cout << '\n' << std::flush;
}

uint64_t Report::Finish() const {
  uint64_t wrong = 0;
  double bus_total = 0;
  Json results = Json::array();
  for (const BenchRow& row : rows_) {
    Json result = {{"bytes", row.bytes}, {"count", CountOf(options_, row)}};
    result.update(ToJson(options_, row, row.out_of_place));
    result["wrong"] = row.out_of_place.wrong + row.in_place.wrong;
    result["in_place"] = ToJson(options_, row, row.in_place);
    result["algorithm"] = row.algorithm;
    result["blocks"] = row.blocks;
    results.push_back(result);
    wrong += row.out_of_place.wrong + row.in_place.wrong;
    bus_total += BusGbps(options_, row, row.out_of_place) + BusGbps(options_, row, row.in_place);
  }
  if (options_.json) {
    const Json report = {
        {"operation", options_.operation}, {"ranks", options_.ranks},   {"device", device_},
        {"type", options_.type},           {"memory", options_.memory}, {"results", results}};
    std::cout << report.dump(2) << '\n';
  } else {
    std::cout << absl::StrFormat("# Wrong values      : %d %s\n# Avg bus bandwidth : %.2f\n", wrong,
                                 wrong == 0 ? "OK" : "FAILED",
                                 bus_total / 2 / static_cast<double>(rows_.size()));
  }
  return wrong;
}

}  // namespace symm::ctl
