#include "tools/symmctl/report/page.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <cmath>

#include "platform/text.h"
#include "tools/symmctl/report/advice.h"
#include "tools/symmctl/report/page_head.h"
#include "tools/symmctl/report/plot.h"
#include "tools/symmctl/topology.h"

namespace symm::ctl::report {
namespace {

using absl::StrCat;
using Cells = std::vector<Html>;

Html Tag(const char* tag, const Html& content) { return Html::Element(tag, {}, content); }
Html Styled(const char* tag, const std::string& classes, const Html& content) {
  return Html::Element(tag, {{"class", classes}}, content);
}
Html Microseconds() { return Html::Markup("&micro;s"); }

// The first row has the headings.
Html TableOf(const std::vector<Cells>& rows, const char* classes = "figures") {
  Html table;
  for (const Cells& row : rows) {
    Html cells;
    for (const Html& cell : row) cells += Tag(table.empty() ? "th" : "td", cell);
    table += Tag("tr", cells) + Html::Markup("\n");
  }
  return Styled("div", "scroll", Styled("table", classes, table));
}

Html FindingRow(const std::string& name, const doctor::Finding& finding) {
  Html words = Tag("p", finding.detail);
  if (!finding.fix.empty()) words += Styled("p", "note", WithCode(finding.fix));
  return Styled(
      "div", NameOf(finding.result),
      Styled("span", "state", NameOf(finding.result)) + Tag("b", name) + Tag("div", words));
}

Html SummarySection(const Results& results) {
  const char* state = results.gpus_used.empty() ? "warning" : "ok";
  if (results.failed_checks() > 0 || results.Failed(Library::kSymm)) state = "failed";
  Html html = Styled("p", StrCat("verdict ", state), Verdict(results));
  for (const Advice& advice : AdviceFor(results)) {
    html +=
        Styled("p", StrCat("advice ", NameOf(advice.severity)),
               Tag("span", advice.problem + ".") + Styled("span", "note", WithCode(advice.fix)));
  }
  return html;
}

// NCCL's time over symm's, at the sizes that both have on that kind of memory.
std::map<uint64_t, double> Speedups(const Results& results, size_t operation, bool on_windows) {
  const Curve ours = results.CurveOf({Library::kSymm, on_windows}, operation);
  std::map<uint64_t, double> speedups;
  for (const auto& [bytes, theirs] : results.CurveOf({Library::kNccl, on_windows}, operation)) {
    if (ours.contains(bytes)) speedups[bytes] = theirs.time_us / ours.at(bytes).time_us;
  }
  return speedups;
}

std::string Times(double ratio) { return absl::StrFormat("%.2fx", ratio); }

Html SpeedupTable(const Results& results) {
  std::vector<Cells> rows = {{"Operation", "Memory", "Geometric mean", "Lowest", "Highest"}};
  for (size_t operation = 0; operation < kOperations.size(); ++operation) {
    for (const bool on_windows : {false, true}) {
      const std::map<uint64_t, double> speedups = Speedups(results, operation, on_windows);
      if (speedups.empty()) continue;
      double logarithms = 0;
      for (const auto& [bytes, speedup] : speedups) logarithms += std::log(speedup);
      const auto [lowest, highest] =
          std::ranges::minmax_element(speedups, {}, [](const auto& entry) { return entry.second; });
      rows.push_back({NameOf(kOperations.at(operation)), on_windows ? "windows" : "ordinary",
                      Tag("b", Times(std::exp(logarithms / static_cast<double>(speedups.size())))),
                      StrCat(Times(lowest->second), " at ", HumanBytes(lowest->first)),
                      StrCat(Times(highest->second), " at ", HumanBytes(highest->first))});
    }
  }
  if (rows.size() == 1) return {};
  return Tag("p",
             "NCCL's time divided by symm's, on the same kind of memory. Above 1, symm is "
             "faster.") +
         TableOf(rows, "words");
}

// Adds a column if it has a value. `rows` has a row for each size.
void AddColumn(const Html& heading, const std::map<uint64_t, double>& values,
               std::string (*format)(double), Cells& headings, std::map<uint64_t, Cells>& rows) {
  if (values.empty()) return;
  headings.push_back(heading);
  for (auto& [bytes, row] : rows)
    row.emplace_back(values.contains(bytes) ? format(values.at(bytes)) : "-");
}

Html FiguresTable(const Results& results, size_t operation, const Plot& times, const Plot& rates) {
  Cells headings = {"Size"};
  std::map<uint64_t, Cells> by_size;
  for (const Series& series : times.series) {
    for (const auto& [bytes, value] : series.values) by_size[bytes] = {HumanBytes(bytes)};
  }
  for (const Plot* plot : {&times, &rates}) {
    for (const Series& series : plot->series)
      AddColumn(Html(series.name + " (") + plot->unit + ")", series.values, Rounded, headings,
                by_size);
  }
  AddColumn("Ratio, ordinary memory", Speedups(results, operation, false), Times, headings,
            by_size);
  AddColumn("Ratio, windows", Speedups(results, operation, true), Times, headings, by_size);
  std::vector<Cells> rows = {headings};
  for (const auto& [bytes, row] : by_size) rows.push_back(row);
  return Tag("details", Tag("summary", "The figures") + TableOf(rows));
}

Html OperationSection(const Results& results, size_t operation) {
  Plot times{"Time of a call", Microseconds(), /*logarithmic=*/true};
  Plot rates{"Bus bandwidth", "GB/s", /*logarithmic=*/false};
  for (const auto& [contender, outcome, curves] : results.benchmarks) {
    Series time{contender.name(), StrCat(contender.library == Library::kSymm ? "symm" : "nccl",
                                         contender.on_windows ? " windows" : "")};
    Series rate = time;
    for (const auto& [bytes, point] : curves.at(operation)) {
      if (point.time_us <= 0) continue;
      time.values[bytes] = point.time_us;
      rate.values[bytes] =
          WorkloadOf(kOperations.at(operation), results.ranks, bytes).BusGbps(point.time_us);
    }
    if (time.values.empty()) continue;
    times.series.push_back(time);
    rates.series.push_back(rate);
  }
  if (times.series.empty()) return {};
  return Tag("h3", NameOf(kOperations.at(operation))) + DrawLegend(times.series) +
         Styled("div", "plots", Draw(times) + Draw(rates)) +
         FiguresTable(results, operation, times, rates);
}

Html TuningSection(const Results& results) {
  std::vector<Cells> rows = {{"Operation", "Memory", "Size", Html("Now (") + Microseconds() + ")",
                              Html("Tuned (") + Microseconds() + ")", "Algorithm"}};
  bool measured = false;
  for (size_t operation = 0; operation < kOperations.size(); ++operation) {
    for (const Benchmark& benchmark : results.benchmarks) {
      for (const auto& [bytes, point] : benchmark.curves.at(operation)) {
        measured = measured || point.tuned_us > 0;
        if (!TuningHelps(point)) continue;
        rows.push_back({NameOf(kOperations.at(operation)),
                        benchmark.contender.on_windows ? "windows" : "ordinary", HumanBytes(bytes),
                        Rounded(point.time_us), Rounded(point.tuned_us), point.tuned_choice});
      }
    }
  }
  if (!measured || results.time_sliced()) return {};
  const Html heading = Tag("h3", "Where tuning would help");
  if (rows.size() == 1) {
    return heading + Tag("p", WithCode("Nowhere: at none of these sizes is the choice of "
                                       "`symmctl tune` clearly faster than symm's present one."));
  }
  const Html summary =
      Tag("summary", WithCode("The calls for which `symmctl tune` finds a clearly faster choice"));
  return heading + Tag("details", summary + TableOf(rows, "words"));
}

Html SpeedSection(const Results& results) {
  Html gaps;
  for (const Benchmark& benchmark : results.benchmarks) {
    if (benchmark.outcome.result != doctor::Result::kOk)
      gaps += FindingRow(benchmark.contender.name(), benchmark.outcome);
  }
  Html html = Tag("h2", "Speed");
  if (!results.device.empty())
    html += Tag("p", StrCat(results.ranks, " ranks on ", results.device, "."));
  if (results.ranks_share_gpus())
    html +=
        Tag("p", "Ranks share a GPU, so these times do not show the speed of links between GPUs.");
  if (!gaps.empty()) html += Styled("div", "rows checks", gaps);
  html += SpeedupTable(results);
  for (size_t operation = 0; operation < kOperations.size(); ++operation)
    html += OperationSection(results, operation);
  return html + TuningSection(results);
}

Html ChecksSection(const Results& results) {
  Html rows;
  for (const auto& [name, finding] : results.checks) rows += FindingRow(name, finding);
  return Tag("h2", "Checks") +
         Tag("p", WithCode("`symmctl doctor` sends real data through each path that the node "
                           "offers, and compares every element.")) +
         Styled("div", "rows checks", rows);
}

Html TopologySection(const Results& results) {
  const Html heading = Tag("h2", "Topology");
  if (!results.topology_error.empty())
    return heading + Tag("p", "The topology could not be read: " + results.topology_error);
  if (results.gpus.empty()) return heading + Tag("p", "No GPU is visible.");
  std::vector<Cells> gpus = {{"GPU", "Name", "NVLinks", "Multicast", "Fabric", "UUID"}};
  std::vector<Cells> links = {{"From"}};
  for (size_t from = 0; from < results.gpus.size(); ++from) {
    const Gpu& gpu = results.gpus[from];
    gpus.push_back({StrCat(from), gpu.info.name, NvLinksCell(gpu.info),
                    gpu.info.multicast != 0 ? "yes" : "no", gpu.fabric ? "yes" : "no",
                    gpu.info.uuid});
    links.front().emplace_back(StrCat("GPU", from));
    Cells row = {StrCat("GPU", from)};
    for (size_t to = 0; to < gpu.links.size(); ++to) {
      const Html cell = to == from ? "-" : LinkCell(gpu.links[to]);
      const bool blocked = to != from && gpu.links[to].peer_access == 0;
      row.push_back(blocked ? Styled("span", "failed state", cell) : cell);
    }
    links.push_back(row);
  }
  if (results.gpus.size() == 1) return heading + TableOf(gpus, "words");
  return heading + TableOf(gpus, "words") + TableOf(links) + Styled("p", "note", kLinkLegend);
}

Html MethodSection(const Results& results) {
  Html rows;
  const auto add = [&](const char* name, const Html& text) {
    rows += Tag("div", Tag("b", name) + Tag("p", text));
  };
  add("Ranks",
      StrCat(results.ranks, " processes, on ",
             results.gpus_used.empty() ? "the host" : "GPU " + NumberList(results.gpus_used)));
  add("Calls",
      "Out of place, on bfloat16, and not in a graph. Reductions are sums. Every rank "
      "checks each size's result. Size and bus bandwidth are counted as in nccl-tests.");
  add("Times", StrCat("The same for both libraries. A sample is the slowest rank's mean over ",
                      results.iterations,
                      " calls, after a warm-up and a barrier. A figure is the median of five "
                      "samples, or of fewer where they take over 0.25 s."));
  add("Ordinary memory", WithCode("As from `cudaMalloc`, and not registered with either library."));
  add("Windows", WithCode("Symmetric memory: for symm from `Group::Allocate`, and for NCCL from "
                          "`ncclMemAlloc` and `ncclCommWindowRegister`."));
  add("symm's tuning", results.tuning_file.empty() ? "The built-in tables" : results.tuning_file);
  if (!results.nccl.empty()) {
    add("NCCL", results.nccl);
    add("NCCL's settings",
        "Its defaults, and " + absl::StrJoin(results.nccl_settings, " ", absl::PairFormatter("=")));
  }
  return Tag("h2", "Method") + Styled("div", "rows", rows);
}

}  // namespace

std::string RenderPage(const Results& results) {
  const std::string title = "symm on " + results.host;
  const Html body = Tag("h1", title) +
                    Styled("p", "note", StrCat("symm ", symm_version(), ", ", results.started)) +
                    SummarySection(results) + SpeedSection(results) + ChecksSection(results) +
                    TopologySection(results) + MethodSection(results);
  const Html head = Html::Markup(kPageHead) + Tag("title", title);
  return StrCat(
      "<!DOCTYPE html>\n",
      Html::Element("html", {{"lang", "en"}}, Tag("head", head) + Tag("body", body)).markup(),
      "\n");
}

}  // namespace symm::ctl::report
