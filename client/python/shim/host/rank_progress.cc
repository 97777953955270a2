#include "client/python/shim/host/rank_progress.h"

#include <atomic>
#include <thread>

#include "client/python/shim/runtime/waiting.h"

namespace symm::shim {

struct RankProgress::Slot {
  std::atomic<uint64_t> issued[2];
  std::atomic<uint64_t> started[2];
  // The main thread's latest collective. It is written after the count of barriers before it.
  std::atomic<uint64_t> main_collective;
  std::atomic<uint64_t> barriers_before;
  Gpu gpus[2];  // By the barrier's parity, since no rank is two barriers ahead.
};

RankProgress::RankProgress(const Group& group) : window_(group.Allocate(0, "progress")) {
  for (int rank = 0; rank < group.size(); ++rank)
    slots_.push_back(reinterpret_cast<Slot*>(window_.info().pads[rank]));
  own_ = slots_[group.rank()];
}

uint64_t RankProgress::Issue(Kind kind) {
  const uint64_t number = ++own_->issued[kind];
  if (kind == kCollective && OnMainThread()) {
    own_->barriers_before = own_->issued[kBarrier].load();
    own_->main_collective = number;
  }
  return number;
}

void RankProgress::Start(Kind kind, uint64_t number) { own_->started[kind] = number; }

bool RankProgress::StartsEverywhere(Kind kind, uint64_t number) {
  constexpr milliseconds kLongestSpin(2);
  Start(kind, number);
  const auto has_started = [&](Slot* slot) { return slot->started[kind] >= number; };
  for (Stopwatch watch; !std::ranges::all_of(slots_, has_started);) {
    const microseconds waited = watch.Elapsed();
    if (waited >= kLongestSpin) return false;
    if (waited >= microseconds(20)) std::this_thread::yield();
  }
  return true;
}

std::optional<int> RankProgress::FirstRank(const std::function<bool(const Slot&)>& matches) const {
  const auto found = std::ranges::find_if(slots_, [&](Slot* slot) { return matches(*slot); });
  if (found == slots_.end()) return std::nullopt;
  return found - slots_.begin();
}

std::optional<int> RankProgress::RankThatSkippedBarrier() const {
  return FirstRank([&](const Slot& slot) {
    const uint64_t collective = slot.main_collective;
    return collective > own_->issued[kCollective] && slot.barriers_before < own_->issued[kBarrier];
  });
}

std::optional<int> RankProgress::RankAhead() const {
  return FirstRank([&](const Slot& slot) {
    return slot.issued[kCollective] > own_->issued[kCollective] ||
           slot.issued[kBarrier] > own_->issued[kBarrier];
  });
}

void RankProgress::OfferGpu(Gpu gpu) { own_->gpus[own_->started[kBarrier] % 2] = gpu; }

// A current device that no other rank has must have been chosen.
bool RankProgress::AllHaveGpus() const {
  const uint64_t barrier = own_->started[kBarrier];
  const auto ordinal_of = [&](Slot* slot) { return slot->gpus[barrier % 2].ordinal; };
  return std::ranges::all_of(slots_, [&](Slot* slot) {
    const Gpu gpu = slot->gpus[barrier % 2];
    return gpu.ordinal != kHost &&
           (gpu.certain || std::ranges::count(slots_, gpu.ordinal, ordinal_of) == 1);
  });
}

}  // namespace symm::shim
