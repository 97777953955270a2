// How elements combine. Callers fold in rank order from rank 0's value; narrow floats are combined
// in fp32 and rounded once. So every unicast algorithm, rank and back end gives the same bits.
//
// An operator works on a Grain of the message at a time, and keeps a Partial result for it. Sum is
// the common case, known at compile time. any_reduction.h has all the others.
#pragma once

#include <type_traits>

#include "kernels/collectives/arguments.h"

namespace symm::kernels {

template <typename Block, abi::DataType kType>
struct Sum {
  static constexpr bool kPacked = kType != abi::DataType::kFloat32;
  static constexpr bool kGeneral = false;
  using Grain = Words<1>;
  // An element's bits.
  using Unit = std::conditional_t<kPacked, uint16_t, uint32_t>;
  using Partial = std::conditional_t<kPacked, FloatPair, float>;

  SYMM_INLINE explicit Sum(const Arithmetic& /*known*/) {}

  SYMM_INLINE static uint32_t element_bytes() { return sizeof(Unit); }

  SYMM_INLINE static Partial Fold(int rank, Partial partial, Grain grain) {
    const bool first = rank == 0;
    if constexpr (kPacked) {
      const FloatPair value = Block::template Widen<kType>(grain.at[0]);
      return first ? value : FloatPair{partial.low + value.low, partial.high + value.high};
    } else {
      const auto value = __builtin_bit_cast(float, grain.at[0]);
      return first ? value : partial + value;
    }
  }

  SYMM_INLINE static Grain End(Partial partial) {
    if constexpr (kPacked) {
      return {{Block::template Narrow<kType>(partial)}};
    } else {
      return {{__builtin_bit_cast(uint32_t, partial)}};
    }
  }

  // The bits of folding just these two.
  SYMM_INLINE static Vector Add(const Vector& a, const Vector& b) {
    Vector sum{};
    Unrolled<4>(4, [&](int i) {
      if constexpr (kPacked && !Block::kOneThread) {
        sum.at[i] = Block::template AddPairs<kType>(a.at[i], b.at[i]);
      } else {
        sum.at[i] = End(Fold(1, Fold(0, {}, {{a.at[i]}}), {{b.at[i]}})).at[0];
      }
    });
    return sum;
  }
};

template <typename Op, int kCount>
class Accumulator {
 public:
  SYMM_INLINE void Fold(const Op& op, int rank, const Words<kCount>& words) {
    const auto grains = __builtin_bit_cast(Grains, words);
    SYMM_UNROLL
    for (int i = 0; i < kGrains; ++i) partials_[i] = op.Fold(rank, partials_[i], grains.at[i]);
  }

  SYMM_INLINE Words<kCount> Result(const Op& op) const {
    Grains grains{};
    SYMM_UNROLL
    for (int i = 0; i < kGrains; ++i) grains.at[i] = op.End(partials_[i]);
    return __builtin_bit_cast(Words<kCount>, grains);
  }

 private:
  static constexpr int kGrains = kCount * 4 / sizeof(typename Op::Grain);
  struct Grains {
    Op::Grain at[kGrains];
  };

  Op::Partial partials_[kGrains] = {};
};

}  // namespace symm::kernels
