// The arithmetic of a residual and an RMSNorm.
//
// The sum is rounded, and so is the new residual, as separate steps would round them. The rest is
// done in fp32 and rounded once.
#pragma once

#include "kernels/arguments.h"
#include "kernels/arithmetic/float8.h"
#include "kernels/arithmetic/floats.h"
#include "kernels/block/cells.h"

namespace symm::kernels {

template <typename Block, abi::DataType kType>
class RmsNorm {
 public:
  using Values = Floats<Block, kType>;

  // Its load of the scale is under way while the caller sums.
  SYMM_INLINE explicit RmsNorm(const NormArguments& args)
      : args_(args),
        scale_(args.output_scale != nullptr ? Block::template Load<float>(args.output_scale) : 1) {}

  // `at` is where the cell's range starts in the input, here and below.
  template <typename Cell>
  SYMM_INLINE Vector ReadResidual(uint64_t at, Cell cell) const {
    // Only adding a negative zero changes no sum.
    constexpr uint32_t kZeros = Values::kPacked ? 0x8000'8000 : 0x8000'0000;
    return args_.residual != nullptr ? cell.ReadOnce(args_.residual + at)
                                     : Vector{{kZeros, kZeros, kZeros, kZeros}};
  }

  SYMM_INLINE static Vector Add(const Vector& sum, const Vector& residual) {
    const Vector terms[] = {sum, residual};
    return Values::Sum(2, terms);
  }

  SYMM_INLINE static float Squares(const Vector& added) {
    const Values values = Values::Of(added);
    float squares = 0;
    Values::ForEach([&](int i) { squares = Block::AddSquare(squares, values.at[i]); });
    return squares;
  }

  // For a row with those squares.
  SYMM_INLINE float Factor(float squares) const {
    const float factor = Block::InverseRoot(squares * args_.per_column + args_.epsilon);
    return args_.output_scale != nullptr ? factor / scale_ : factor;
  }

  template <typename Cell>
  SYMM_INLINE void Write(uint64_t at, Cell cell, const Vector& added, float factor,
                         const Vector& weight) const {
    Values values = Values::Of(added);
    const Values weights = Values::Of(weight);
    Values::ForEach([&](int i) { values.at[i] = values.at[i] * factor * weights.at[i]; });
    if (args_.output_type == kType) return cell.WriteOnce(args_.output + at, values.Rounded());

    constexpr uint32_t kElementBytes = 16 / Values::kCount;
    Vector packed{};
    Unrolled<Values::kCount / 2>(Values::kCount / 2, [&](int i) {
      packed.at[i / 2] |= ToFloat8({values.at[2 * i], values.at[2 * i + 1]}) << i % 2 * 16;
    });
    std::byte* const to = args_.output + (at + cell.offset) / kElementBytes;
    if constexpr (!Cell::kWhole) {
      PartialCell<Block>{0, cell.valid / kElementBytes}.Write(to, packed);
    } else if constexpr (Values::kPacked) {
      Block::Store(to, Words<2>{{packed.at[0], packed.at[1]}});
    } else {
      Block::Store(to, packed.at[0]);
    }
  }

 private:
  SYMM_INLINE uint32_t ToFloat8(FloatPair pair) const {
    using enum abi::DataType;
    const bool e4m3 = args_.output_type == kFloat8E4M3;
    if constexpr (Block::kNarrowsToFloat8) {
      // NOLINTBEGIN(misc-redundant-expression): their template arguments differ.
      return e4m3 ? Block::template NarrowToFloat8<kFloat8E4M3>(pair)
                  : Block::template NarrowToFloat8<kFloat8E5M2>(pair);
      // NOLINTEND(misc-redundant-expression)
    } else {
      return SaturateToFloat8(pair.low, e4m3) | SaturateToFloat8(pair.high, e4m3) << 8;
    }
  }

  // Infinities saturate too, as they do in the instruction.
  SYMM_COLD static uint32_t SaturateToFloat8(float value, bool e4m3) {
    value = value > 65536 ? 65536 : value;
    value = value < -65536 ? -65536 : value;
    return e4m3 ? Float8E4M3::Narrow(value) : Float8E5M2::Narrow(value);
  }

  const NormArguments& args_;
  float scale_;
};

}  // namespace symm::kernels
