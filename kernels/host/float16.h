// The 16-bit float formats in plain C++, rounding as the GPU does: to nearest, ties to even, with
// subnormals kept and one NaN.
#pragma once

#include <bit>
#include <cstdint>

namespace symm::kernels {

inline constexpr uint16_t kNan16 = 0x7fff;

inline float Bfloat16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t FloatToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto rounded = static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  return (bits & 0x7fff'ffff) > 0x7f80'0000 ? kNan16 : rounded;
}

inline float Float16ToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  uint32_t widened = (magnitude << 13) + (112U << 23);
  if (magnitude >= 0x7c00) widened |= 0x7f80'0000;
  if (magnitude < 0x0400) {
    widened = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  return std::bit_cast<float>(sign | widened);
}

inline uint16_t FloatToFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fff'ffff;
  if (magnitude > 0x7f80'0000) return kNan16;
  uint32_t narrowed = 0x7c00;
  if (magnitude < 113U << 23) {
    // Floats next to 0.5 are spaced like fp16's subnormals, so this addition does the rounding.
    narrowed = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - (126U << 23);
  } else if (magnitude < 143U << 23) {
    narrowed = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  }
  return static_cast<uint16_t>(((bits >> 16) & 0x8000) | narrowed);
}

}  // namespace symm::kernels
