// The header that each rank sends to each peer in every call: the call's fingerprint, at a fixed
// place by parity and source.
//
// Each word carries its flag in the top byte. That is enough: every call rewrites the place for its
// parity, which therefore holds this call's header or that of two calls ago.
#pragma once

#include "kernels/collectives/arguments.h"

namespace symm::kernels {

// A wait for a word of this rank's own memory, written by `source`, to lie in [low, low + span].
struct Awaited {
  const uint64_t* word;
  uint64_t low;
  uint64_t span;
  int source;

  SYMM_INLINE bool Accepts(uint64_t value) const { return value - low <= span; }
};

inline constexpr uint64_t kHeaderPayload = (uint64_t{1} << abi::Fingerprint::kBitsPerWord) - 1;

SYMM_INLINE uint64_t HeaderFlag(uint64_t sequence) {
  return (sequence | 0x80) << abi::Fingerprint::kBitsPerWord;
}

SYMM_INLINE Awaited HeaderWord(const CallArguments& args, uint64_t sequence, int source, int word) {
  return {&args.control->headers[sequence % 2][source].words[word], HeaderFlag(sequence),
          kHeaderPayload, source};
}

// A word of the header for `peer`, and whether a word from `peer` is as it should be.
SYMM_INLINE uint64_t HeaderFor(const CallArguments& args, int /*peer*/, int word) {
  return args.fingerprint.words[word];
}
SYMM_INLINE bool Agrees(const CallArguments& args, int /*peer*/, int word, uint64_t value) {
  return (value & kHeaderPayload) == args.fingerprint.words[word];
}

// The fingerprint of an uneven operation leaves its count and offsets zero.
SYMM_INLINE uint64_t HeaderFor(const UnevenArguments& args, int peer, int word) {
  uint64_t field = 0;
  if (word == abi::kCountWord) field = args.sends[peer].bytes >> args.element_shift;
  if (word == abi::kInputOffsetWord) field = args.input_offset + args.sends[peer].offset;
  if (word == abi::kOutputOffsetWord) field = args.bytes;
  return args.fingerprint.words[word] | (field & abi::kMaxBytes);
}
SYMM_INLINE bool Agrees(const UnevenArguments& args, int peer, int word, uint64_t value) {
  uint64_t field = 0;
  if (word == abi::kCountWord) field = args.receives[peer].bytes >> args.element_shift;
  if (word == abi::kInputOffsetWord || word == abi::kOutputOffsetWord)
    field = value & abi::kMaxBytes;
  return (value & kHeaderPayload) == (args.fingerprint.words[word] | field);
}

template <typename Block>
SYMM_INLINE bool HasArrived(const Awaited& awaited) {
  return awaited.Accepts(Block::LoadRelaxed(awaited.word));
}

// Whether `rank` has begun this call.
template <typename Block>
SYMM_INLINE bool HasReached(const CallArguments& args, uint64_t sequence, int rank) {
  return rank == args.rank || HasArrived<Block>(HeaderWord(args, sequence, rank, 0));
}

}  // namespace symm::kernels
