#pragma once

#include <absl/time/time.h>

#include <string>
#include <vector>

#include "daemon/core/set_up.h"
#include "daemon/core/windows/window_table.h"

namespace symm::daemon {

// The window that an offer asks for, with no holder yet.
Window OutlineOf(uint64_t id, const v1::RendezvousRequest& request);

// An offer that waits for its turn.
struct PendingOffer {
  v1::RendezvousRequest request;
  std::vector<HeldFd> descriptors;
  Reply<v1::RendezvousReply> reply;
  absl::Time since;
  std::string blocker = {};  // Why it is held back, if it is.

  absl::Time deadline() const { return since + absl::Milliseconds(request.timeout_ms()); }
};

// The making of one window: every rank offers, then every rank confirms. The first failure sticks,
// and is kept until each rank has heard it.
class Rendezvous {
 public:
  struct Party {
    bool offered = false;
    bool confirmed = false;
    bool confirmed_earlier = false;
    bool told = false;  // Of the failure.
    v1::Offer offer;
    uint64_t timeout_ms = 0;
    std::vector<HeldFd> descriptors;  // By region; null where the handle is a value.
    Reply<v1::RendezvousReply> offer_reply;
    Reply<v1::Empty> confirm_reply;
  };

  Rendezvous(uint64_t window_id, const GroupContext& group)
      : window_id_(window_id), group_(group), parties_(group.members.size()) {}

  // Takes the descriptors if it accepts the offer.
  void Offer(PendingOffer& offer, absl::Time now);
  void Confirm(const v1::ConfirmRequest& request, Reply<v1::Empty> reply);
  // For a rank that needs no answer. It may come before the last offer.
  void NoteConfirmed(int rank);
  // A copy of a descriptor that `rank` offered.
  absl::StatusOr<UniqueFd> Fetch(uint32_t rank, uint32_t region) const;

  void Fail(const absl::Status& cause);
  // Ends it, and returns the offers that have not been answered.
  std::vector<PendingOffer> Abandon();
  // Fails it for a rank that has offered, and that will make no further request.
  void Withdraw(int rank, const absl::Status& cause);
  // Returns the failure, if the deadline has just passed.
  absl::Status Expire(absl::Time now);

  bool published() const { return phase_ == Phase::kPublished; }
  bool failed() const { return phase_ == Phase::kFailed; }
  bool offering() const { return phase_ == Phase::kOffering; }
  const std::string& name() const { return model_.name(); }
  const Party& party(int rank) const { return parties_[rank]; }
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

  absl::Status CheckAgreement(int rank, const v1::RendezvousRequest& request) const;
  void ConsiderMulticast();
  void PublishIfConfirmed();
  std::vector<int> Lacking(bool Party::* step) const;

  uint64_t window_id_;
  const GroupContext& group_;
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
