// The slow path of every wait, and the reason that every wait can end.
#pragma once

#include "kernels/collectives/arguments.h"
#include "kernels/collectives/failure.h"
#include "kernels/collectives/header.h"

namespace symm::kernels {

// Whether the status page gives a reason to stop waiting for `source`.
template <typename Block>
SYMM_INLINE bool ShouldGiveUp(const CallArguments& args, uint64_t sequence, int source,
                              uint64_t waited_ns) {
  // Each of these crosses the bus on a GPU, so they go together and unordered.
  const abi::StatusPage& page = *args.status;
  const Line lost = Block::LoadLine(reinterpret_cast<const Line*>(&page.lost));
  const Line left = Block::LoadLine(reinterpret_cast<const Line*>(&page.left));
  const uint64_t abort = Block::LoadRelaxed(&page.abort);
  if (waited_ns > Block::LoadRelaxed(&page.timeout_ns) || abort != 0) return true;
  if ((lost.first | lost.second | left.first | left.second) == 0) return false;

  // A rank that went before reaching this call dooms it, whoever is awaited just now.
  SYMM_NO_UNROLL
  for (int rank = 0; rank < args.size; ++rank) {
    const bool gone = IsIn<Block>(page.lost, rank) || IsIn<Block>(page.left, rank);
    if (gone && (rank == source || !HasReached<Block>(args, sequence, rank))) return true;
  }
  return false;
}

// For `symmctl groups`.
template <typename Block>
SYMM_INLINE void ShowWait(const CallArguments& args, uint64_t sequence, int source,
                          uint64_t waited_ns) {
  const uint64_t reached = HasReached<Block>(args, sequence, source) ? abi::Sighting::kReached : 0;
  const Awaited previous = HeaderWord(args, sequence - 1, source, abi::kOperationWord);
  Block::StoreLine(
      reinterpret_cast<Line*>(&args.status->sightings[source]),
      {args.fingerprint.words[abi::kOperationWord] | reached, Block::LoadRelaxed(previous.word)});
  Block::StoreLine(reinterpret_cast<Line*>(&args.status->waits[source]), {sequence, waited_ns});
}

// Returns true once the word is there, and false once the group has failed.
template <typename Block>
SYMM_COLD bool WaitSlowly(const CallArguments& args, uint64_t sequence, Awaited awaited) {
  const uint64_t start = Block::Now();
  uint32_t checks = 0;
  bool failed = false;
  for (uint32_t polls = 1; !failed && !HasArrived<Block>(awaited); ++polls) {
    Block::Pause(polls);
    const uint64_t now = Block::Now();
    const uint64_t waited = now > start ? now - start : 0;  // A GPU's timer can be set back.
    if (static_cast<uint32_t>(waited >> Block::kCheckIntervalLog2) == checks) continue;
    checks = static_cast<uint32_t>(waited >> Block::kCheckIntervalLog2);

    const bool give_up = ShouldGiveUp<Block>(args, sequence, awaited.source, waited);
    // A rank may have written the word and then gone; that breaks nobody.
    if (HasArrived<Block>(awaited)) break;
    // Or it may have gone because of an earlier failure, which is then the one to tell.
    failed = Block::LoadRelaxed(&args.control->board.failure) != 0;
    if (give_up && !failed) Halt<Block>(args, awaited.source, waited);
    failed |= give_up;
    ShowWait<Block>(args, sequence, awaited.source, waited);
  }
  if (checks != 0) Block::StoreRelaxed(&args.status->waits[awaited.source].sequence, uint64_t{0});
  return !failed;
}

}  // namespace symm::kernels
