#pragma once

#include <chrono>
#include <optional>

namespace symm::client {

// Unmapping needs a gap between calls. A program that stays ahead of its GPU never leaves one, so
// now and then its launches are held to make one. A call that waits for long, such as an early
// receive, defeats that, so it is tried ever more rarely.
class GapBackoff {
 public:
  // For how long an attempt that starts now may hold launches.
  std::chrono::milliseconds Patience(std::chrono::steady_clock::time_point now) {
    if (!next_hold_.has_value()) next_hold_ = now + interval_;
    if (now < *next_hold_) return {};
    interval_ *= 2;
    next_hold_ = now + interval_;
    return std::chrono::seconds(1);
  }

 private:
  std::chrono::seconds interval_{4};
  std::optional<std::chrono::steady_clock::time_point> next_hold_;
};

}  // namespace symm::client
