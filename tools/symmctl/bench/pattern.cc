#include "tools/symmctl/bench/pattern.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

#include "kernels/host/float16.h"
#include "tools/symmctl/bench/options.h"

namespace symm::ctl {
namespace {

constexpr size_t kPeriod = 8191;

uint32_t Encode(DataType type, float value) {
  if (type == DataType::kFloat32) return std::bit_cast<uint32_t>(value);
  return type == DataType::kFloat16 ? kernels::FloatToFloat16(value)
                                    : kernels::FloatToBfloat16(value);
}

}  // namespace

Pattern::Pattern(DataType type, uint64_t seed, int first_rank, int end_rank)
    : element_bytes_(ElementBytes(type)), period_(kPeriod * element_bytes_) {
  // 72 ranks of at most 3 stay within bfloat16's 256 whole numbers.
  std::vector<int> sums(kPeriod);
  for (int rank = first_rank; rank < end_rank; ++rank) {
    std::mt19937_64 random((seed * SYMM_MAX_RANKS) + rank);
    for (int& sum : sums) sum += static_cast<int>(random() % 7) - 3;
  }
  for (size_t i = 0; i < kPeriod; ++i) {
    const uint32_t bits = Encode(type, static_cast<float>(sums[i]));
    std::memcpy(&period_[i * element_bytes_], &bits, element_bytes_);
  }
}

void Pattern::Fill(std::span<std::byte> message) const {
  for (size_t at = 0; at < message.size(); at += period_.size()) {
    std::memcpy(&message[at], period_.data(), std::min(period_.size(), message.size() - at));
  }
}

uint64_t Pattern::CountWrong(std::span<const std::byte> message) const {
  uint64_t wrong = 0;
  for (size_t at = 0; at < message.size(); at += period_.size()) {
    const size_t bytes = std::min(period_.size(), message.size() - at);
    if (std::memcmp(&message[at], period_.data(), bytes) == 0) continue;
    for (size_t i = 0; i < bytes; i += element_bytes_) {
      wrong += std::memcmp(&message[at + i], &period_[i], element_bytes_) != 0 ? 1 : 0;
    }
  }
  return wrong;
}

}  // namespace symm::ctl
