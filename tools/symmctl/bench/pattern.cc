#include "tools/symmctl/bench/pattern.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "kernels/arithmetic/any_reduction.h"
#include "kernels/host/block.h"

namespace symm::ctl {
namespace {

using kernels::HostBlock;

constexpr size_t kPeriod = 8191;

uint64_t Encode(abi::DataType type, int value) {
  uint64_t bits = 0;
  kernels::internal::WithFormat<HostBlock>(type, [&]<typename Format>(Format) {
    bits = Format::Narrow(static_cast<Format::Wide>(value));
  });
  return bits;
}

}  // namespace

Pattern::Pattern(abi::DataType type)
    : element_bytes_(ElementBytes(type)), period_(kPeriod * element_bytes_) {}

Pattern Pattern::OfRank(abi::DataType type, uint64_t seed, int rank) {
  // 72 ranks of at most 3 stay within bfloat16's 256 whole numbers.
  const uint64_t values[] = {Encode(type, -3), Encode(type, -2), Encode(type, -1),
                             Encode(type, 1),  Encode(type, 2),  Encode(type, 3)};
  Pattern pattern(type);
  std::mt19937_64 random((seed * abi::kMaxRanks) + rank);
  for (size_t at = 0; at < pattern.period_.size(); at += pattern.element_bytes_) {
    std::memcpy(&pattern.period_[at], &values[random() % std::size(values)],
                pattern.element_bytes_);
  }
  return pattern;
}

Pattern Pattern::Reduced(const kernels::Arithmetic& how, uint64_t seed) {
  using Op = kernels::AnyReduction<HostBlock>;
  Pattern result(how.type);
  const Op op(how);
  std::vector<Op::Partial> sums((result.period_.size() + 15) / 16);
  const auto length = [&](size_t i) {
    return std::min<size_t>(16, result.period_.size() - (16 * i));
  };
  for (int rank = 0; rank < how.ranks; ++rank) {
    const Pattern input = OfRank(how.type, seed, rank);
    for (size_t i = 0; i < sums.size(); ++i) {
      kernels::Vector part[1] = {};
      std::memcpy(part, &input.period_[16 * i], length(i));
      op.Fold(sums[i], rank, 1, part);
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    const kernels::Vector sum = op.End(sums[i]);
    std::memcpy(&result.period_[16 * i], &sum, length(i));
  }
  return result;
}

void Pattern::Fill(std::span<std::byte> message) const {
  for (size_t at = 0; at < message.size(); at += period_.size()) {
    std::memcpy(&message[at], period_.data(), std::min(period_.size(), message.size() - at));
  }
}

uint64_t Pattern::CountWrong(std::span<const std::byte> message, uint64_t start) const {
  uint64_t wrong = 0;
  for (size_t phase = start % period_.size(); !message.empty(); phase = 0) {
    const size_t bytes = std::min(period_.size() - phase, message.size());
    const bool same = std::memcmp(message.data(), &period_[phase], bytes) == 0;
    for (size_t i = 0; !same && i < bytes; i += element_bytes_) {
      wrong += std::memcmp(&message[i], &period_[phase + i], element_bytes_) != 0 ? 1 : 0;
    }
    message = message.subspan(bytes);
  }
  return wrong;
}

}  // namespace symm::ctl
