#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <sstream>

namespace symm::test {
namespace {

// Long messages repeat after this many elements, a prime.
constexpr size_t kPeriod = 1021;

struct Format {
  int exponent_bits;
  int fraction_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint32_t sign() const { return 1U << (exponent_bits + fraction_bits); }
  uint32_t infinity() const { return ((1U << exponent_bits) - 1) << fraction_bits; }
};

Format FormatOf(DataType type) {
  if (type == DataType::kFloat32) return {8, 23};
  return type == DataType::kFloat16 ? Format{5, 10} : Format{8, 7};
}

std::vector<uint32_t> RandomElements(DataType type, uint64_t seed, int rank, size_t count) {
  const Format format = FormatOf(type);
  std::mt19937_64 random((seed * 1000) + rank);
  std::vector<uint32_t> elements(std::min(count, kPeriod));
  for (uint32_t& element : elements) {
    const uint64_t draw = random();
    const uint32_t special[] = {0, 1, format.infinity() - 1, format.infinity(), format.sign() - 1};
    const auto exponent = static_cast<uint32_t>(format.bias() - 4 + ((draw >> 32) % 8));
    const uint32_t fraction = static_cast<uint32_t>(draw) & ((1U << format.fraction_bits) - 1);
    const uint64_t kind = (draw >> 40) % 1000;
    element =
        kind < std::size(special) ? special[kind] : (exponent << format.fraction_bits) | fraction;
    if ((draw >> 63) != 0) element |= format.sign();
  }
  // On every rank: a sum of subnormals, and one of negative zeros.
  if (elements.size() > 4) {
    elements[3] = rank + 1;
    elements[4] = format.sign();
  }
  return elements;
}

Bytes Repeat(DataType type, const std::vector<uint32_t>& elements, size_t count) {
  const size_t size = SizeOf(type);
  Bytes bytes(count * size);
  for (size_t i = 0; i < elements.size(); ++i) std::memcpy(&bytes[i * size], &elements[i], size);
  for (size_t at = elements.size() * size; at < bytes.size(); at *= 2) {
    std::memcpy(&bytes[at], bytes.data(), std::min(at, bytes.size() - at));
  }
  return bytes;
}

}  // namespace

size_t SizeOf(DataType type) { return type == DataType::kFloat32 ? 4 : 2; }

double Decode(DataType type, uint32_t bits) {
  const Format format = FormatOf(type);
  const uint32_t magnitude = bits & (format.sign() - 1);
  if (magnitude > format.infinity()) return NAN;
  const int exponent = static_cast<int>(magnitude >> format.fraction_bits);
  const uint32_t one = 1U << format.fraction_bits;
  const uint32_t significand = (magnitude % one) + (exponent > 0 ? one : 0);
  const double value =
      magnitude == format.infinity()
          ? HUGE_VAL
          : std::ldexp(significand, std::max(exponent, 1) - format.bias() - format.fraction_bits);
  return (bits & format.sign()) != 0 ? -value : value;
}

uint32_t Encode(DataType type, double value) {
  const Format format = FormatOf(type);
  if (std::isnan(value)) return format.sign() - 1;
  const uint32_t sign = std::signbit(value) ? format.sign() : 0;
  if (std::isinf(value)) return sign | format.infinity();
  const int exponent = std::max(value == 0 ? -1000 : std::ilogb(value), 1 - format.bias());
  const auto significand = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  const uint64_t magnitude =
      (static_cast<uint64_t>(exponent + format.bias() - 1) << format.fraction_bits) + significand;
  return sign | static_cast<uint32_t>(std::min<uint64_t>(magnitude, format.infinity()));
}

Bytes InputOf(DataType type, uint64_t seed, int rank, size_t count) {
  return Repeat(type, RandomElements(type, seed, rank, count), count);
}

Bytes ExpectedSum(DataType type, uint64_t seed, int ranks, size_t count) {
  std::vector<float> sums(std::min(count, kPeriod));
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<uint32_t> elements = RandomElements(type, seed, rank, count);
    for (size_t i = 0; i < sums.size(); ++i) {
      const auto value = static_cast<float>(Decode(type, elements[i]));
      sums[i] = rank == 0 ? value : sums[i] + value;
    }
  }
  std::vector<uint32_t> elements(sums.size());
  std::ranges::transform(sums, elements.begin(), [&](float sum) { return Encode(type, sum); });
  return Repeat(type, elements, count);
}

std::string Difference(DataType type, std::span<const std::byte> actual,
                       std::span<const std::byte> expected) {
  if (actual.size() != expected.size()) return "the lengths differ";
  const size_t size = SizeOf(type);
  constexpr size_t kRun = 64;
  for (size_t at = 0; at < actual.size(); at += size) {
    const size_t run = std::min(kRun, actual.size() - at);
    if (std::memcmp(&actual[at], &expected[at], run) == 0) {
      at += run - size;
      continue;
    }
    uint32_t got = 0;
    uint32_t wanted = 0;
    std::memcpy(&got, &actual[at], size);
    std::memcpy(&wanted, &expected[at], size);
    if (got == wanted || (std::isnan(Decode(type, got)) && std::isnan(Decode(type, wanted))))
      continue;
    std::ostringstream text;
    text << "byte " << at << " has 0x" << std::hex << got << ", not 0x" << wanted;
    return text.str();
  }
  return "";
}

}  // namespace symm::test
