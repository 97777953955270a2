#include "daemon/core/windows/exports.h"

#include <algorithm>

#include "platform/shared_memory.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

size_t WeightOf(const v1::ExportState& state) {
  constexpr size_t kImportsPerWindow = 16;
  size_t imported = 0;
  for (const v1::ExportState::Imports& imports : state.imports()) imported += imports.ids_size();
  return state.offers_size() + (imported / kImportsPerWindow);
}

}  // namespace

void Exports::Exchange(const v1::ExportsRequest& request, Descriptors descriptors,
                       Reply<v1::ExportsReply> reply, Outbox& outbox) {
  const int rank = request.member().rank();
  Rank& caller = ranks_[rank];
  if (request.sequence() < caller.sequence) {
    outbox.Send(reply, Invalid("request %d for exports has been overtaken", request.sequence()));
    return;
  }
  if (caller.reply) outbox.Send(caller.reply, NewsFor(rank));
  caller.reply = std::move(reply);
  caller.sequence = request.sequence();
  caller.seen = request.seen();
  if (request.has_state()) {
    // A copy into the old state would keep that one's memory.
    v1::ExportState(request.state()).Swap(&caller.state);
    caller.weight = WeightOf(caller.state);
    caller.changed_in = ++version_;
    descriptors.merge(caller.descriptors);
    caller.descriptors.clear();
    for (const v1::ExportState::Offer& offer : caller.state.offers()) {
      if (IsDescriptor(offer.kind())) caller.descriptors.insert(descriptors.extract(offer.id()));
    }
  }
  if (!request.tickets().empty()) outbox.Send(caller.reply, NewsFor(rank));
  for (auto& [waiter, entry] : ranks_) {
    if (!entry.reply) continue;
    if (v1::ExportsReply news = NewsFor(waiter); !news.peers().empty())
      outbox.Send(entry.reply, std::move(news));
  }
}

v1::ExportsReply Exports::NewsFor(int rank) const {
  v1::ExportsReply news;
  news.set_version(version_);
  const uint64_t seen = ranks_.at(rank).seen;
  for (const auto& [peer, entry] : ranks_) {
    if (peer == rank || entry.changed_in <= seen) continue;
    v1::ExportState& state = (*news.mutable_peers())[peer];
    state.set_revision(entry.state.revision());
    state.set_stopped(entry.state.stopped());
    *state.mutable_offers() = entry.state.offers();
    if (const auto* imports = ImportsFrom(entry.state, rank)) *state.add_imports() = *imports;
  }
  return news;
}

void Exports::Interrupt(Outbox& outbox) {
  for (auto& [rank, entry] : ranks_) {
    if (entry.reply) outbox.Send(entry.reply, NewsFor(rank));
  }
}

absl::StatusOr<UniqueFd> Exports::Fetch(int owner, uint64_t id) const {
  const auto found = ranks_.find(owner);
  if (found == ranks_.end() || !found->second.descriptors.contains(id))
    return Invalid("rank %d has no descriptor on offer for export %d", owner, id);
  return CopyDescriptor(found->second.descriptors.at(id)->get());
}

size_t Exports::CountDescriptors() const {
  size_t count = 0;
  for (const auto& [rank, entry] : ranks_) count += entry.descriptors.size();
  return count;
}

size_t Exports::Weight() const {
  size_t weight = 0;
  for (const auto& [rank, entry] : ranks_) weight += entry.weight;
  return weight;
}

size_t Exports::Growth(const v1::ExportsRequest& request) const {
  const auto known = ranks_.find(request.member().rank());
  const size_t before = known != ranks_.end() ? known->second.weight : 0;
  return std::max(WeightOf(request.state()), before) - before;
}

std::vector<v1::ExportInfo> Exports::List() const {
  std::vector<v1::ExportInfo> listed;
  for (const auto& [owner, entry] : ranks_) {
    for (const v1::ExportState::Offer& offer : entry.state.offers()) {
      v1::ExportInfo& info = listed.emplace_back();
      info.set_id(offer.id());
      info.set_rank(owner);
      info.set_bytes(offer.bytes());
      info.set_handle(HandleName(offer.kind()));
      for (const auto& [peer, other] : ranks_) {
        if (ImportedAt(other.state, owner, offer.id()) != 0) info.add_mapped_by(peer);
      }
    }
  }
  return listed;
}

}  // namespace symm::daemon
