#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

// Answers one request. Called exactly once, at once or when the other ranks have arrived.
template <typename Message>
using Reply = std::function<void(absl::StatusOr<Message>)>;

// Closes descriptors. Closing a GPU segment's calls into its driver, and may take long.
using Disposer = std::function<void(std::vector<UniqueFd>)>;

// Holds answers and closes back until the state is whole again and its lock is released.
class Outbox {
 public:
  // Empties `reply`. An empty one is ignored.
  template <typename Message, typename Result>
  void Send(Reply<Message>& reply, Result result) {
    if (!reply) return;
    answers_.emplace_back(
        [reply = std::exchange(reply, nullptr), result = std::move(result)] { reply(result); });
  }

  // Empties `descriptors`.
  void Discard(std::vector<UniqueFd>& descriptors) {
    for (UniqueFd& each : std::exchange(descriptors, {})) {
      if (each.valid()) discarded_.push_back(std::move(each));
    }
  }

  void Deliver(const Disposer& dispose) {
    for (const auto& answer : std::exchange(answers_, {})) answer();
    if (!discarded_.empty()) dispose(std::exchange(discarded_, {}));
  }

 private:
  std::vector<std::function<void()>> answers_;
  std::vector<UniqueFd> discarded_;
};

}  // namespace symm::daemon
