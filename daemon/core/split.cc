#include "daemon/core/split.h"

#include "proto/rules.h"

namespace symm::daemon {

std::vector<Formation> Partition(const std::string& parent, const std::vector<Member>& members,
                                 SplitGathering& split, absl::Time now, Outbox& outbox) {
  // By color, then by key and old rank.
  std::map<int, std::map<std::pair<int, int>, SplitGathering::Arrival*>> colors;
  for (auto& [rank, arrival] : split.arrivals()) {
    const v1::SplitRequest& request = arrival.request.request;
    if (request.has_error()) {
      split.Answer(Annotate(FromProto(request.error()), members[rank].Label() + " failed"), outbox);
      return {};
    }
    if (request.color() != kNoColor) colors[request.color()][{request.key(), rank}] = &arrival;
  }

  std::vector<Formation> parts;
  for (const auto& [color, arrivals] : colors) {
    Formation& part = parts.emplace_back(now);
    int rank = 0;
    for (const auto& [order, arrival] : arrivals) {
      SplitWish& wish = arrival->request;
      const std::string suffix = absl::StrFormat("/%d.%d", wish.request.number(), color);
      v1::JoinRequest join = wish.request.join();
      join.set_name(parent.substr(0, kMaxNameBytes - suffix.size()) + suffix);
      join.set_size(static_cast<int>(arrivals.size()));
      join.set_rank(rank);
      wish.member.seat.set_previous_rank(order.second);
      wish.member.rank = rank++;
      part.Add({std::move(wish.member), std::move(join), std::exchange(arrival->reply, nullptr)},
               now);
    }
  }
  split.Answer(v1::JoinReply(), outbox);
  return parts;
}

}  // namespace symm::daemon
