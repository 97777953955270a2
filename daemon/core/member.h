#pragma once

#include <absl/time/time.h>
#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <string>

#include "platform/shared_memory.h"
#include "proto/abi/status_page.h"
#include "symm/v1/messages.pb.h"

namespace symm::daemon {

using ClientId = uint64_t;

// Groups in other namespaces are invisible and unreachable.
struct Namespace {
  uid_t uid = 0;
  std::string job_key;

  auto operator<=>(const Namespace&) const = default;
};

enum class MemberState : uint8_t { kPresent, kLeft, kLost };

// One rank of one group.
struct Member {
  int rank = 0;
  ClientId client = 0;
  pid_t pid = 0;  // For people to read; it identifies nothing.
  v1::Device device;
  MemberState state = MemberState::kPresent;
  // The client can scribble on its page at any time, so the daemon only ever writes there.
  std::unique_ptr<SharedMapping> mapping;  // Null once it has gone.

  bool present() const { return state == MemberState::kPresent; }
  abi::StatusPage& page() const { return *static_cast<abi::StatusPage*>(mapping->data()); }
  std::string Label() const { return absl::StrFormat("rank %d (pid %d)", rank, pid); }
};

}  // namespace symm::daemon
