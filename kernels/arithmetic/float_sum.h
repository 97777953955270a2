// How elements combine. Callers fold in rank order; narrow floats are combined in fp32 and rounded
// once. So every unicast algorithm, rank and back end gives the same bits.
//
// An *operator* works on a vector from each rank, in batches:
//
//   Fold(partial, first, count, parts)   takes those of ranks first, first + 1, ...
//   End(partial)                         gives the result
//   Combine(count, parts)                both, where one batch has every rank
//
// These are the common ones. any_reduction.h has all the others.
#pragma once

#include "kernels/arguments.h"
#include "kernels/arithmetic/floats.h"
#include "kernels/arithmetic/quotient.h"

namespace symm::kernels {

// Starts at -0, which changes nothing that is added to it.
struct PartialSum {
  float at[8] = {-0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F};

  template <typename Values, int kMost>
  SYMM_INLINE void Add(int count, const Vector (&parts)[kMost]) {
    Unrolled<kMost>(count, [&](int part) {
      const Values values = Values::Of(parts[part]);
      Values::ForEach([&](int i) { at[i] += values.at[i]; });
    });
  }

  template <typename Values>
  SYMM_INLINE Vector Rounded() const {
    Values values{};
    Values::ForEach([&](int i) { values.at[i] = at[i]; });
    return values.Rounded();
  }
};

// The plain sum of one type.
template <typename Block, abi::DataType kType>
class TypedSum {
 public:
  static constexpr bool kGeneral = false;
  using Partial = PartialSum;
  using Values = Floats<Block, kType>;

  SYMM_INLINE explicit TypedSum(const Arithmetic& /*known*/) {}

  static bool Takes(const Arithmetic& how) {
    return how.type == kType && how.reduction == abi::Reduction::kSum;
  }

  template <int kMost>
  SYMM_INLINE static void Fold(Partial& partial, int /*first*/, int count,
                               const Vector (&parts)[kMost]) {
    partial.Add<Values>(count, parts);
  }
  SYMM_INLINE static Vector End(const Partial& partial) { return partial.Rounded<Values>(); }
  template <int kMost>
  SYMM_INLINE static Vector Combine(int count, const Vector (&parts)[kMost]) {
    return Values::Sum(count, parts);
  }
};

template <typename Block>
struct Bfloat16Sum : TypedSum<Block, abi::DataType::kBfloat16> {
  using TypedSum<Block, abi::DataType::kBfloat16>::TypedSum;
};

// Sums, averages, and scaled and weighted sums, of the three common float types. All threads take
// the same branches, so choosing at run time costs a few instructions for each vector.
template <typename Block>
class FloatSum {
 public:
  static constexpr bool kGeneral = false;
  using Partial = PartialSum;

  SYMM_INLINE explicit FloatSum(const Arithmetic& how) : how_(how) {}

  static bool Takes(const Arithmetic& how) {
    using enum abi::Reduction;
    return how.type <= abi::DataType::kBfloat16 && how.reduction != kNone &&
           (how.reduction <= kScaledSum || how.reduction == kWeightedSum);
  }

  template <int kMost>
  SYMM_INLINE void Fold(Partial& partial, int first, int count,
                        const Vector (&parts)[kMost]) const {
    if (kMost > 1 && how_.reduction <= abi::Reduction::kAverage) {
      return WithType([&]<typename Values>(Values) { partial.Add<Values>(count, parts); });
    }
    // The loop stays rolled, to keep the kernels small: the parts move down through the registers.
    Vector rest[kMost] = {};
    Unrolled<kMost>(kMost, [&](int i) { rest[i] = parts[i]; });
    UpTo<kMost == 1 ? 1 : 0>(count, [&](int part) {
      float factor =
          how_.reduction == abi::Reduction::kScaledSum ? static_cast<float>(how_.scale) : 1;
      Vector weight{};
      if (how_.reduction == abi::Reduction::kWeightedSum)
        weight.at[0] = Block::template Load<uint32_t>(how_.weights + first + part);
      float terms[8] = {};
      WithType([&]<typename Values>(Values) {
        if (how_.reduction == abi::Reduction::kWeightedSum) factor = Values::Of(weight).at[0];
        const Values values = Values::Of(rest[0]);
        Values::ForEach([&](int i) { terms[i] = values.at[i]; });
      });
      Unrolled<8>(8, [&](int i) { partial.at[i] += terms[i] * factor; });
      Unrolled<kMost - 1>(kMost - 1, [&](int i) { rest[i] = rest[i + 1]; });
    });
  }

  SYMM_INLINE Vector End(Partial partial) const {
    if (how_.reduction == abi::Reduction::kAverage) Divide(partial);
    Vector result{};
    WithType([&]<typename Values>(Values) { result = partial.Rounded<Values>(); });
    return result;
  }

  template <int kMost>
  SYMM_INLINE Vector Combine(int count, const Vector (&parts)[kMost]) const {
    if constexpr (kMost == 2) {
      if (plain() && how_.type == abi::DataType::kBfloat16)
        return Floats<Block, abi::DataType::kBfloat16>::Sum(count, parts);
    }
    Partial partial;
    Fold(partial, 0, count, parts);
    return End(partial);
  }

  SYMM_INLINE bool plain() const { return how_.reduction == abi::Reduction::kSum; }

  // Calls f with the Floats of the type.
  template <typename F>
  SYMM_INLINE void WithType(F f) const {
    using enum abi::DataType;
    if (how_.type == kBfloat16) {
      f(Floats<Block, kBfloat16>());
    } else if (how_.type == kFloat32) {
      f(Floats<Block, kFloat32>());
    } else {
      f(Floats<Block, kFloat16>());
    }
  }

 private:
  SYMM_INLINE void Divide(Partial& partial) const {
    if ((how_.ranks & (how_.ranks - 1)) == 0)
      return Unrolled<8>(8, [&](int i) { partial.at[i] *= how_.inverse; });
    const auto ranks = static_cast<float>(how_.ranks);
    Unrolled<8>(how_.type == abi::DataType::kFloat32 ? 4 : 8, [&](int i) {
      float& value = partial.at[i];
      value = Block::kOneThread ? value / ranks : QuotientByInverse(value, ranks, how_.inverse);
    });
  }

  const Arithmetic& how_;
};

}  // namespace symm::kernels
