#include "client/src/sharing/imports.h"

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

bool Imports::TryToUnmap() {
  if (unmapping()) {
    const auto patience = backoff_.Patience(std::chrono::steady_clock::now());
    if (!device_.executor->WhileIdle([&] { ended_.clear(); }, patience)) return false;
  } else if (!all_ended_ || owners_.empty()) {
    return false;
  }
  Settle();
  return true;
}

void Imports::Settle() {
  backoff_ = {};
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
