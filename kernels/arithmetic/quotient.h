// Dividing by a group's size. A GPU's own division branches, and is slow for zeros.
#pragma once

#include <cmath>

#include "kernels/block/block.h"

namespace symm::kernels {

// The bits of `value / ranks`, given `inverse`, which is 1 / ranks rounded.
//
// The remainder of the first guess is exact. A quotient by so small a number is either halfway
// between two floats, or at least 1/144 of their distance from there. So a rough correction rounds
// it rightly, if a half stays a half. Those occur only among subnormals, where the scaled
// correction is rounded to a whole number of units, and so to the half itself.
SYMM_INLINE float QuotientByInverse(float value, float ranks, float inverse) {
  constexpr float kScale = 1024;
  const float guess = value * inverse;
  const float excess = fmaf(guess, ranks, -value) * (inverse * kScale);
  // An infinity's is a NaN, which this makes finite.
  return fmaf(fminf(excess, 0x1p127F), -1 / kScale, guess);
}

}  // namespace symm::kernels
