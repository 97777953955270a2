// The two 8-bit float formats, in integer arithmetic so that every back end gives the same bits.
// Rounding is to nearest, ties to even. A finite value that is too large becomes the largest one.
// E4M3 has no infinity; E5M2 keeps its own.
#pragma once

#include "kernels/block/block.h"

namespace symm::kernels {

template <uint32_t kFractionBits>
struct Float8 {
  static constexpr bool kHasInfinity = kFractionBits == 2;
  static constexpr uint32_t kBias = kHasInfinity ? 15 : 7;
  static constexpr uint32_t kLargest = kHasInfinity ? 0x7b : 0x7e;
  static constexpr uint32_t kNan = 0x7f;
  static constexpr uint32_t kShift = 23 - kFractionBits;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr uint32_t kWideInfinity = 0x7f80'0000;
  // A float whose neighbours are as far apart as this format's subnormals.
  static constexpr uint32_t kSubnormalBase = kRebias + ((kShift + 1) << 23);

  SYMM_INLINE static float Widen(uint32_t bits) {
    const uint32_t magnitude = bits & 0x7f;
    uint32_t wide = (magnitude << kShift) + kRebias;
    if (magnitude >> kFractionBits == 0)
      wide = Bits(Value(kSubnormalBase + magnitude) - Value(kSubnormalBase));
    if (magnitude > kLargest)
      wide = kHasInfinity && magnitude == kLargest + 1 ? kWideInfinity : ~0U >> 1;
    return Value(wide | ((bits & 0x80) << 24));
  }

  SYMM_INLINE static uint32_t Narrow(float value) {
    const uint32_t magnitude = Bits(value) & 0x7fff'ffff;
    if (magnitude > kWideInfinity) return kNan;
    const uint32_t tie = (1U << (kShift - 1)) - 1 + ((magnitude >> kShift) & 1);
    uint32_t bits = Min((magnitude - kRebias + tie) >> kShift, uint32_t{kLargest});
    if (magnitude < kRebias + (1U << 23)) {
      bits = Bits(Value(magnitude) + Value(kSubnormalBase)) - kSubnormalBase;
    }
    if (kHasInfinity && magnitude == kWideInfinity) bits = kLargest + 1;
    return bits | (Bits(value) >> 31 << 7);
  }

 private:
  SYMM_INLINE static float Value(uint32_t bits) { return __builtin_bit_cast(float, bits); }
  SYMM_INLINE static uint32_t Bits(float value) { return __builtin_bit_cast(uint32_t, value); }
};

using Float8E4M3 = Float8<3>;
using Float8E5M2 = Float8<2>;

}  // namespace symm::kernels
