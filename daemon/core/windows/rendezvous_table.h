#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "daemon/core/windows/rendezvous.h"

namespace symm::daemon {

// A group's rendezvous that are under way, by number. Each ends as a window, or as a failure that
// every rank has heard.
class RendezvousTable {
 public:
  RendezvousTable(const GroupContext& group, WindowTable& windows, uint64_t& last_window_id)
      : group_(group), windows_(windows), last_window_id_(last_window_id) {}

  // Whether one more could wait for other ranks.
  absl::Status CheckRoom(uint64_t number) const;
  // An offer that has a blocker is held back.
  void Offer(PendingOffer offer, absl::Time now);
  // Makes the offers whose blocker has been cleared, and fails those that are overdue.
  void Resume(absl::Time now, absl::Time waited_until);
  void Confirm(const v1::ConfirmRequest& request, Reply<v1::Empty> reply);
  // Returns the cause if this puts the ranks out of step.
  absl::Status Withdraw(const Withdrawal& withdrawal, absl::Time now);

  // To drive one directly: Open it, change it, and Review it.
  Rendezvous& Open(uint64_t number);
  void Review(uint64_t number);

  // A rank that offers one of these numbers gets that outcome at once, if it had confirmed it.
  void NoteSucceeded(const NumberSet& numbers) { succeeded_.InsertAll(numbers); }
  void NoteFailed(uint64_t number, const absl::Status& cause) { failed_.emplace(number, cause); }
  // Gives the ranks that wait in it the outcome that has been noted, and ends it.
  void Supersede(uint64_t number);

  // Fails them all, for the reason that the group is broken.
  void Fail();
  // Returns the first failure, if deadlines have just passed.
  absl::Status Expire(absl::Time now);
  absl::Time deadline() const;
  void AddStalls(std::vector<Stall>& stalls) const;
  size_t CountDescriptors() const;

  size_t size() const { return held_back_.size() + open_.size(); }
  const std::map<uint64_t, Rendezvous>& all() const { return open_; }
  std::list<PendingOffer>& held_back() { return held_back_; }

 private:
  void Make(PendingOffer& offer, absl::Time now);
  std::optional<absl::Status> KnownOutcome(uint64_t number) const;
  void AnswerRepeat(PendingOffer& offer, const absl::Status& outcome);
  void ForgetFailures();

  const GroupContext& group_;
  WindowTable& windows_;
  uint64_t& last_window_id_;
  std::list<PendingOffer> held_back_;
  std::map<uint64_t, Rendezvous> open_;
  Refusals withdrawn_;  // When there was no room to open them.
  NumberSet succeeded_;
  std::map<uint64_t, absl::Status> failed_;
};

}  // namespace symm::daemon
