#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "client/src/session/failure.h"
#include "platform/shared_memory.h"

namespace symm::client {

// How long a failed call holds its stream.
enum class Hold : uint8_t { kUntilReported, kUntilAbort, kNever };

// Reports one member's failure to the program, and lets its failed calls end once that is done.
// Whoever gets an error from it must pass that on to the program. Thread-safe.
class FailureReporter {
 public:
  // For a thread that blocks behind the member's calls. While it exists, failed calls do not hold
  // their streams. The thread must call Report afterwards.
  class Listener {
   public:
    explicit Listener(const FailureReporter& reporter) : release_(reporter.page().release) {
      ++release_;
    }
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener() { --release_; }

   private:
    std::atomic_ref<uint64_t> release_;
  };

  FailureReporter(std::shared_ptr<SharedMapping> page, std::string group, Hold hold);

  abi::StatusPage& page() const { return *static_cast<abi::StatusPage*>(page_->data()); }
  Hold hold() const { return hold_; }

  // The first failure, for good.
  Verdict Report();
  // The same, or that a rank is lost.
  Verdict ReportRanks();
  // The failure of a call, if it has not been reported before.
  absl::Status ReportIfNew() { return Unreported() ? Report().status : absl::OkStatus(); }
  // The program has given up on the member's calls, or has heard why they fail.
  void Release();

  // Whether a call has failed, and the program does not know.
  bool Unreported() const;
  // The same, and no thread is waiting to be told.
  bool HoldsUnreported() const { return Unreported() && abi::LoadWord(page().release) == 0; }
  // The failure, without counting as a report.
  Verdict Peek();

 private:
  void NoteReported();

  const std::shared_ptr<SharedMapping> page_;
  const std::string group_;
  const Hold hold_;
  std::atomic<bool> reported_{false};
  std::atomic<bool> released_{false};
  std::mutex mutex_;
  Verdict verdict_;  // Guarded by mutex_.
};

}  // namespace symm::client
