#include "platform/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace symm {

std::string Printable(std::string_view text, size_t limit) {
  std::string result;
  for (const char c : text) {
    if (result.size() >= limit) return result + "...";
    const auto byte = static_cast<unsigned char>(c);
    if (absl::ascii_isprint(byte)) {
      result += c;
    } else {
      absl::StrAppendFormat(&result, "\\x%02x", byte);
    }
  }
  return result;
}

std::string Quote(std::string_view text) { return '"' + Printable(text, 400) + '"'; }

std::string HumanBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return absl::StrFormat("%.*f %s", value == std::floor(value) ? 0 : 1, value, kUnits.at(unit));
}

absl::StatusOr<uint64_t> ParseBytes(const std::string& text) {
  const std::string clean = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const size_t digits = std::min(clean.find_first_not_of("0123456789."), clean.size());
  const std::string unit(absl::StripAsciiWhitespace(clean.substr(digits)));
  int shift = unit.empty() || unit == "b" ? 0 : -1;
  int prefix_shift = 10;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    if (unit == prefix || unit == prefix + "b" || unit == prefix + "ib") shift = prefix_shift;
    prefix_shift += 10;
  }
  double number = 0;
  if (shift >= 0 && absl::SimpleAtod(clean.substr(0, digits), &number)) {
    const double bytes = std::ldexp(number, shift);
    if (bytes < 0x1p53 && (shift > 0 || bytes == std::floor(bytes))) {
      return static_cast<uint64_t>(bytes);
    }
  }
  return Invalid("%s is not a size; write bytes under 8 PiB, such as 4096, 64M or 1.5 GiB",
                 Quote(text));
}

std::string HumanDuration(absl::Duration duration) {
  const double seconds = absl::ToDoubleSeconds(duration);
  if (seconds > 0 && seconds < 0.9995) return absl::StrFormat("%.0f ms", seconds * 1000);
  if (seconds < 120) return absl::StrFormat("%.3g s", seconds);
  if (seconds < 2 * 3600) return absl::StrFormat("%.0f min", seconds / 60);
  if (seconds < 48 * 3600) return absl::StrFormat("%.0f h", seconds / 3600);
  return absl::StrFormat("%.0f d", seconds / (24 * 3600));
}

absl::StatusOr<absl::Duration> ParseDuration(const char* what, const std::string& text) {
  std::string clean =
      absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)),
                          {{" ms", "ms"}, {" s", "s"}, {" min", "m"}, {"min", "m"}, {" h", "h"}});
  if (clean.find_first_not_of("0123456789.") == std::string::npos) clean += 's';
  absl::Duration duration;
  if (absl::ParseDuration(clean, &duration) && duration >= absl::Milliseconds(1) &&
      duration <= absl::Hours(365 * 24)) {
    return duration;
  }
  return Invalid("%s %s is not valid: use 1 ms to a year, such as 500ms, 30s or 10min", what,
                 Quote(text));
}

std::string NumberList(const std::vector<int>& numbers) {
  std::string result;
  for (size_t first = 0; first < numbers.size();) {
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    if (last < first + 2) last = first;
    absl::StrAppend(&result, first == 0 ? "" : ", ", numbers[first]);
    if (last > first) absl::StrAppend(&result, "-", numbers[last]);
    first = last + 1;
  }
  return result;
}

std::string RankList(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + NumberList(ranks);
}

}  // namespace symm
