// What a block sends to each peer's block of the same index as a call begins: a hash of the call,
// and a note of three words. It says that the block is resident, and proves that the calls agree.
//
// A block counts its calls. Each word has the count's low byte on top, and calls take four places
// in turn. That is enough: every call rewrites all the words of its place, and a block begins call
// n + 3 only after each peer has begun n + 2, and so has ended n.
//
// Ranks send each other the calls themselves only if the hashes differ.
#pragma once

#include "kernels/arguments.h"
#include "kernels/protocol/scratch.h"

namespace symm::kernels {

// A wait for a word of this rank's own memory to lie in [low, low + span].
struct Awaited {
  const uint64_t* word;
  uint64_t low;
  uint64_t span;

  SYMM_INLINE bool Accepts(uint64_t value) const { return value - low <= span; }
};

struct Note {
  uint64_t at[Greeting::kWords - 1];
};

inline constexpr int kTagShift = abi::Fingerprint::kBitsPerWord;
inline constexpr uint64_t kUntagged = (uint64_t{1} << kTagShift) - 1;

SYMM_INLINE Awaited Tagged(const uint64_t* word, uint64_t tag) {
  return {word, tag << kTagShift, kUntagged};
}

// Whether `rank` has begun this call. It may since have begun the next few.
template <typename Block>
SYMM_INLINE bool HasReached(const CallArguments& args, uint64_t sequence, int rank) {
  const uint64_t word = Block::LoadRelaxed(
      args.control->blocks[0].greetings[sequence % Greeting::kPlaces][rank].words);
  return rank == args.rank ||
         static_cast<uint8_t>((word >> kTagShift) - sequence) <= Greeting::kPlaces;
}

// Of a word of Control::disputed, which is written once at most.
SYMM_INLINE uint64_t DisputeTag(uint64_t sequence) { return sequence | 0x80; }

// The call as an error shows it. In an uneven one, with the count that goes to or comes from a
// peer.
SYMM_INLINE abi::Fingerprint CallWith(const CallArguments& args, int peer, bool sending) {
  abi::Fingerprint call = args.fingerprint;
  if (args.uneven) {
    const auto& uneven = static_cast<const UnevenArguments&>(args);
    call.words[abi::kCountWord] |=
        (sending ? uneven.sends : uneven.receives)[peer].bytes >> uneven.element_shift;
  }
  return call;
}

}  // namespace symm::kernels
