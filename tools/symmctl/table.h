#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace symm::ctl {

// Aligned columns. Cells are made printable, whatever their source.
class Table {
 public:
  // A heading that starts with '>' is aligned right, as is its column.
  explicit Table(std::vector<std::string> headings);

  // Leaves a column out. Rows still have a cell for it.
  void Hide(const std::string& heading) { hidden_ = heading; }
  void Add(std::vector<std::string> row);
  // A line below the table.
  void Note(const std::string& text);
  void Print(std::ostream& out) const;

 private:
  std::string hidden_;
  std::vector<bool> right_;
  std::vector<std::vector<std::string>> rows_;
  std::vector<std::string> notes_;
};

}  // namespace symm::ctl
