#include "daemon/core/split.h"

#include "proto/rules.h"

namespace symm::daemon {

void AnswerIfFailed(const std::vector<Member>& members, SplitGathering& split, Outbox& outbox) {
  for (const auto& [rank, failed] : split.arrivals()) {
    const v1::SplitRequest& request = failed.request.request;
    if (!request.has_error()) continue;
    const absl::Status cause =
        Annotate(FromProto(request.error()), members[rank].Label() + " failed");
    for (auto& [other, arrival] : split.arrivals()) outbox.Send(arrival.reply, cause);
    return;
  }
}

std::vector<Formation> Partition(const std::string& parent, const std::vector<Member>& members,
                                 SplitGathering& split, absl::Time now, Outbox& outbox) {
  // By color, then by key and old rank.
  std::map<int, std::map<std::pair<int, int>, SplitGathering::Arrival*>> colors;
  for (auto& [rank, arrival] : split.arrivals()) {
    const v1::SplitRequest& request = arrival.request.request;
    if (request.has_error()) return {};
    if (request.color() != kNoColor) colors[request.color()][{request.key(), rank}] = &arrival;
  }

  std::vector<Formation> parts;
  for (const auto& [color, arrivals] : colors) {
    const std::string suffix =
        absl::StrFormat("/%d.%d", arrivals.begin()->second->request.request.number(), color);
    Formation part(now, {.how = suffix});
    for (const auto& [order, arrival] : arrivals) {
      const int rank = static_cast<int>(part.origin().ranks.size());
      part.origin().ranks.push_back(order.second);
      if (members[order.second].remote) continue;
      SplitWish& wish = arrival->request;
      v1::JoinRequest join = wish.request.join();
      join.set_name(parent.substr(0, kMaxNameBytes - suffix.size()) + suffix);
      join.set_size(static_cast<int>(arrivals.size()));
      join.set_rank(rank);
      wish.member.seat.set_previous_rank(order.second);
      wish.member.rank = rank;
      part.Add({std::move(wish.member), std::move(join), std::exchange(arrival->reply, nullptr)},
               now);
    }
    if (part.has_local_ranks()) parts.push_back(std::move(part));
  }
  split.Answer(v1::JoinReply(), outbox);
  return parts;
}

}  // namespace symm::daemon
