#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "daemon/core/hooks.h"

namespace symm::daemon {

// Answers one request. Called exactly once, at once or when the other ranks have arrived.
template <typename Message>
using Reply = std::function<void(absl::StatusOr<Message>)>;

// When it goes, its descriptor is left to Hooks::dispose, since closing one can take long.
using HeldFd = std::unique_ptr<UniqueFd, std::function<void(UniqueFd*)>>;

struct ScopedEvent {
  Namespace space;  // Whose clients may see it.
  v1::Event event;
};

// Holds back all that leaves the core, until the state is whole again and its lock is released.
class Outbox {
 public:
  // Empties `reply`. An empty one is ignored.
  template <typename Message, typename Result>
  void Send(Reply<Message>& reply, Result result) {
    if (!reply) return;
    answers_.emplace_back(
        [reply = std::exchange(reply, nullptr), result = std::move(result)] { reply(result); });
  }

  // For a descriptor of a client's. The result must go under the registry's lock.
  HeldFd Hold(UniqueFd descriptor) {
    return {new UniqueFd(std::move(descriptor)), [this](UniqueFd* held) {
              discarded_.push_back(std::move(*held));
              delete held;
            }};
  }

  void Order(const MulticastOrder& order) { orders_.push_back(order); }

  void Log(const char* kind, const QualifiedName& name, uint64_t id, uint64_t generation,
           const std::string& text) {
    v1::Event& event = events_.emplace_back(ScopedEvent{name.space, {}}).event;
    event.set_kind(kind);
    event.set_uid(name.space.uid);
    event.set_name(name.name);
    event.set_id(id);
    event.set_generation(generation);
    event.set_text(text);
  }
  std::vector<ScopedEvent> TakeEvents() { return std::exchange(events_, {}); }

  void Deliver(const Hooks& hooks) && {
    for (const auto& answer : answers_) answer();
    if (!discarded_.empty()) hooks.dispose(std::move(discarded_));
    for (const MulticastOrder& order : orders_) hooks.make_multicast(order);
  }

 private:
  std::vector<std::function<void()>> answers_;
  std::vector<UniqueFd> discarded_;
  std::vector<MulticastOrder> orders_;
  std::vector<ScopedEvent> events_;
};

}  // namespace symm::daemon
