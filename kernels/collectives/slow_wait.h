// The slow path of a collective's waits.
#pragma once

#include <symm/device/wait.cuh>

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
  const auto has_failed = [&] { return Block::LoadRelaxed(&args.control->board.failure) != 0; };
  uint64_t waited = 0;
  const bool passed = device::detail::PollSlowly(
      *args.status, awaited.source, [&] { return HasArrived<Block>(awaited); },
      [&](uint64_t waited_ns) {
        waited = waited_ns;
        ShowWait<Block>(args, sequence, awaited.source, waited);
        return ShouldGiveUp<Block>(args, sequence, awaited.source, waited) || has_failed();
      });
  // A rank may have gone because of an earlier failure, which is then the one to tell.
  if (!passed && !has_failed()) Halt<Block>(args, awaited.source, waited);
  return passed;
}

}  // namespace symm::kernels
