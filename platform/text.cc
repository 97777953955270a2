#include "platform/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace symm {
namespace {

constexpr const char* kDigits = "0123456789.";

// Zero if it is not a unit.
absl::Duration TimeUnit(std::string word) {
  if (word == "us") return absl::Microseconds(1);
  if (word == "ms") return absl::Milliseconds(1);
  if (word.size() > 2 && word.ends_with('s')) word.pop_back();
  if (word == "msec" || word == "millisecond") return absl::Milliseconds(1);
  if (word == "s" || word == "sec" || word == "second") return absl::Seconds(1);
  if (word == "m" || word == "min" || word == "minute") return absl::Minutes(1);
  if (word == "h" || word == "hr" || word == "hour") return absl::Hours(1);
  if (word == "d" || word == "day") return absl::Hours(24);
  if (word == "w" || word == "week") return absl::Hours(7 * 24);
  return absl::ZeroDuration();
}

// Of "1 h 30min", say. Zero unless each term is a number and a unit.
absl::Duration SumOfTerms(std::string_view text) {
  const auto take = [&](const char* characters) {
    const std::string taken(text.substr(0, text.find_first_not_of(characters)));
    text.remove_prefix(std::min(text.find_first_not_of(" \t", taken.size()), text.size()));
    return taken;
  };
  absl::Duration sum;
  while (!text.empty()) {
    double number = 0;
    if (!absl::SimpleAtod(take(kDigits), &number)) return absl::ZeroDuration();
    const absl::Duration unit = TimeUnit(take("abcdefghijklmnopqrstuvwxyz"));
    if (unit == absl::ZeroDuration()) return unit;
    sum += number * unit;
  }
  return sum;
}

}  // namespace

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
  const size_t digits = std::min(clean.find_first_not_of(kDigits), clean.size());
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
  std::string clean = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (clean.find_first_not_of(kDigits) == std::string::npos) clean += 's';
  if (const absl::Duration duration = SumOfTerms(clean);
      duration >= absl::Milliseconds(1) && duration <= absl::Hours(365 * 24)) {
    return duration;
  }
  return Invalid("%s %s is not valid: use 1 ms to a year, such as 500ms, 30s, 10min or 2d", what,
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
