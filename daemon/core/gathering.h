#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <map>
#include <vector>

#include "daemon/core/reply.h"
#include "platform/text.h"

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
    std::vector<int> missing;
    for (int rank = 0; std::cmp_less(rank, size_); ++rank) {
      if (!arrivals_.contains(rank)) missing.push_back(rank);
    }
    absl::Status late = Error(absl::StatusCode::kDeadlineExceeded, "%s did not %s within %s",
                              RankList(missing), act, HumanDuration(patience_));
    Answer(late, outbox);
    return late;
  }

  std::map<int, Arrival>& arrivals() { return arrivals_; }  // By rank.
  absl::Time deadline() const { return deadline_; }

 private:
  size_t size_;
  std::map<int, Arrival> arrivals_;
  absl::Time deadline_ = absl::InfiniteFuture();
  absl::Duration patience_;  // The timeout that set the deadline.
};

}  // namespace symm::daemon
