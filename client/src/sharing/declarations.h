#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <memory>
#include <set>
#include <vector>

#include "client/src/device/memory.h"
#include "platform/mutex.h"
#include "platform/process_wide.h"

namespace symm::client {

class ExportTable;

// The memory whose owner has promised to say when it frees it. One for the process. Thread-safe.
class Declarations {
 public:
  // A range may be declared several times, and is then withdrawn as often.
  void Declare(uint64_t address, uint64_t bytes);
  // kDeadlineExceeded, with the range withdrawn all the same, if a peer may still have it mapped.
  absl::Status Withdraw(uint64_t address, uint64_t bytes, absl::Duration timeout);

  bool empty() const { return count_.load(std::memory_order_relaxed) == 0; }
  // Whether a range starts in that allocation.
  bool Covers(const MemoryBlock& block) const;
  // The table hears of declarations and withdrawals for as long as it lives.
  void Subscribe(std::weak_ptr<ExportTable> table);

 private:
  std::vector<std::shared_ptr<ExportTable>> Tables() const;

  std::atomic<size_t> count_{0};
  mutable Mutex mutex_;  // A table's lock may be held when it is taken.
  std::multiset<std::pair<uint64_t, uint64_t>> ranges_ SYMM_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<ExportTable>> tables_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::client
