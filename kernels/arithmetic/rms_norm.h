// The arithmetic of a residual and an RMSNorm.
//
// The sum is rounded, and so is the new residual, as separate steps would round them. The rest is
// done in fp32 and rounded once.
#pragma once

#include <cmath>

#include "kernels/arguments.h"
#include "kernels/arithmetic/float8.h"
#include "kernels/arithmetic/floats.h"
#include "kernels/block/cells.h"

namespace symm::kernels {

// Of some of a row's values. The peak is the largest magnitude of a value times its weight. It does
// not depend on the row's factor, so one sum over the threads gives both.
struct alignas(8) SquaresAndPeak {
  float squares;
  float peak;

  SYMM_INLINE SquaresAndPeak operator+(SquaresAndPeak other) const {
    return {squares + other.squares, fmaxf(peak, other.peak)};
  }
};

// It takes the forms up to kForm.
//
// `at` is where a cell's range starts in the input, and `column` where the cell is in its row.
template <typename Block, abi::DataType kType, NormForm kForm>
class RmsNorm {
 public:
  static constexpr bool kAnyForm = kForm == NormForm::kAny;
  using Values = Floats<Block, kType>;
  // The cells that share a scale, if a row has several.
  static constexpr uint32_t kGroupCells = NormArguments::kGroupColumns / Values::kCount;

  // What normalising a cell takes besides its values.
  struct Scaling {
    float factor;
    float peak;  // Of the cells that share its scale.
  };

  // Its load of the scale is under way while the caller sums.
  SYMM_INLINE explicit RmsNorm(const NormArguments& args)
      : args_(args), scale_(has_scale() ? Block::template Load<float>(args.output_scale) : 1) {}

  SYMM_INLINE bool scales_groups() const { return kAnyForm && args_.scales.for_groups; }

  template <typename Cell>
  SYMM_INLINE Vector ReadResidual(uint64_t at, Cell cell) const {
    // Only adding a negative zero changes no sum.
    constexpr uint32_t kZeros = Values::kPacked ? 0x8000'8000 : 0x8000'0000;
    return args_.residual != nullptr ? cell.ReadOnce(args_.residual + at)
                                     : Vector{{kZeros, kZeros, kZeros, kZeros}};
  }

  // `start` is the column of the cell's range. Of a wide weight this gives only the first half,
  // which brings the second into the cache, so that waiting for the sums takes no more registers.
  template <typename Cell>
  SYMM_INLINE Vector ReadWeight(uint32_t start, Cell cell) const {
    return has_wide_weight() ? ReadWideHalf(start + cell.offset, cell, 0)
                             : cell.Read(args_.weight + start);
  }

  SYMM_INLINE static Vector Add(const Vector& sum, const Vector& residual) {
    const Vector terms[] = {sum, residual};
    return Values::Sum(2, terms);
  }

  template <typename Cell>
  SYMM_INLINE SquaresAndPeak Measure(uint32_t column, Cell cell, const Vector& added,
                                     const Vector& weight) const {
    const Values values = Values::Of(added);
    float squares = 0;
    Values::ForEach([&](int i) { squares = Block::AddSquare(squares, values.at[i]); });
    float peak = 0;
    if (kAnyForm && args_.scales.first != nullptr) {
      const Values weights = Weights(column, cell, weight);
      Values::ForEach([&](int i) { peak = fmaxf(peak, fabsf(values.at[i] * weights.at[i])); });
    }
    return {squares, peak};
  }

  SYMM_INLINE Scaling ScalingOf(float squares) const {
    const float factor = Block::InverseRoot(squares * args_.per_column + args_.epsilon);
    return {has_scale() ? factor / scale_ : factor, 0};
  }
  SYMM_INLINE Scaling ScalingOf(SquaresAndPeak row) const {
    return {ScalingOf(row.squares).factor, row.peak};
  }

  template <typename Cell>
  SYMM_INLINE void Write(uint64_t at, uint32_t column, Cell cell, const Vector& added,
                         Scaling scaling, const Vector& weight) const {
    float factor = scaling.factor;
    if (kAnyForm && args_.scales.first != nullptr) {
      const float scale = ScaleFor(scaling.peak * factor);
      factor /= scale;
      WriteScale(at + cell.offset, column, scale);
    }
    Values values = Values::Of(added);
    const Values weights = Weights(column, cell, weight);
    Values::ForEach([&](int i) { values.at[i] = values.at[i] * factor * weights.at[i]; });
    if (kForm == NormForm::kPlain || args_.output_type == kType)
      return cell.WriteOnce(args_.output + at, values.Rounded());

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
  SYMM_INLINE bool has_scale() const {
    return kForm != NormForm::kPlain && args_.output_scale != nullptr;
  }
  SYMM_INLINE bool has_wide_weight() const {
    return kAnyForm && Values::kPacked && args_.wide_weight;
  }

  template <typename Cell>
  SYMM_INLINE Vector ReadWideHalf(uint32_t column, Cell cell, uint32_t half) const {
    if constexpr (!Cell::kWhole) cell.valid = Clip(half * 16, 16, 2 * cell.valid);
    return cell.MovedTo(2 * column + half * 16).Read(args_.weight);
  }

  template <typename Cell>
  SYMM_INLINE Values Weights(uint32_t column, Cell cell, const Vector& read) const {
    Values weights = Values::Of(read);
    if (has_wide_weight()) {
      const Vector halves[] = {read, ReadWideHalf(column, cell, 1)};
      Values::ForEach(
          [&](int i) { weights.at[i] = __builtin_bit_cast(float, halves[i / 4].at[i % 4]); });
    }
    if (kAnyForm) Values::ForEach([&](int i) { weights.at[i] += args_.weight_offset; });
    return weights;
  }

  // For normed values up to `largest`. A NaN gives the least scale, so a scale is never a NaN.
  SYMM_INLINE float ScaleFor(float largest) const {
    const float scale = fmaxf(largest, NormArguments::kLeastPeak) * args_.scales.per_peak;
    if (!args_.scales.powers_of_two) return scale;
    constexpr uint32_t kFraction = 0x7f'ffff;
    return __builtin_bit_cast(float,
                              (__builtin_bit_cast(uint32_t, scale) + kFraction) & ~kFraction);
  }

  // The first cell of those that share a scale writes it.
  SYMM_INLINE void WriteScale(uint64_t place, uint32_t column, float scale) const {
    const NormArguments::Scales& scales = args_.scales;
    if ((scales.for_groups ? column % (kGroupCells * 16) : column) != 0) return;
    Block::Store(scales.first + place / args_.row_bytes * scales.row_stride +
                     column / (kGroupCells * 16) * scales.group_stride,
                 scale);
  }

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
