#pragma once

#include <absl/time/time.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/member.h"
#include "daemon/core/multicast.h"
#include "daemon/core/rendezvous.h"
#include "daemon/core/reply.h"
#include "daemon/core/split.h"

namespace symm::daemon {

// One generation of a name, from when all its ranks have joined until all have gone.
class Group {
 public:
  static constexpr size_t kMaxOpenRendezvous = 1024;

  struct Identity {
    uint64_t id = 0;
    Namespace space;
    std::string name;
    uint64_t generation = 0;
    absl::Time created;
  };

  // `members` is in rank order.
  Group(Identity identity, std::vector<Member> members);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() = default;

  // `window_id` is used if this opens the rendezvous, and then incremented.
  void Offer(const v1::RendezvousRequest& request, std::vector<UniqueFd>& descriptors,
             uint64_t& window_id, absl::Time now, Reply<v1::RendezvousReply> reply, Outbox& outbox);
  void Confirm(const v1::ConfirmRequest& request, Reply<v1::Empty> reply, Outbox& outbox);

  // Returns the object to make, when every rank has asked for it.
  std::optional<MulticastOrder> StepMulticast(const v1::MulticastRequest& request, absl::Time now,
                                              Reply<v1::MulticastReply> reply, Outbox& outbox);
  void DeliverMulticast(uint64_t number, const MulticastResult& result, Outbox& outbox);
  // A copy of the descriptor of an object that is being set up.
  absl::StatusOr<UniqueFd> FetchMulticast(uint64_t number) const;

  // Returns the new groups' ranks, when the last of this group's has asked.
  std::vector<Formation> Split(SplitWish wish, absl::Time now, Reply<v1::JoinReply> reply,
                               Outbox& outbox);

  void Release(int rank, uint64_t number);
  // Whether no member can still touch the memory offered in that rendezvous.
  bool Retired(uint64_t number) const;

  // Tells every member's kernels, through its status page, and fails the set-ups under way.
  void Depart(int rank, MemberState how, Outbox& outbox);
  void Abort(int rank, Outbox& outbox);
  // Fails the set-ups under way, and all later ones.
  void Break(const absl::Status& cause, Outbox& outbox);

  void Expire(absl::Time now, Outbox& outbox);
  absl::Time deadline() const;

  const Identity& identity() const { return identity_; }
  const std::vector<Member>& members() const { return members_; }
  const std::map<uint64_t, Window>& windows() const { return windows_; }  // By number.
  const std::map<uint64_t, Rendezvous>& rendezvous() const { return rendezvous_; }
  bool aborted() const { return aborted_; }
  bool empty() const;

 private:
  void ForgetFailures();
  void ConcludeMulticasts();

  Identity identity_;
  std::vector<Member> members_;
  std::map<uint64_t, Rendezvous> rendezvous_;
  std::map<uint64_t, MulticastSetUp> multicasts_;
  std::map<uint64_t, SplitGathering> splits_;
  std::map<uint64_t, Window> windows_;
  abi::RankSet left_{};
  abi::RankSet lost_{};
  bool aborted_ = false;
  absl::Status broken_;  // Why no more windows or splits can be made.
};

}  // namespace symm::daemon
