#pragma once

#include <absl/time/time.h>

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/exports.h"
#include "daemon/core/hooks.h"
#include "daemon/core/member.h"
#include "daemon/core/multicast.h"
#include "daemon/core/rendezvous.h"
#include "daemon/core/reply.h"
#include "daemon/core/shrink.h"
#include "daemon/core/span.h"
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
    std::string secret = {};
    uint64_t ledger = 0;
    std::string scope = {};
    bool recovered = false;  // From an earlier daemon.
    std::string launch = {};
  };

  // Why an offer must wait, or nothing if it need not. An error if waiting would be no use.
  using Obstacle = std::function<absl::StatusOr<std::string>(const v1::RendezvousRequest&)>;

  // `members` is in rank order. `last_window_id` must outlive it.
  Group(Identity identity, std::vector<Member> members, uint64_t& last_window_id);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() = default;

  v1::JoinReply ReplyTo(int rank) const;

  void Offer(PendingOffer offer, const Obstacle& obstacle, absl::Time now, Outbox& outbox);
  // Whether one more rendezvous could wait for other ranks.
  absl::Status CheckRoomToOffer(uint64_t number) const;
  // Makes the offers that need wait no longer, and fails those that are overdue.
  void ResumeOffers(const Obstacle& obstacle, absl::Time now, absl::Time waited_until,
                    Outbox& outbox);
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
  absl::Status CheckRoomToSplit(uint64_t number) const;

  void Release(int rank, uint64_t number);
  // Whether no member can still touch the memory offered in that rendezvous.
  bool Retired(uint64_t number) const;
  // The same, leaving out the ranks that are stranded.
  bool Abandoned(uint64_t number) const;

  // Tells every member's kernels, through its status page, and fails the set-ups under way. A rank
  // that lingers holds its windows until Detach.
  void Depart(int rank, MemberState how, bool lingers, Outbox& outbox);
  void Detach(int rank);
  // A rank that keeps its windows can still reach its peers' memory through them.
  void Leave(int rank, bool keeps_windows, Outbox& outbox);
  // Detaches a rank that has left, if it has no window any more.
  void DetachIfDone(int rank);
  // `word` is an abi::AbortWord. Only the first counts.
  void Abort(uint64_t word, Outbox& outbox);
  // Fails the set-ups under way, and all later ones.
  void Break(const absl::Status& cause, Outbox& outbox);

  // Excludes ranks and ends every wait, so that the survivors can regroup.
  absl::Status End(const v1::Succession& succession, Outbox& outbox);
  Shrink& shrink() { return shrink_; }
  Exports& exports() { return exports_; }
  const Exports& exports() const { return exports_; }

  // ---- When a rank gives up a set-up: group_withdrawal.cc ----

  struct Withdrawal {
    int rank;
    uint64_t number;
    v1::Error cause;
    bool requested;  // Whether its request has been taken.
    bool has_room;   // Whether the quotas allow one more set-up.
  };

  void WithdrawFromRendezvous(const Withdrawal& withdrawal, absl::Time now, Outbox& outbox);
  void WithdrawFromSplit(const Withdrawal& withdrawal, absl::Time now, Outbox& outbox);
  // For a rank that has its seat, but will not finish joining.
  void WithdrawFromSeat(int rank, const absl::Status& cause, Outbox& outbox);

  // ---- After a restart: group_restart.cc ----

  // The rank stays unknown until Believe. `page` is null if it has left.
  absl::Status Hear(const v1::AnnounceRequest::Membership& membership, uint64_t instance,
                    ClientId client, std::unique_ptr<SharedMapping> page, Outbox& outbox);
  void HearOfWindows(const v1::AnnounceRequest::Windows& windows, const Hooks& hooks);
  void Believe(int rank, Outbox& outbox);
  void Disbelieve(int rank);
  // For an unknown rank whose process has gone.
  void GiveUpOn(int rank, Outbox& outbox);
  // Gives an unknown rank's seat to the repeat of its join.
  void Reseat(int rank, Arrival arrival, Outbox& outbox);

  // ---- Across nodes: group_share.cc tells, and group_nodes.cc hears ----

  // What hearing from other nodes leaves for the registry to do.
  struct Sequel {
    std::vector<MulticastOrder> orders;
    std::vector<Formation> parts;
  };

  // Null if all its ranks are on this node.
  const Span* span() const { return span_.get(); }
  // Lowers `due` to when time alone could change the result.
  v1::Share Share(absl::Time now, absl::Time& due);
  Sequel HearFromNodes(const Shares& shares, absl::Time now, Outbox& outbox);
  void NoteFate(const std::string& node, NodeFate fate, Outbox& outbox);
  // Whether it is on a lost node, of which nobody can tell whether it still runs.
  bool IsStranded(const Member& member) const;
  // Whether any of its ranks can still touch their peers' memory.
  bool Attached(const Span::Peer& peer) const;
  bool FinishedHere() const;

  // Ranks are late only if their deadline is before `waited_until`: the time up to which those that
  // wait for them are known to have run for their whole timeout.
  void Expire(absl::Time now, absl::Time waited_until, Outbox& outbox);
  void NoteOverdue(absl::Time now) { overdue_at_ = now; }
  absl::Time overdue_at() const { return overdue_at_; }
  absl::Time deadline() const;
  std::vector<Stall> Stalls() const;
  // `what` follows the group's name in the event's text.
  void Tell(const char* kind, const std::string& what, Outbox& outbox) const;

  // For quotas.
  size_t CountRanks() const;
  size_t CountWindows() const;
  size_t CountDescriptors() const;

  const Identity& identity() const { return identity_; }
  QualifiedName name() const { return {identity_.space, identity_.name, {}, identity_.launch}; }
  const std::vector<Member>& members() const { return members_; }
  const std::map<uint64_t, Window>& windows() const { return windows_; }  // By number.
  const std::map<uint64_t, Rendezvous>& rendezvous() const { return rendezvous_; }
  bool holds_offers_back() const { return !held_back_.empty(); }
  uint64_t abort_word() const { return abort_word_; }
  const absl::Status& broken() const { return broken_; }

 private:
  // Set-ups that a rank withdrew from when there was no room to open them.
  struct Refusals {
    Numbers numbers;
    absl::Status cause;  // The latest.
  };

  void Refuse(Refusals& refusals, const Withdrawal& withdrawal, Outbox& outbox);
  absl::Status CauseOf(const Withdrawal& withdrawal) const;
  static absl::Status SplitCutShort();
  void MakeOffer(PendingOffer& offer, absl::Time now, Outbox& outbox);
  void Inform(const Member& member) const;
  void FallOutOfStep(const absl::Status& cause, Outbox& outbox);
  void ForgetFailures();
  // Turns it into a window, if every rank has confirmed.
  void Publish(uint64_t number);
  MulticastSetUp& OpenMulticast(uint64_t number);
  MulticastOrder OrderFor(uint64_t number) const;
  void ConcludeMulticasts();
  std::vector<Formation> AddWish(SplitWish wish, absl::Time now, Reply<v1::JoinReply> reply,
                                 Outbox& outbox);
  // How a set-up ended for another rank before a restart, if one has said.
  std::optional<absl::Status> Concluded(v1::AnnounceRequest::Progress Testimony::* which,
                                        uint64_t number) const;
  void Conclude(PendingOffer& offer, const absl::Status& outcome, Outbox& outbox);

  void NoteFailure(uint64_t number, const absl::Status& cause);
  void NoteProgress(const Testimony& testimony);
  // Brings its holders on other nodes up to date.
  void NoteHolders(uint64_t number, Window& window) const;
  v1::Share::Split WishesIn(uint64_t number, const SplitGathering& split) const;
  // Whether another node has finished that split with an earlier daemon of this one.
  bool MissedSplit(uint64_t number) const;
  // Leaves out those that have been given up.
  bool AllPeersHave(Numbers Span::Peer::* set, uint64_t number) const;
  Numbers Released() const;
  void ShareSetUps(absl::Time now, absl::Time& due, v1::Share& share) const;
  void HearMeeting(const v1::Share::Meeting& meeting, absl::Time now, Outbox& outbox);
  void FollowPublications(Outbox& outbox);
  void HearSetUps(const v1::Share& share, absl::Time now, Sequel& sequel, Outbox& outbox);
  void FailMissedSetUps(Outbox& outbox);
  void HearFates(const std::string& node, const v1::Share& share, Outbox& outbox);
  void Exclude(int rank, Outbox& outbox);
  void StandDown(const std::string& node, Outbox& outbox);
  // Counts that node's ranks as lost. `why` follows its name.
  void Strand(const std::string& node, const std::string& why, Outbox& outbox);

  Identity identity_;
  std::vector<Member> members_;
  uint64_t& last_window_id_;
  std::list<PendingOffer> held_back_;
  std::map<uint64_t, Rendezvous> rendezvous_;
  std::map<uint64_t, MulticastSetUp> multicasts_;
  std::map<uint64_t, SplitGathering> splits_;
  Refusals refused_rendezvous_;
  Refusals refused_splits_;
  Shrink shrink_{members_};
  Exports exports_;
  absl::Time overdue_at_ = absl::InfinitePast();
  std::map<uint64_t, Window> windows_;
  abi::RankSet left_{};
  abi::RankSet lost_{};
  uint64_t abort_word_ = 0;
  std::unique_ptr<Span> span_;
  absl::Status broken_;  // Why no more windows or splits can be made.
};

}  // namespace symm::daemon
