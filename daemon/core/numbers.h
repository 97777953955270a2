#pragma once

#include <cstdint>
#include <map>

#include "symm/v1/cluster.pb.h"

namespace symm::daemon {

// A set of set-up numbers, which mostly come in runs. It never holds the largest number.
class Numbers {
 public:
  bool Contains(uint64_t number) const;
  void Insert(uint64_t number) { InsertRun(number, number + 1); }
  void InsertRun(uint64_t first, uint64_t end);
  void Erase(uint64_t number);
  // Returns whether any was new.
  bool InsertAll(const v1::Share::Numbers& numbers);

  size_t runs() const { return runs_.size(); }
  v1::Share::Numbers ToProto() const;

 private:
  std::map<uint64_t, uint64_t> runs_;  // From the first of each to the first after it.
};

}  // namespace symm::daemon
