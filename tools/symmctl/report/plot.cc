#include "tools/symmctl/report/plot.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "platform/text.h"

namespace symm::ctl::report {
namespace {

constexpr double kPlotWidth = 420;
constexpr double kPlotHeight = 300;
// The edges of the area that has the curves.
constexpr double kAreaLeft = 52;
constexpr double kAreaRight = kPlotWidth - 26;
constexpr double kAreaTop = 32;
constexpr double kAreaBottom = kPlotHeight - 44;
constexpr size_t kMostSizeLabels = 5;

std::string Pixels(double position) { return absl::StrFormat("%.1f", position); }

// Places values from `low` to `high` between the coordinates `start` and `end`.
struct Axis {
  double Place(double value) const {
    if (low == high) return (start + end) / 2;
    const double part =
        logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
    return start + (part * (end - start));
  }

  double low;
  double high;
  double start;
  double end;
  bool logarithmic;
};

// Each of `digits` times each power of ten, from the last at or below `low` to the first above
// `high`.
std::vector<double> RoundNumbersAround(double low, double high, const std::vector<int>& digits) {
  std::vector<double> numbers;
  for (auto exponent = static_cast<int>(std::floor(std::log10(low)));; ++exponent) {
    for (const int digit : digits) {
      const double number = digit * std::pow(10.0, exponent);
      if (number <= low) numbers.clear();
      numbers.push_back(number);
      if (number > high) return numbers;
    }
  }
}

std::vector<double> LogarithmicTicks(double low, double high) {
  return RoundNumbersAround(low, high, high / low > 1000 ? std::vector{1} : std::vector{1, 2, 5});
}

std::vector<double> LinearTicks(double high) {
  const double step = RoundNumbersAround(high / 6, high / 6, {1, 2, 5}).back();
  std::vector<double> ticks = {0};
  while (ticks.back() < high) ticks.push_back(step * static_cast<double>(ticks.size()));
  return ticks;
}

Html Line(double x1, double y1, double x2, double y2) {
  return Html::Element(
      "line", {{"x1", Pixels(x1)}, {"y1", Pixels(y1)}, {"x2", Pixels(x2)}, {"y2", Pixels(y2)}});
}

Html Label(double x, double y, const char* anchor, const Html& text) {
  return Html::Element("text", {{"x", Pixels(x)}, {"y", Pixels(y)}, {"text-anchor", anchor}}, text);
}

Html Marker(double x, double y, const Html& tooltip) {
  return Html::Element("circle", {{"cx", Pixels(x)}, {"cy", Pixels(y)}, {"r", "3"}},
                       Html::Element("title", {}, tooltip));
}

Html DrawGrid(const Axis& across, const std::set<uint64_t>& sizes, const Axis& up,
              const std::vector<double>& ticks) {
  Html grid;
  for (const double tick : ticks) {
    const double y = up.Place(tick);
    grid += Line(kAreaLeft, y, kAreaRight, y) +
            Label(kAreaLeft - 6, y + 4, "end", absl::StrFormat("%.9g", tick));
  }
  const size_t stride = ((sizes.size() - 1) / kMostSizeLabels) + 1;
  size_t left = sizes.size();
  for (const uint64_t bytes : sizes) {
    const double x = across.Place(static_cast<double>(bytes));
    const bool labelled = --left % stride == 0;
    grid += Line(x, kAreaTop, x, kAreaBottom + (labelled ? 5 : 0));
    if (labelled) grid += Label(x, kAreaBottom + 19, "middle", HumanBytes(bytes));
  }
  grid +=
      Label((kAreaLeft + kAreaRight) / 2, kPlotHeight - 6, "middle", "Message size (log scale)");
  return Html::Element("g", {{"class", "grid"}}, grid);
}

Html DrawSeries(const Series& series, const Html& unit, const Axis& across, const Axis& up) {
  std::string points;
  Html markers;
  for (const auto& [bytes, value] : series.values) {
    const double x = across.Place(static_cast<double>(bytes));
    const double y = up.Place(value);
    absl::StrAppend(&points, Pixels(x), ",", Pixels(y), " ");
    markers += Marker(
        x, y,
        Html(absl::StrCat(series.name, ", ", HumanBytes(bytes), ": ", Rounded(value), " ")) + unit);
  }
  return Html::Element("g", {{"class", "series " + series.style}},
                       Html::Element("polyline", {{"points", points}}) + markers);
}

}  // namespace

Html Draw(const Plot& plot) {
  std::set<uint64_t> sizes;
  std::set<double> values;
  for (const Series& series : plot.series) {
    for (const auto& [bytes, value] : series.values) {
      sizes.insert(bytes);
      values.insert(value);
    }
  }
  if (sizes.empty()) return {};
  const std::vector<double> ticks = plot.logarithmic
                                        ? LogarithmicTicks(*values.begin(), *values.rbegin())
                                        : LinearTicks(*values.rbegin());
  const Axis across{static_cast<double>(*sizes.begin()), static_cast<double>(*sizes.rbegin()),
                    kAreaLeft, kAreaRight, /*logarithmic=*/true};
  const Axis up{ticks.front(), ticks.back(), kAreaBottom, kAreaTop, plot.logarithmic};

  Html drawing =
      Label(kAreaLeft, kAreaTop - 14, "start",
            Html(plot.title + " (") + plot.unit + (plot.logarithmic ? ", log scale)" : ")"));
  drawing += DrawGrid(across, sizes, up, ticks);
  for (const Series& series : plot.series) drawing += DrawSeries(series, plot.unit, across, up);
  return Html::Element(
      "svg",
      {{"class", "plot"},
       {"viewBox", absl::StrCat("0 0 ", kPlotWidth, " ", kPlotHeight)},
       {"role", "img"},
       {"aria-label", plot.title + " by message size; the table below has the figures"}},
      drawing);
}

Html DrawLegend(const std::vector<Series>& series) {
  Html entries;
  for (const Series& each : series) {
    const Html sample = Html::Element(
        "svg", {{"class", "series " + each.style}, {"width", "36"}, {"height", "10"}},
        Html::Element("polyline", {{"points", "0,5 36,5"}}) + Marker(18, 5, each.name));
    entries += Html::Element("span", {}, sample + each.name);
  }
  return Html::Element("p", {{"class", "legend"}}, entries);
}

}  // namespace symm::ctl::report
