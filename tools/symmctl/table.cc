#include "tools/symmctl/table.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "platform/text.h"

namespace symm::ctl {

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_.push_back(heading.starts_with('>'));
    if (right_.back()) heading.erase(0, 1);
  }
  rows_.push_back(std::move(headings));
}

void Table::Add(std::vector<std::string> row) {
  for (std::string& cell : row) cell = Printable(cell);
  rows_.push_back(std::move(row));
}

void Table::Note(const std::string& text) { notes_.push_back(Printable(text)); }

void Table::Print(std::ostream& out) const {
  std::vector<int> widths(right_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < widths.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row.at(i).size()));
    }
  }
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < widths.size(); ++i) {
      if (!hidden_.empty() && rows_.front()[i] == hidden_) continue;
      absl::StrAppendFormat(&line, "%*s  ", right_[i] ? widths[i] : -widths[i], row[i]);
    }
    absl::StripTrailingAsciiWhitespace(&line);
    if (!line.empty()) out << line << '\n';
  }
  if (!notes_.empty()) out << '\n';
  for (const std::string& note : notes_) out << note << '\n';
}

}  // namespace symm::ctl
