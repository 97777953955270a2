#pragma once

#include <absl/time/time.h>

#include <bitset>
#include <string>
#include <vector>

#include "daemon/core/member.h"
#include "daemon/core/multicast.h"
#include "daemon/core/reply.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

struct Window {
  uint64_t id;
  std::string name;
  v1::HandleKind kind;
  uint64_t bytes;
  std::bitset<abi::kMaxRanks> holders;  // The ranks that have offered and not released it.
  uint64_t multicast_bytes = 0;         // Of the object that is still to be made, if one is.
  std::shared_ptr<const MulticastObject> multicast = {};
  std::string no_multicast = {};
};

// The window that an offer asks for, with no holder yet.
Window OutlineOf(uint64_t id, const v1::RendezvousRequest& request);

// An offer that waits for its turn.
struct PendingOffer {
  v1::RendezvousRequest request;
  std::vector<UniqueFd> descriptors;
  Reply<v1::RendezvousReply> reply;
  absl::Time since;
  std::string obstacle = {};

  absl::Time deadline() const { return since + absl::Milliseconds(request.timeout_ms()); }
};

// The making of one window: every rank offers, then every rank confirms. The first failure sticks,
// and is kept until each rank has heard it.
class Rendezvous {
 public:
  // `members` must outlive it.
  Rendezvous(uint64_t window_id, const std::vector<Member>& members);

  // Takes the descriptors if it accepts the offer.
  void Offer(PendingOffer& offer, absl::Time now, Outbox& outbox);
  // Ends it, and leaves the offers that wait for other ranks to `answer`.
  void Supersede(const std::function<void(PendingOffer&)>& answer, Outbox& outbox);
  void Confirm(int rank, const v1::ConfirmRequest& request, Reply<v1::Empty> reply, Outbox& outbox);
  // For a rank of another node, which may have had all the offers before this one has.
  void ConfirmRemote(int rank, Outbox& outbox);
  // This node's offers and confirmations. With `partly`, even if some of its ranks lack theirs.
  v1::Share::Meeting Describe(bool partly) const;
  // A copy of a descriptor that `rank` offered.
  absl::StatusOr<UniqueFd> Fetch(uint32_t rank, uint32_t region) const;

  void Fail(const absl::Status& cause, Outbox& outbox);
  // Fails it for a rank that has offered, and that will make no further request.
  void Withdraw(int rank, const v1::Error& cause, Outbox& outbox);
  // Returns the failure, if the deadline has just passed.
  absl::Status Expire(absl::Time now, Outbox& outbox);

  bool published() const { return phase_ == Phase::kPublished; }
  bool failed() const { return phase_ == Phase::kFailed; }
  bool HasOffered(int rank) const { return parties_[rank].offered; }
  bool offering() const { return phase_ == Phase::kOffering; }
  const absl::Status& failure() const { return failure_; }
  absl::Time phase_started() const { return phase_started_; }
  // Whether it has failed, and no rank is still to be told.
  bool forgettable() const;
  absl::Time deadline() const { return deadline_; }
  size_t descriptors() const;
  Stall stall() const;

  // The window as offered so far. Not for a rendezvous that has failed.
  Window Outline() const;

 private:
  enum class Phase : uint8_t { kOffering, kMapping, kPublished, kFailed };

  struct Party {
    bool offered = false;
    bool confirmed = false;
    bool confirmed_earlier = false;
    bool told = false;  // Of the failure.
    v1::Offer offer;
    uint64_t timeout_ms = 0;
    std::vector<UniqueFd> descriptors;  // By region; invalid where the handle is a value.
    Reply<v1::RendezvousReply> offer_reply;
    Reply<v1::Empty> confirm_reply;
  };

  absl::Status CheckAgreement(int rank, const v1::RendezvousRequest& request) const;
  absl::Status Reported(int rank, const v1::Error& error) const;
  void ConsiderMulticast();
  void PublishIfConfirmed(Outbox& outbox);
  std::vector<int> Lacking(bool Party::* step) const;

  uint64_t window_id_;
  const std::vector<Member>& members_;
  std::vector<Party> parties_;
  v1::RendezvousRequest model_;  // The first offer, which the others must match.
  Phase phase_ = Phase::kOffering;
  bool multicast_ = false;
  std::string no_multicast_;
  absl::Status failure_;
  absl::Duration patience_ = absl::InfiniteDuration();  // The shortest timeout of any rank.
  absl::Time phase_started_;
  absl::Time deadline_ = absl::InfiniteFuture();
};

}  // namespace symm::daemon
