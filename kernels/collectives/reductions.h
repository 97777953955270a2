// How elements combine. Callers fold in rank order from rank 0's value; 16-bit floats are summed in
// fp32 and rounded once. So every algorithm, rank and back end gives the same bits.
#pragma once

#include <type_traits>

#include "kernels/collectives/block.h"
#include "proto/abi/fingerprint.h"

namespace symm::kernels {

template <typename Block, abi::DataType kType>
struct Sum {
  static constexpr bool kPacked = kType != abi::DataType::kFloat32;
  // An element's bits.
  using Unit = std::conditional_t<kPacked, uint16_t, uint32_t>;
  // The running result for one 32-bit word of the message.
  using Partial = std::conditional_t<kPacked, FloatPair, float>;

  SYMM_INLINE static Partial Start(uint32_t word) {
    if constexpr (kPacked) {
      return Block::template Widen<kType>(word);
    } else {
      return __builtin_bit_cast(float, word);
    }
  }

  SYMM_INLINE static Partial Combine(Partial a, Partial b) {
    if constexpr (kPacked) {
      return {a.low + b.low, a.high + b.high};
    } else {
      return a + b;
    }
  }

  SYMM_INLINE static uint32_t End(Partial partial) {
    if constexpr (kPacked) {
      return Block::template Narrow<kType>(partial);
    } else {
      return __builtin_bit_cast(uint32_t, partial);
    }
  }
};

template <typename Op, int kCount>
class Accumulator {
 public:
  SYMM_INLINE void Fold(int rank, const Words<kCount>& words) {
    SYMM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const auto value = Op::Start(words.at[i]);
      partials_[i] = rank == 0 ? value : Op::Combine(partials_[i], value);
    }
  }

  SYMM_INLINE Words<kCount> Result() const {
    Words<kCount> words;
    SYMM_UNROLL
    for (int i = 0; i < kCount; ++i) words.at[i] = Op::End(partials_[i]);
    return words;
  }

 private:
  Op::Partial partials_[kCount] = {};
};

}  // namespace symm::kernels
