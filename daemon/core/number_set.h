#pragma once

#include <cstdint>
#include <map>

namespace symm::daemon {

// A set of set-up numbers, which mostly come in runs. It never holds the largest number.
class NumberSet {
 public:
  NumberSet() = default;
  NumberSet(uint64_t first, uint64_t end) { InsertRun(first, end); }
  static NumberSet All() { return {0, UINT64_MAX}; }

  bool Contains(uint64_t number) const;
  void Insert(uint64_t number) { InsertRun(number, number + 1); }
  void InsertRun(uint64_t first, uint64_t end);
  void InsertAll(const NumberSet& other) {
    for (const auto& [first, end] : other.runs_) InsertRun(first, end);
  }
  void Erase(uint64_t number) { EraseRun(number, number + 1); }
  void EraseAll(const NumberSet& other) {
    for (const auto& [first, end] : other.runs_) EraseRun(first, end);
  }

  // From the first of each to the first after it.
  const std::map<uint64_t, uint64_t>& runs() const { return runs_; }
  bool operator==(const NumberSet&) const = default;

 private:
  void EraseRun(uint64_t first, uint64_t end);

  std::map<uint64_t, uint64_t> runs_;
};

}  // namespace symm::daemon
