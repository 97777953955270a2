#include "daemon/core/windows/multicast_table.h"

#include "daemon/core/find_or_null.h"

namespace symm::daemon {

MulticastSetUp& MulticastTable::Open(uint64_t number) {
  if (MulticastSetUp* open = FindOrNull(open_, number)) return *open;
  const Window& window = windows_.all().at(number);
  MulticastOrder order{group_.identity.key(), number, window.kind, window.multicast_bytes};
  for (const Member& member : group_.members) order.gpus.push_back(member.device.uuid());
  return open_.try_emplace(number, group_, std::move(order)).first->second;
}

void MulticastTable::Report(const v1::MulticastRequest& request, absl::Time now,
                            Reply<v1::MulticastReply> reply) {
  const Window* window = windows_.Find(request.number());
  absl::Status refusal = group_.broken;
  if (window == nullptr || window->multicast_bytes == 0)
    refusal.Update(Invalid("rendezvous %d has no multicast object to set up", request.number()));
  if (!refusal.ok()) return group_.outbox.Send(reply, refusal);
  if (Open(request.number()).Report(request, now, std::move(reply)))
    group_.observer->AfterMulticastReport(request, now);
  Review();
}

void MulticastTable::Deliver(uint64_t number, const MulticastResult& result) {
  if (MulticastSetUp* open = FindOrNull(open_, number)) open->Deliver(result);
  Review();
}

absl::StatusOr<UniqueFd> MulticastTable::Fetch(uint64_t number) const {
  SYMM_RETURN_IF_ERROR(group_.broken);
  const MulticastSetUp* open = FindOrNull(open_, number);
  if (open == nullptr || open->object() == nullptr || !open->object()->descriptor.valid())
    return Invalid("rendezvous %d has no multicast descriptor on offer", number);
  return CopyDescriptor(open->object()->descriptor.get());
}

void MulticastTable::Review() {
  std::erase_if(open_, [&](const auto& entry) {
    const auto& [number, set_up] = entry;
    if (!set_up.concluded()) return false;
    group_.observer->OnMulticastEnded(number, set_up);
    if (Window* window = windows_.Find(number)) {
      window->multicast_bytes = 0;
      window->multicast = set_up.object();
      window->no_multicast = set_up.no_multicast();
    }
    return true;
  });
}

absl::Status MulticastTable::Expire(absl::Time now, absl::Time waited_until) {
  absl::Status missed;
  for (auto& [number, set_up] : open_) missed.Update(set_up.Expire(now, waited_until));
  Review();
  return missed;
}

}  // namespace symm::daemon
