#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "platform/status.h"

namespace symm::daemon {

// Answers one request. Called exactly once, at once or when the other ranks have arrived.
template <typename Message>
using Reply = std::function<void(absl::StatusOr<Message>)>;

// Holds answers back until the state is whole again and its lock is released.
class Outbox {
 public:
  // Empties `reply`. An empty one is ignored.
  template <typename Message, typename Result>
  void Send(Reply<Message>& reply, Result result) {
    if (!reply) return;
    answers_.emplace_back(
        [reply = std::exchange(reply, nullptr), result = std::move(result)] { reply(result); });
  }

  void Deliver() {
    for (const auto& answer : std::exchange(answers_, {})) answer();
  }

 private:
  std::vector<std::function<void()>> answers_;
};

}  // namespace symm::daemon
