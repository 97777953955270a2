// Every type and reduction in one operator, chosen at run time. All threads take the same branches,
// so on a GPU this costs few instructions, where a kernel for each pair would cost minutes of build
// time and much of a group's start-up.
//
// Integers of up to 32 bits are combined in twice their width or more, so their average is exact
// before it is cut towards zero. Other integer results wrap. In min and max a NaN wins, and -0 is
// less than +0.
#pragma once

#include <type_traits>

#include "kernels/arguments.h"
#include "kernels/arithmetic/float8.h"
#include "kernels/block/block.h"

namespace symm::kernels {
namespace internal {

using abi::DataType;
using abi::Reduction;

// A grain's elements, widened: eight of 32 bits or four of 64, at most.
struct Lanes {
  uint32_t words[8];

  template <typename T>
  SYMM_INLINE T Get(int lane) const {
    if constexpr (sizeof(T) == 4) {
      return __builtin_bit_cast(T, words[lane]);
    } else {
      return __builtin_bit_cast(T, words[2 * lane] | (uint64_t{words[2 * lane + 1]} << 32));
    }
  }

  template <typename T>
  SYMM_INLINE void Set(int lane, T value) {
    if constexpr (sizeof(T) == 4) {
      words[lane] = __builtin_bit_cast(uint32_t, value);
    } else {
      words[2 * lane] = static_cast<uint32_t>(__builtin_bit_cast(uint64_t, value));
      words[2 * lane + 1] = static_cast<uint32_t>(__builtin_bit_cast(uint64_t, value) >> 32);
    }
  }
};

// An element of kBits, and the type in which it is combined.
template <int kElementBits, typename WideType, typename Codec>
struct Format : Codec {
  static constexpr int kBits = kElementBits;
  static constexpr int kLanes = 64 / kElementBits;
  using Wide = WideType;
};

template <typename Element, typename Wide>
struct IntegerCodec {
  SYMM_INLINE static Wide Widen(uint64_t bits) {
    return static_cast<Element>(bits);
  }  // NOLINT(bugprone-signed-char-misuse)
  SYMM_INLINE static uint64_t Narrow(Wide value) {
    return static_cast<std::make_unsigned_t<Element>>(value);
  }
};
template <typename Element, typename Wide>
using Integer = Format<sizeof(Element) * 8, Wide, IntegerCodec<Element, Wide>>;

template <typename Wide, typename Bits>
struct NativeCodec {
  SYMM_INLINE static Wide Widen(Bits bits) { return __builtin_bit_cast(Wide, bits); }
  SYMM_INLINE static Bits Narrow(Wide value) { return __builtin_bit_cast(Bits, value); }
};

template <typename Block, DataType kType>
struct HalfCodec {
  SYMM_INLINE static float Widen(uint32_t bits) { return Block::template Widen<kType>(bits).low; }
  SYMM_INLINE static uint32_t Narrow(float value) {
    return Block::template Narrow<kType>({value, 0}) & 0xffff;
  }
};

template <typename Block, typename F>
SYMM_INLINE void WithFormat(DataType type, F f) {
  switch (type) {
    case DataType::kFloat32:
      return f(Format<32, float, NativeCodec<float, uint32_t>>());
    case DataType::kFloat16:
      return f(Format<16, float, HalfCodec<Block, DataType::kFloat16>>());
    case DataType::kBfloat16:
      return f(Format<16, float, HalfCodec<Block, DataType::kBfloat16>>());
    case DataType::kFloat64:
      return f(Format<64, double, NativeCodec<double, uint64_t>>());
    case DataType::kFloat8E4M3:
      return f(Format<8, float, Float8E4M3>());
    case DataType::kFloat8E5M2:
      return f(Format<8, float, Float8E5M2>());
    case DataType::kInt8:
      return f(Integer<int8_t, int32_t>());
    case DataType::kUint8:
      return f(Integer<uint8_t, int32_t>());
    case DataType::kInt16:
      return f(Integer<int16_t, int32_t>());
    case DataType::kInt32:
      return f(Integer<int32_t, int64_t>());
    case DataType::kUint32:
      return f(Integer<uint32_t, int64_t>());
    case DataType::kInt64:
      return f(Integer<int64_t, int64_t>());
    default:
      return f(Integer<uint64_t, uint64_t>());
  }
}

// Unsigned for integers, whose sums and products must wrap.
template <typename T>
SYMM_INLINE auto Wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(value);
  } else {
    return value;
  }
}

template <bool kLeast, typename T>
SYMM_INLINE T Extreme(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    const auto first = __builtin_bit_cast(Bits, a);
    const auto second = __builtin_bit_cast(Bits, b);
    if (a == b) return __builtin_bit_cast(T, kLeast ? first | second : first & second);
    if (a != a) return a;  // NOLINT(misc-redundant-expression): true of a NaN.
  }
  return (kLeast ? a < b : a > b) ? a : b;
}

template <typename Format>
SYMM_INLINE void FoldAs(const Arithmetic& how, int rank, Lanes& partial, uint64_t grain) {
  using T = Format::Wide;
  using Bits = std::conditional_t<Format::kBits == 64, uint64_t, uint32_t>;
  T values[Format::kLanes];
  const auto each = [](auto f) { Unrolled<Format::kLanes>(Format::kLanes, f); };
  const auto combine = [&](auto f) {
    each([&](int i) { partial.Set(i, static_cast<T>(f(partial.template Get<T>(i), values[i]))); });
  };
  each([&](int i) { values[i] = Format::Widen(static_cast<Bits>(grain >> i * Format::kBits)); });
  if (how.reduction == Reduction::kScaledSum || how.reduction == Reduction::kWeightedSum) {
    using Through = std::conditional_t<std::is_integral_v<T>, int64_t, T>;
    const auto scale = Wrapping(how.reduction == Reduction::kScaledSum
                                    ? static_cast<T>(static_cast<Through>(how.scale))
                                    : Format::Widen(static_cast<Bits>(how.weights[rank])));
    each([&](int i) { values[i] = static_cast<T>(Wrapping(values[i]) * scale); });
  }
  if (rank == 0) return combine([](T /*nothing*/, T b) { return b; });
  switch (how.reduction) {
    case Reduction::kProduct:
      return combine([](T a, T b) { return Wrapping(a) * Wrapping(b); });
    case Reduction::kMin:
      return combine([](T a, T b) { return Extreme<true>(a, b); });
    case Reduction::kMax:
      return combine([](T a, T b) { return Extreme<false>(a, b); });
    default:
      return combine([](T a, T b) { return Wrapping(a) + Wrapping(b); });
  }
}

// Division takes many instructions, so there is one copy of it for each type.
template <typename T>
SYMM_COLD T Quotient(T sum, int ranks) {
  return sum / static_cast<T>(ranks);
}

template <typename Format>
SYMM_INLINE uint64_t EndAs(const Arithmetic& how, const Lanes& partial) {
  uint64_t grain = 0;
  Unrolled<Format::kLanes>(Format::kLanes, [&](int i) {
    auto value = partial.Get<typename Format::Wide>(i);
    const bool wraps = how.reduction == Reduction::kWrappingAverage;
    if constexpr (std::is_integral_v<typename Format::Wide>) {
      if (wraps) value = Format::Widen(Format::Narrow(value));
    }
    if (wraps || how.reduction == Reduction::kAverage) value = Quotient(value, how.ranks);
    grain |= uint64_t{Format::Narrow(value)} << i * Format::kBits;
  });
  return grain;
}

// The bitwise reductions need no format: their partial result is the grain itself.
template <typename Block>
SYMM_COLD Lanes FoldAny(Arithmetic how, int rank, Lanes partial, uint64_t grain) {
  if (!abi::IsBitwise(how.reduction)) {
    WithFormat<Block>(how.type,
                      [&]<typename Format>(Format) { FoldAs<Format>(how, rank, partial, grain); });
    return partial;
  }
  const auto before = partial.Get<uint64_t>(0);
  uint64_t after = before ^ grain;
  if (how.reduction == Reduction::kAnd) after = before & grain;
  if (how.reduction == Reduction::kOr) after = before | grain;
  partial.Set(0, rank == 0 ? grain : after);
  return partial;
}

template <typename Block>
SYMM_COLD uint64_t EndAny(Arithmetic how, Lanes partial) {
  auto grain = partial.Get<uint64_t>(0);
  if (!abi::IsBitwise(how.reduction)) {
    WithFormat<Block>(how.type,
                      [&]<typename Format>(Format) { grain = EndAs<Format>(how, partial); });
  }
  return grain;
}

}  // namespace internal

// An operator, as in float_sum.h. It takes a vector as two grains of 64 bits.
template <typename Block>
class AnyReduction {
 public:
  static constexpr bool kGeneral = true;
  struct Partial {
    internal::Lanes grains[2] = {};
  };

  SYMM_INLINE explicit AnyReduction(const Arithmetic& how) : how_(how) {}

  static bool Takes(const Arithmetic& how) { return how.reduction != abi::Reduction::kNone; }

  template <int kMost>
  SYMM_INLINE void Fold(Partial& partial, int first, int count,
                        const Vector (&parts)[kMost]) const {
    Unrolled<kMost>(count, [&](int part) {
      const auto [low, high] = __builtin_bit_cast(Line, parts[part]);
      partial.grains[0] = internal::FoldAny<Block>(how_, first + part, partial.grains[0], low);
      partial.grains[1] = internal::FoldAny<Block>(how_, first + part, partial.grains[1], high);
    });
  }
  SYMM_INLINE Vector End(const Partial& partial) const {
    return __builtin_bit_cast(Vector, (Line{internal::EndAny<Block>(how_, partial.grains[0]),
                                            internal::EndAny<Block>(how_, partial.grains[1])}));
  }

 private:
  const Arithmetic& how_;
};

}  // namespace symm::kernels
