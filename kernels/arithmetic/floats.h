// Arithmetic in fp32 on the three common float types.
#pragma once

#include "kernels/block/block.h"
#include "proto/abi/fingerprint.h"

namespace symm::kernels {

// A vector's elements, widened.
template <typename Block, abi::DataType kType>
struct Floats {
  static constexpr bool kPacked = kType != abi::DataType::kFloat32;
  static constexpr int kCount = kPacked ? 8 : 4;

  SYMM_INLINE static Floats Of(const Vector& words) {
    Floats floats{};
    Unrolled<4>(4, [&](int i) {
      if constexpr (kPacked) {
        const FloatPair pair = Block::template Widen<kType>(words.at[i]);
        floats.at[2 * i] = pair.low;
        floats.at[2 * i + 1] = pair.high;
      } else {
        floats.at[i] = __builtin_bit_cast(float, words.at[i]);
      }
    });
    return floats;
  }

  SYMM_INLINE Vector Rounded() const {
    Vector words{};
    Unrolled<4>(4, [&](int i) {
      if constexpr (kPacked) {
        words.at[i] = Block::template Narrow<kType>({at[2 * i], at[2 * i + 1]});
      } else {
        words.at[i] = __builtin_bit_cast(uint32_t, at[i]);
      }
    });
    return words;
  }

  // The first `count` of these, at least one, summed in order and rounded once.
  template <int kMost>
  SYMM_INLINE static Vector Sum(int count, const Vector (&terms)[kMost]) {
    if constexpr (kMost == 2 && kPacked && !Block::kOneThread) {
      Vector sum = terms[0];
      Unrolled<4>(count == 2 ? 4 : 0, [&](int i) {
        sum.at[i] = Block::template AddPairs<kType>(terms[0].at[i], terms[1].at[i]);
      });
      return sum;
    }
    Floats sum = Of(terms[0]);
    Unrolled<kMost - 1>(count - 1, [&](int term) {
      const Floats values = Of(terms[term + 1]);
      ForEach([&](int i) { sum.at[i] += values.at[i]; });
    });
    return sum.Rounded();
  }

  template <typename F>
  SYMM_INLINE static void ForEach(F f) {
    Unrolled<kCount>(kCount, f);
  }

  float at[kCount];
};

}  // namespace symm::kernels
