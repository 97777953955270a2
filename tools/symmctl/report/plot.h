// Curves over message sizes, as inline SVG. The page's style sheet gives them their colours.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/symmctl/report/html.h"

namespace symm::ctl::report {

struct Series {
  std::string name;
  std::string style;                       // CSS classes.
  std::map<uint64_t, double> values = {};  // By the size in bytes. Each is above zero.
};

struct Plot {
  std::string title;
  Html unit;
  bool logarithmic;  // The values' axis; that of the sizes always is.
  std::vector<Series> series = {};
};

// Empty if no series has a value.
Html Draw(const Plot& plot);
Html DrawLegend(const std::vector<Series>& series);

}  // namespace symm::ctl::report
