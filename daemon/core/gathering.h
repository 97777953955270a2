#pragma once

#include <absl/time/time.h>

#include <map>

#include "daemon/core/outbox.h"
#include "daemon/core/set_up.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {

// Holds one request from each rank of a group until all have come. It can be used again once they
// have been answered.
template <typename Request, typename Message>
class Gathering {
 public:
  struct Arrival {
    Request request;
    Reply<Message> reply;
  };

  explicit Gathering(size_t size) : size_(size) {}

  // Returns whether this was the last. A rank that is already waiting is refused.
  bool Add(int rank, Request request, Reply<Message> reply, absl::Time now, absl::Duration timeout,
           Outbox& outbox) {
    if (arrivals_.contains(rank)) {
      outbox.Send(reply, Invalid("rank %d has already made this request", rank));
      return false;
    }
    if (arrivals_.empty()) started_ = now;
    arrivals_.emplace(rank, Arrival{std::move(request), std::move(reply)});
    if (now + timeout < deadline_) {
      deadline_ = now + timeout;
      patience_ = timeout;
    }
    if (arrivals_.size() < size_) return false;
    deadline_ = absl::InfiniteFuture();
    return true;
  }

  template <typename Result>
  void Answer(const Result& result, Outbox& outbox) {
    for (auto& [rank, arrival] : arrivals_) outbox.Send(arrival.reply, result);
    arrivals_.clear();
    deadline_ = absl::InfiniteFuture();
  }

  // If the deadline has passed, tells those who wait which ranks did not `act`, and returns that.
  absl::Status Expire(absl::Time now, const std::string& act, Outbox& outbox) {
    if (now < deadline_) return absl::OkStatus();
    absl::Status late = Error(absl::StatusCode::kDeadlineExceeded, "%s did not %s within %s",
                              RankList(stall("").missing), act, HumanDuration(patience_));
    Answer(OutOfStep(late), outbox);
    return late;
  }

  Stall stall(std::string what) const {
    Stall stall{std::move(what), {}, {}, started_};
    for (int rank = 0; std::cmp_less(rank, size_); ++rank) {
      (arrivals_.contains(rank) ? stall.waiting : stall.missing).push_back(rank);
    }
    return stall;
  }

  std::map<int, Arrival>& arrivals() { return arrivals_; }  // By rank.
  const std::map<int, Arrival>& arrivals() const { return arrivals_; }
  absl::Time started() const { return started_; }
  size_t waiting() const { return arrivals_.size(); }
  absl::Time deadline() const { return deadline_; }

 private:
  size_t size_;
  std::map<int, Arrival> arrivals_;
  absl::Time started_;
  absl::Time deadline_ = absl::InfiniteFuture();
  absl::Duration patience_;  // The timeout that set the deadline.
};

}  // namespace symm::daemon
