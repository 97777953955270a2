// Building markup in which text stays text.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace symm::ctl::report {

// A piece of HTML or SVG. A string that is converted to one is escaped.
class Html {
 public:
  using Attributes = std::vector<std::pair<const char*, std::string>>;

  Html() = default;
  // NOLINTBEGIN(google-explicit-constructor): text is accepted wherever markup is.
  Html(const std::string& text);
  Html(const char* text) : Html(std::string(text)) {}
  // NOLINTEND(google-explicit-constructor)

  // Only for constants.
  static Html Markup(const char* markup);
  static Html Element(const char* tag, const Attributes& attributes, const Html& content = {});

  Html& operator+=(const Html& more);
  friend Html operator+(Html first, const Html& second) { return first += second; }

  bool empty() const { return markup_.empty(); }
  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

// Text whose parts in backquotes are shown as code.
Html WithCode(const std::string& text);
// To three significant digits, and never with an exponent.
std::string Rounded(double value);

}  // namespace symm::ctl::report
