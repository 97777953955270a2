#include "daemon/core/groups/splits.h"

#include <algorithm>

#include "daemon/core/find_or_null.h"
#include "proto/rules.h"

namespace symm::daemon {

absl::Status Splits::CheckRoom(uint64_t number) const {
  if (open_.contains(number) || open_.size() < kMaxOpenSetUps) return absl::OkStatus();
  return Error(absl::StatusCode::kResourceExhausted,
               "%d splits are already waiting for other ranks", open_.size());
}

std::vector<Formation> Splits::Add(PendingSplit pending, absl::Time now,
                                   Reply<v1::JoinReply> reply) {
  const uint64_t number = pending.request.number();
  group_.observer->BeforeSplit(number);
  absl::Status refusal = refused_.Check(number);
  refusal.Update(group_.broken);
  refusal.Update(withdrawn_.Check(number));
  if (!refusal.ok()) {
    group_.outbox.Send(reply, refusal);
    return {};
  }
  Requests& split = open_.try_emplace(number, group_.members.size()).first->second;
  const int rank = pending.request.member().rank();
  const absl::Duration timeout = absl::Milliseconds(pending.request.join().timeout_ms());
  const bool last =
      split.Add(rank, std::move(pending), std::move(reply), now, timeout, group_.outbox);
  AnswerIfFailed(split);
  if (!last) return {};
  group_.observer->OnSplitComplete(number);
  std::vector<Formation> parts = Partition(number, split, now);
  open_.erase(number);
  return parts;
}

void Splits::AnswerIfFailed(Requests& split) const {
  for (const auto& [rank, failed] : split.arrivals()) {
    const v1::SplitRequest& request = failed.request.request;
    if (!request.has_error()) continue;
    const absl::Status cause = group_.members[rank].Blame(FromProto(request.error()));
    for (auto& [other, arrival] : split.arrivals()) group_.outbox.Send(arrival.reply, cause);
    return;
  }
}

std::vector<Formation> Splits::Partition(uint64_t number, Requests& split, absl::Time now) const {
  // By color, then by key and old rank.
  std::map<int, std::map<std::pair<int, int>, Requests::Arrival*>> colors;
  for (auto& [rank, arrival] : split.arrivals()) {
    const v1::SplitRequest& request = arrival.request.request;
    if (request.has_error()) return {};
    if (request.color() != kNoColor) colors[request.color()][{request.key(), rank}] = &arrival;
  }

  std::vector<Formation> parts;
  for (const auto& [color, arrivals] : colors) {
    const std::string suffix = absl::StrFormat("/%d.%d", number, color);
    Formation part(now, {.how = suffix});
    for (const auto& [order, arrival] : arrivals) {
      const int rank = static_cast<int>(part.origin().ranks.size());
      part.origin().ranks.push_back(order.second);
      if (group_.members[order.second].remote) continue;
      Member& member = arrival->request.member;
      v1::JoinRequest join = arrival->request.request.join();
      join.set_name(group_.identity.name.name.substr(0, kMaxNameBytes - suffix.size()) + suffix);
      join.set_size(static_cast<int>(arrivals.size()));
      join.set_rank(rank);
      member.info.set_previous_rank(order.second);
      member.rank = rank;
      part.Add({std::move(member), std::move(join), std::exchange(arrival->reply, nullptr)}, now);
    }
    if (part.has_local_ranks()) parts.push_back(std::move(part));
  }
  split.Answer(v1::JoinReply(), group_.outbox);
  return parts;
}

absl::Status Splits::Withdraw(const Withdrawal& withdrawal, absl::Time now) {
  const uint64_t number = withdrawal.number;
  absl::Status cause = group_.members[withdrawal.rank].Blame(FromProto(withdrawal.cause));
  Requests* open = FindOrNull(open_, number);
  if (open != nullptr && open->arrivals().contains(withdrawal.rank)) {
    Requests::Arrival& arrival = open->arrivals().at(withdrawal.rank);
    if (!arrival.reply) return absl::OkStatus();
    // Another node may have acted on the request already.
    if (group_.spans_nodes()) return cause;
    *arrival.request.request.mutable_error() = withdrawal.cause;
    AnswerIfFailed(*open);
  } else if (!withdrawal.requested && group_.broken.ok() && withdrawn_.Check(number).ok()) {
    if (open == nullptr && !(withdrawal.has_room && CheckRoom(number).ok()))
      return withdrawn_.Add(number, cause, group_.spans_nodes());
    PendingSplit pending;
    pending.request.mutable_member()->set_rank(withdrawal.rank);
    pending.request.set_number(number);
    pending.request.mutable_join()->set_timeout_ms(kMaxTimeoutMs);
    *pending.request.mutable_error() = withdrawal.cause;
    Add(std::move(pending), now, nullptr);
  }
  return absl::OkStatus();
}

void Splits::Refuse(const NumberSet& numbers, const absl::Status& cause) {
  refused_.numbers.InsertAll(numbers);
  refused_.cause = cause;
  for (auto& [number, split] : open_) {
    if (numbers.Contains(number)) split.Answer(cause, group_.outbox);
  }
  std::erase_if(open_, [&](const auto& entry) { return numbers.Contains(entry.first); });
}

absl::Status Splits::Expire(absl::Time now) {
  absl::Status missed;
  for (auto& [number, split] : open_)
    missed.Update(split.Expire(now, "ask to split", group_.outbox));
  return missed;
}

void Splits::AddStalls(std::vector<Stall>& stalls) const {
  const auto failed = [](const auto& entry) { return entry.second.request.request.has_error(); };
  for (const auto& [number, split] : open_) {
    if (std::ranges::none_of(split.arrivals(), failed))
      stalls.push_back(split.stall(absl::StrFormat("split #%d", number)));
  }
}

size_t Splits::CountWaiting() const {
  size_t count = 0;
  for (const auto& [number, split] : open_) count += split.waiting();
  return count;
}

}  // namespace symm::daemon
