// Failing a call, in two steps.
//
// Halt sets this rank's failure word, which ends its waits. Conclude runs as each failed block
// ends: one thread a rank works out why, or adopts a peer's report, and writes the report to every
// member's scratch and to the status page. Keeping that work out of the waits keeps their callers'
// values in registers. Nothing needs an atomic operation on a peer's memory, which not all links
// have.
#pragma once

#include "kernels/collectives/arguments.h"
#include "kernels/collectives/header.h"

namespace symm::kernels {

// `source` is the rank that was awaited, or whose header differed.
template <typename Block>
SYMM_INLINE void Halt(const CallArguments& args, int source, uint64_t waited_ns) {
  Control* control = args.control;
  if (!Block::Claim(&control->halting)) return;
  Block::StoreRelaxed(&control->halt_source, source);
  Block::StoreRelaxed(&control->halt_waited_ns, waited_ns);
  Block::StoreRelease(&control->failure, args.rank + 1);
}

template <typename Block>
SYMM_INLINE bool IsIn(const abi::RankSet& set, int rank) {
  return ((Block::LoadAcquire(&set.words[rank / 64]) >> (rank % 64)) & 1) != 0;
}

namespace internal {

// Reads `source`'s header into the report. True if it has come, and differs from ours.
template <typename Block>
SYMM_INLINE bool Disagrees(const CallArguments& args, int source, abi::Failure& failure) {
  bool differs = false;
  SYMM_NO_UNROLL
  for (int word = 0; word < abi::Fingerprint::kWords; ++word) {
    const Awaited header = HeaderWord(args, failure.sequence, source, word);
    // The words are sent together, so give stragglers only a moment.
    for (uint64_t polls = 0; polls < 100 && !HasArrived<Block>(header); ++polls)
      Block::Pause(polls);
    const uint64_t value = Block::LoadRelaxed(header.word);
    failure.culprit_call.words[word] = value & kHeaderPayload;
    differs |= header.Accepts(value) && (value & kHeaderPayload) != args.fingerprint.words[word];
  }
  return differs;
}

template <typename Block>
SYMM_INLINE void Diagnose(const CallArguments& args, abi::Failure& failure) {
  const auto source = static_cast<int>(Block::LoadRelaxed(&args.control->halt_source));
  failure.reporter = args.rank;
  failure.reporter_call = args.fingerprint;
  failure.waited_ns = Block::LoadRelaxed(&args.control->halt_waited_ns);
  const auto blame = [&](abi::Cause cause, uint64_t rank) {
    if (failure.cause != abi::Cause::kNone) return;
    failure.cause = cause;
    failure.culprit = rank;
  };
  if (Disagrees<Block>(args, source, failure)) blame(abi::Cause::kMismatch, source);
  if (const uint64_t abort = Block::LoadRelaxed(&args.status->abort); abort != 0) {
    blame(abi::Cause::kAborted, abort - 1);
  }

  SYMM_NO_UNROLL
  for (int rank = 0; rank < args.size; ++rank) {
    if (!HasReached<Block>(args, failure.sequence, rank)) failure.missing.Insert(rank);
  }
  if ((failure.missing.words[0] | failure.missing.words[1]) == 0) failure.missing.Insert(source);
  const auto blame_any = [&](abi::Cause cause, auto guilty) {
    SYMM_NO_UNROLL
    for (int rank = 0; rank < args.size; ++rank) {
      if ((rank == source || failure.missing.Contains(rank)) && guilty(rank)) blame(cause, rank);
    }
  };
  blame_any(abi::Cause::kLost, [&](int rank) { return IsIn<Block>(args.status->lost, rank); });
  blame_any(abi::Cause::kLeft, [&](int rank) { return IsIn<Block>(args.status->left, rank); });
  blame_any(abi::Cause::kLate, [&](int rank) { return failure.missing.Contains(rank); });
}

struct FailureWords {
  static constexpr size_t kCount = sizeof(abi::Failure) / sizeof(uint64_t);
  uint64_t at[kCount];
};

// The cause goes last.
template <typename Block>
SYMM_INLINE void Publish(abi::Failure* to, const FailureWords& report) {
  auto* words = reinterpret_cast<uint64_t*>(to);
  SYMM_NO_UNROLL
  for (size_t i = 1; i < FailureWords::kCount; ++i) Block::StoreRelaxed(words + i, report.at[i]);
  Block::StoreRelease(words, report.at[0]);
}

}  // namespace internal

template <typename Block>
SYMM_COLD void Conclude(const CallArguments& args, uint64_t sequence) {
  const uint64_t reporter = Block::LoadAcquire(&args.control->failure) - 1;
  if (reporter >= abi::kMaxRanks || !Block::Claim(&args.control->concluding)) return;
  internal::FailureWords report{};
  if (static_cast<int>(reporter) == args.rank) {
    abi::Failure failure{};
    failure.sequence = sequence;
    internal::Diagnose<Block>(args, failure);
    report = __builtin_bit_cast(internal::FailureWords, failure);
  } else {
    const auto* words = reinterpret_cast<const uint64_t*>(&args.control->reports[reporter]);
    SYMM_NO_UNROLL
    for (size_t i = 0; i < internal::FailureWords::kCount; ++i) {
      report.at[i] = Block::LoadRelaxed(words + i);
    }
  }

  // An adopted report is passed on too: every member must know before this rank's memory is reused.
  SYMM_NO_UNROLL
  for (int rank = 0; rank < args.size; ++rank) {
    auto* member = reinterpret_cast<Control*>(args.scratch.at[rank]);
    internal::Publish<Block>(&member->reports[args.rank], report);
    Block::StoreRelease(&member->failure, args.rank + 1);
  }
  internal::Publish<Block>(&args.status->failure, report);
  if (Block::LoadRelaxed(&args.status->trap) != 0) Block::Trap();
}

}  // namespace symm::kernels
