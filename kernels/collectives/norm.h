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
template <typename Op, int kWords>
SYMM_INLINE Words<kWords> AddResidual(const Words<kWords>& sum, const Words<kWords>& residual,
                                      float& squares) {
  using Values = Floats<Op, kWords>;
  Values values = Values::Of(sum);
  const Values added = Values::Of(residual);
  Values::ForEach([&](int i) { values.at[i] += added.at[i]; });
  const Words<kWords> rounded = values.Rounded();
  values = Values::Of(rounded);
  float own = 0;
  Values::ForEach([&](int i) { own += values.at[i] * values.at[i]; });
  squares += own;
  return rounded;
}

template <typename Block, typename Op>
class Normer {
 public:
  // Its load of the scale is under way while the caller sums.
  SYMM_INLINE explicit Normer(const NormArguments& args)
      : args_(args),
        scale_(args.output_scale != nullptr ? Block::template Load<float>(args.output_scale) : 1) {}

  // Calls each(write), where write(at, valid, aligned, new residual, weight) norms one piece, at
  // that byte of the input, of a row with those squares.
  template <typename Each>
  SYMM_INLINE void WriteRow(float squares, Each each) const {
    using Unit = Op::Unit;
    float factor = Block::InverseRoot(squares * args_.per_column + args_.epsilon);
    if (args_.output_scale != nullptr) factor /= scale_;
    const auto normed = [&]<int kWords>(const Words<kWords>& added, const Words<kWords>& weight) {
      auto values = Floats<Op, kWords>::Of(added);
      const auto weights = Floats<Op, kWords>::Of(weight);
      values.ForEach([&](int i) { values.at[i] = values.at[i] * factor * weights.at[i]; });
      return values;
    };
    if (args_.output_type == args_.arithmetic.type) {
      each([&](uint64_t at, uint32_t valid, bool aligned, const auto& added, const auto& weight) {
        StorePiece<Block, Unit>(args_.output + at, valid, aligned, normed(added, weight).Rounded());
      });
      return;
    }
    each([&](uint64_t at, uint32_t valid, bool aligned, const auto& added, const auto& weight) {
      const auto values = normed(added, weight);
      Words<(sizeof(added) / sizeof(Unit) + 3) / 4> packed{};
      const auto pack = [&](auto format) {
        values.ForEach(
            [&](int i) { packed.at[i / 4] |= format.Narrow(values.at[i]) << i % 4 * 8; });
      };
      args_.output_type == abi::DataType::kFloat8E4M3 ? pack(Float8E4M3()) : pack(Float8E5M2());
      StorePiece<Block, uint8_t>(args_.output + at / sizeof(Unit),
                                 Min<uint32_t>(valid, sizeof(added)) / sizeof(Unit), aligned,
                                 packed);
    });
  }

 private:
  const NormArguments& args_;
  float scale_;
};

}  // namespace symm::kernels
