#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "daemon/core/identity.h"
#include "platform/status.h"
#include "platform/unique_fd.h"
#include "symm/v1/listings.pb.h"

namespace symm::daemon {

// Answers one request. Called exactly once, at once or when the other ranks have arrived.
template <typename Message>
using Reply = std::function<void(absl::StatusOr<Message>)>;

// Closes descriptors. Closing a GPU segment's calls into its driver, and may take long.
using Disposer = std::function<void(std::vector<UniqueFd>)>;

struct Happening {
  Namespace space;
  v1::Event event;
};

// Holds answers, events and closes back until the state is whole again and its lock is released.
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
    for (UniqueFd& each : std::exchange(descriptors, {})) Discard(std::move(each));
  }

  void Discard(UniqueFd descriptor) {
    if (descriptor.valid()) discarded_.push_back(std::move(descriptor));
  }

  void Tell(const char* kind, const QualifiedName& name, uint64_t id, uint64_t generation,
            const std::string& text) {
    v1::Event& event = happenings_.emplace_back(Happening{name.space, {}}).event;
    event.set_kind(kind);
    event.set_uid(name.space.uid);
    event.set_name(name.name);
    event.set_id(id);
    event.set_generation(generation);
    event.set_text(text);
  }
  std::vector<Happening> TakeHappenings() { return std::exchange(happenings_, {}); }

  void Deliver(const Disposer& dispose) {
    for (const auto& answer : std::exchange(answers_, {})) answer();
    if (!discarded_.empty()) dispose(std::exchange(discarded_, {}));
  }

 private:
  std::vector<std::function<void()>> answers_;
  std::vector<UniqueFd> discarded_;
  std::vector<Happening> happenings_;
};

}  // namespace symm::daemon
