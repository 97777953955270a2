#pragma once

#include <absl/time/time.h>
#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "daemon/core/identity.h"
#include "platform/shared_memory.h"
#include "proto/abi/status_page.h"
#include "symm/v1/recovery.pb.h"

namespace symm::daemon {

// kUnknown: an earlier daemon seated it, and this one has not heard from it.
enum class MemberState : uint8_t { kPresent, kUnknown, kLeft, kLost };

// What a rank said of itself after a restart.
struct Testimony {
  bool left = false;
  v1::AnnounceRequest::Progress rendezvous;
  v1::AnnounceRequest::Progress splits;
  std::set<uint64_t> pinned;  // Rendezvous that it has yet to repeat, and may then have won.
};

// One rank of one group.
struct Member {
  int rank = 0;
  ClientId client = 0;
  v1::Seat seat = {};  // Its pid is for people to read, and identifies nothing.
  v1::Device device = {};
  MemberState state = MemberState::kPresent;
  bool lingering = false;  // Lost but still exiting, or left but still holding windows.
  bool excluded = false;
  bool said_to_have_left = false;
  bool remote = false;  // On another node, so it has no client and no page here.
  // The client can scribble on its page at any time, so what the daemon reads there is only shown.
  std::unique_ptr<SharedMapping> mapping = {};  // Null once it has gone.
  std::unique_ptr<Testimony> testimony = {};

  bool present() const { return state == MemberState::kPresent; }
  bool unknown() const { return state == MemberState::kUnknown; }
  bool gone() const { return !present() && !unknown(); }
  // Whether it can still touch its peers' memory.
  bool attached() const { return !gone() || lingering; }
  abi::StatusPage& page() const { return *static_cast<abi::StatusPage*>(mapping->data()); }
  // Such as "pid 7", or "pid 7 on gpu-3".
  std::string Whereabouts() const {
    return absl::StrFormat("pid %d%s%s", seat.pid(), seat.node().empty() ? "" : " on ",
                           seat.node());
  }
  std::string Label() const { return absl::StrFormat("rank %d (%s)", rank, Whereabouts()); }
};

// Ranks that wait for others in a set-up.
struct Stall {
  std::string what;  // Such as `rendezvous "kv"`.
  std::vector<int> waiting;
  std::vector<int> missing;
  absl::Time since;
  std::string reason = {};  // In place of "they have not reached it".
};

}  // namespace symm::daemon
