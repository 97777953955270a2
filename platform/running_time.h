#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace symm {

// Times a wait, leaving out the time for which the process is suspended. No system clock does that,
// so the waiter reads this one every tick, and a much longer gap counts as a short one.
class RunningTime {
 public:
  static constexpr absl::Duration kTick = absl::Milliseconds(50);

  absl::Duration Elapsed() {
    const auto now = std::chrono::steady_clock::now();
    return elapsed_ += std::min(absl::FromChrono(now - std::exchange(read_at_, now)), 3 * kTick);
  }

 private:
  std::chrono::steady_clock::time_point read_at_ = std::chrono::steady_clock::now();
  absl::Duration elapsed_;
};

}  // namespace symm
