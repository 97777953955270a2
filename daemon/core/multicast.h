#pragma once

#include <absl/time/time.h>

#include <memory>
#include <string>
#include <vector>

#include "daemon/core/gathering.h"
#include "daemon/core/member.h"
#include "platform/unique_fd.h"
#include "symm/v1/cluster.pb.h"

namespace symm::daemon {

struct MulticastOrder {
  uint64_t group_id;
  uint64_t number;  // Of the window's rendezvous.
  v1::HandleKind kind;
  uint64_t bytes;
  std::vector<std::string> gpus = {};  // UUIDs.
  Namespace space = {};
};

// How ranks reach a multicast object. It holds one of the node's slots until the last reference
// goes, and dropping one never blocks.
struct MulticastObject {
  UniqueFd descriptor;
  std::string fabric_handle;
};
using MulticastResult = absl::StatusOr<std::shared_ptr<const MulticastObject>>;

// Leads one window's ranks through the steps of v1::MulticastStep.
//
// The driver blocks a bind or a map, with no timeout, until every GPU has been added. So no rank
// starts a step until all have finished the one before. A failure, too, is told only once all have
// reported, so that no rank unbinds its memory under another's probe.
//
// Across nodes, rank 0's daemon makes the object.
class MulticastSetUp {
 public:
  // `members` must outlive it.
  MulticastSetUp(const std::vector<Member>& members, v1::MulticastStep last)
      : members_(members), last_(last), reports_(members.size()) {}

  // Returns whether the object is now to be made.
  bool Report(const v1::MulticastRequest& request, absl::Time now, Reply<v1::MulticastReply> reply,
              Outbox& outbox);
  // The same for what another node tells.
  bool Hear(const v1::Share::Multicast& told, absl::Time now, Outbox& outbox);
  v1::Share::Multicast Describe() const;
  void Deliver(const MulticastResult& result, Outbox& outbox);
  void Fail(const absl::Status& cause, Outbox& outbox) { reports_.Answer(cause, outbox); }
  // Returns the failure, if a rank is late. A driver that is late only costs the multicast.
  // `waited_until` is as for Group::Expire.
  absl::Status Expire(absl::Time now, absl::Time waited_until, Outbox& outbox);

  // Whether every rank has been told the outcome: object(), or no_multicast() if that is null.
  bool concluded() const { return concluded_; }
  const std::shared_ptr<const MulticastObject>& object() const { return object_; }
  const std::string& no_multicast() const { return no_multicast_; }
  absl::Time deadline() const { return std::min(reports_.deadline(), delivery_deadline_); }
  Stall stall() const;

 private:
  bool Take(const v1::MulticastRequest& request, absl::Time now, Reply<v1::MulticastReply> reply,
            Outbox& outbox);
  // Takes the other nodes' reports that have come into turn.
  bool CatchUp(absl::Time now, Outbox& outbox);
  void Advance(const v1::MulticastReply& reply, Outbox& outbox);
  void FallBack(std::string reason, Outbox& outbox);

  const std::vector<Member>& members_;
  const v1::MulticastStep last_;
  v1::MulticastStep step_ = v1::MULTICAST_STEP_CREATE;
  Gathering<v1::MulticastRequest, v1::MulticastReply> reports_;
  absl::Time delivery_deadline_ = absl::InfiniteFuture();
  std::shared_ptr<const MulticastObject> object_;
  std::string no_multicast_;
  bool concluded_ = false;
  std::map<int, v1::MulticastRequest> latest_;  // Of each remote rank.
  std::string remote_handle_;
  v1::Share::Multicast shown_;
};

}  // namespace symm::daemon
