#include <bit>
#include <cmath>
#include <random>

#include "kernels/arithmetic/float8.h"
#include "kernels/arithmetic/quotient.h"
#include "kernels/host/float16.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace symm::test {
namespace {

TEST(Quotient, HasTheBitsOfADivisionForEveryGroupSize) {
  std::mt19937 random(1);
  std::vector<uint32_t> magnitudes = {0x7f7f'ffff, 0x7f80'0000, 0x7fc0'0000};
  for (uint32_t subnormal = 0; subnormal < 2000; ++subnormal) magnitudes.push_back(subnormal);
  for (uint32_t i = 0; i < 255 * 40; ++i)
    magnitudes.push_back(i % 255 << 23 | static_cast<uint32_t>(random() >> 9));
  for (int size = 1; size <= abi::kMaxRanks; ++size) {
    const auto ranks = static_cast<float>(size);
    for (const uint32_t magnitude : magnitudes) {
      for (const uint32_t sign : {0U, 1U << 31}) {
        const auto value = std::bit_cast<float>(sign | magnitude);
        const float found = kernels::QuotientByInverse(value, ranks, 1 / ranks);
        if (std::isnan(value) && std::isnan(found)) continue;
        ASSERT_EQ(std::bit_cast<uint32_t>(found), std::bit_cast<uint32_t>(value / ranks))
            << std::hexfloat << value << " over " << size;
      }
    }
  }
}

TEST(NarrowFloats, ConversionsMatchTheDefinitionAroundEveryValue) {
  const auto check = [](DataType type, auto widen, auto narrow) {
    for (uint32_t bits = 0; bits < 1U << 8 * SizeOf(type); ++bits) {
      const float value = widen(static_cast<uint16_t>(bits));
      const double defined = Decode(type, bits);
      ASSERT_TRUE(value == defined || (std::isnan(value) && std::isnan(defined))) << bits;
      // Halfway to the next value, where ties go to even. After the largest comes overflow.
      const double next = Decode(type, bits + 1);
      const double step = !std::isfinite(next) ? defined - Decode(type, bits - 1) : next - defined;
      const auto tie = static_cast<float>(defined + (step / 2));
      for (const float probe :
           {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie), value * 1000}) {
        ASSERT_EQ(narrow(probe), Encode(type, probe)) << probe;
      }
    }
  };
  check(DataType::kFloat16, kernels::Float16ToFloat, kernels::FloatToFloat16);
  check(DataType::kBfloat16, kernels::Bfloat16ToFloat, kernels::FloatToBfloat16);
  check(DataType::kFloat8E4M3, kernels::Float8E4M3::Widen, kernels::Float8E4M3::Narrow);
  check(DataType::kFloat8E5M2, kernels::Float8E5M2::Widen, kernels::Float8E5M2::Narrow);
}

TEST(Reference, KnowsSomeValuesByHeart) {
  EXPECT_EQ(Encode(DataType::kFloat16, 65504), 0x7bffU);
  EXPECT_EQ(Encode(DataType::kFloat16, 65520), 0x7c00U);
  EXPECT_EQ(Encode(DataType::kBfloat16, -1.5), 0xbfc0U);
  EXPECT_EQ(Encode(DataType::kFloat32, 0.1F), std::bit_cast<uint32_t>(0.1F));
  EXPECT_EQ(Decode(DataType::kFloat8E4M3, 0x7e), 448);
  EXPECT_EQ(Decode(DataType::kFloat8E4M3, 1), 0x1p-9);
  EXPECT_EQ(Decode(DataType::kFloat8E5M2, 0x7b), 57344);
  EXPECT_EQ(Encode(DataType::kFloat8E5M2, -1e9), 0xfbU);
  EXPECT_EQ(Decode(DataType::kFloat16, 1), 0x1p-24);
  EXPECT_NE(Difference(DataType::kFloat16, InputOf(DataType::kFloat16, 1, 0, 99),
                       InputOf(DataType::kFloat16, 2, 0, 99)),
            "");
}

}  // namespace
}  // namespace symm::test
