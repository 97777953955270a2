#include "tools/symmctl/report/html.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>

#include "platform/text.h"

namespace symm::ctl::report {

Html::Html(const std::string& text)
    : markup_(absl::StrReplaceAll(
          Printable(text, /*limit=*/4096),
          {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}})) {}

Html Html::Markup(const char* markup) {
  Html html;
  html.markup_ = markup;
  return html;
}

Html Html::Element(const char* tag, const Attributes& attributes, const Html& content) {
  Html html;
  absl::StrAppend(&html.markup_, "<", tag);
  for (const auto& [name, value] : attributes)
    absl::StrAppend(&html.markup_, " ", name, "=\"", Html(value).markup_, "\"");
  absl::StrAppend(&html.markup_, ">", content.markup_, "</", tag, ">");
  return html;
}

Html& Html::operator+=(const Html& more) {
  markup_ += more.markup_;
  return *this;
}

Html WithCode(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '`');
  Html html;
  for (size_t i = 0; i < parts.size(); ++i)
    html += i % 2 == 0 ? Html(parts[i]) : Html::Element("code", {}, parts[i]);
  return html;
}

std::string Rounded(double value) {
  if (!std::isnormal(value)) return "0";
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(value))));
  return absl::StrFormat("%.*f", std::max(0, 2 - magnitude), value);
}

}  // namespace symm::ctl::report
