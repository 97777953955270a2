#include "client/src/sharing/imports.h"

#include <algorithm>

#include "proto/rules.h"

namespace symm::client {

bool Imports::Follow(const PeerStates& peers) {
  bool changed = false;
  for (int rank = 0; std::cmp_less(rank, peers.size()); ++rank) {
    if (peers[rank] == nullptr || peers[rank]->revision() <= owners_[rank].followed) continue;
    Follow(rank, *peers[rank]);
    changed = true;
  }
  if (!unmapping()) Settle();
  return changed;
}

void Imports::Follow(int rank, const v1::ExportState& state) {
  Owner& owner = owners_[rank];
  std::map<uint64_t, std::shared_ptr<Mapping>> old = std::exchange(owner.mappings, {});
  for (const v1::ExportState::Offer& offer : state.offers()) {
    const auto known = old.extract(offer.id());
    owner.mappings.emplace(offer.id(), known.empty() ? Map(rank, offer) : known.mapped());
  }
  for (auto& [id, mapping] : old) ended_.push_back(std::move(mapping));
  owner.followed = state.revision();
}

std::shared_ptr<Mapping> Imports::Map(int rank, const v1::ExportState::Offer& offer) {
  ShareableHandle handle{.value = offer.handle()};
  if (IsDescriptor(offer.kind())) {
    const auto fetched = messenger_.TakeDescriptor(rank, offer.id());
    if (fetched == nullptr) return nullptr;
    handle.descriptor = CopyDescriptor(fetched->fd.get()).value_or(UniqueFd());
  }
  const auto mapping =
      device_.memory->Import(static_cast<HandleKind>(offer.kind()), handle, offer.bytes());
  return mapping.ok() && device_.memory->Grant(**mapping).ok() ? *mapping : nullptr;
}

void Imports::EndAll() {
  if (std::exchange(all_ended_, true)) return;
  for (auto& [rank, owner] : owners_) {
    for (auto& [id, mapping] : std::exchange(owner.mappings, {}))
      ended_.push_back(std::move(mapping));
  }
}

// A program that stays ahead of its GPU never leaves a gap, so now and then this makes one. A call
// that waits for long, such as an early receive, defeats that, so it tries ever more rarely.
bool Imports::TryToUnmap() {
  constexpr std::chrono::milliseconds kHoldLaunches(1000);
  if (unmapping()) {
    const auto now = std::chrono::steady_clock::now();
    const bool overdue = now - waiting_since_.value_or(now) >= wait_for_gap_;
    if (overdue || !waiting_since_.has_value()) waiting_since_ = now;
    if (overdue) wait_for_gap_ *= 2;
    const auto patience = overdue ? kHoldLaunches : std::chrono::milliseconds(0);
    if (!device_.executor->WhileIdle([&] { ended_.clear(); }, patience)) return false;
  } else if (!all_ended_ || owners_.empty()) {
    return false;
  }
  Settle();
  return true;
}

void Imports::Settle() {
  waiting_since_.reset();
  wait_for_gap_ = kFirstWaitForGap;
  if (all_ended_) owners_.clear();
  for (auto& [rank, owner] : owners_) owner.unmapped = owner.followed;
}

void Imports::Describe(v1::ExportState& state) const {
  for (const auto& [rank, owner] : owners_) {
    v1::ExportState::Imports& told = *state.add_imports();
    told.set_owner(rank);
    told.set_revision(owner.unmapped);
    for (const auto& [id, mapping] : owner.mappings) {
      if (mapping == nullptr) continue;
      told.add_ids(id);
      told.add_addresses(mapping->address());
    }
  }
}

}  // namespace symm::client
