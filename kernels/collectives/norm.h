// What follows the all-reduce in a fused RMSNorm. Each rank does it for all rows, with its own
// residual and weight, so the links carry no more than in a plain all-reduce.
//
// The sum is rounded, and so is the new residual, as separate steps would round them. The rest is
// done in fp32 and rounded once.
#pragma once

#include "kernels/collectives/float8.h"
#include "kernels/collectives/floats.h"

namespace symm::kernels {

// Gives the new residual, and adds its squares to `squares`.
template <typename Block, typename Op>
SYMM_INLINE Vector AddResidual(const Vector& sum, const Vector& residual, float& squares) {
  const Vector added = Op::Add(sum, residual);
  const auto values = Floats<Op>::Of(added);
  float own = 0;
  Floats<Op>::ForEach([&](int i) { own = Block::AddSquare(own, values.at[i]); });
  squares += own;
  return added;
}

template <typename Block, typename Op>
class Normer {
 public:
  // Its load of the scale is under way while the caller sums.
  SYMM_INLINE explicit Normer(const NormArguments& args)
      : args_(args),
        scale_(args.output_scale != nullptr ? Block::template Load<float>(args.output_scale) : 1) {}

  // Calls each(write), where write(at, cell, new residual, weight) norms one cell of a row that has
  // those squares, and starts at that byte of the input.
  template <typename Each>
  SYMM_INLINE void WriteRow(float squares, Each each) const {
    using At = Cell<Block, typename Op::Unit>;
    using Values = Floats<Op>;
    float factor = Block::InverseRoot(squares * args_.per_column + args_.epsilon);
    if (args_.output_scale != nullptr) factor /= scale_;
    const auto normed = [&](const Vector& added, const Vector& weight) {
      Values values = Values::Of(added);
      const Values weights = Values::Of(weight);
      Values::ForEach([&](int i) { values.at[i] = values.at[i] * factor * weights.at[i]; });
      return values;
    };
    if (args_.output_type == args_.arithmetic.type) {
      each([&](uint64_t at, const At& cell, const Vector& added, const Vector& weight) {
        cell.WriteOnce(args_.output + at, normed(added, weight).Rounded());
      });
      return;
    }
    each([&](uint64_t at, const At& cell, const Vector& added, const Vector& weight) {
      constexpr uint32_t kUnit = sizeof(typename Op::Unit);
      const Values values = normed(added, weight);
      Words<Values::kCount / 4> packed{};
      Unrolled<Values::kCount / 2>(Values::kCount / 2, [&](int i) {
        packed.at[i / 2] |= ToFloat8({values.at[2 * i], values.at[2 * i + 1]}) << i % 2 * 16;
      });
      StorePiece<Block, uint8_t>(args_.output + (at + cell.offset) / kUnit,
                                 Min(cell.valid, 16U) / kUnit, cell.aligned, packed);
    });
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
      const auto narrow = [&](float value) {
        // Infinities saturate too, as they do in the instruction.
        value = value > 65536 ? 65536 : value;
        value = value < -65536 ? -65536 : value;
        return e4m3 ? Float8E4M3::Narrow(value) : Float8E5M2::Narrow(value);
      };
      return narrow(pair.low) | narrow(pair.high) << 8;
    }
  }

  const NormArguments& args_;
  float scale_;
};

}  // namespace symm::kernels
