#include "tools/symmctl/bench/options.h"

#include <algorithm>

#include "platform/text.h"
#include "proto/abi/limits.h"

namespace symm::ctl {
namespace {

template <typename Enum>
std::map<std::string, Enum> WithOwnNames(std::map<std::string, Enum> names, Enum first, Enum last) {
  for (auto index = static_cast<uint8_t>(first); index <= static_cast<uint8_t>(last); ++index) {
    names.emplace(NameOf(Enum{index}), Enum{index});
  }
  return names;
}

}  // namespace

const std::map<std::string, abi::Operation>& OperationNames() {
  using enum abi::Operation;
  static const auto names = WithOwnNames({{"send_recv", kSend}}, kBarrier, kAllToAllV);
  return names;
}

const std::map<std::string, abi::DataType>& DataTypeNames() {
  using enum abi::DataType;
  static const auto names = WithOwnNames({{"float", kFloat32},
                                          {"half", kFloat16},
                                          {"double", kFloat64},
                                          {"f8e4m3", kFloat8E4M3},
                                          {"f8e5m2", kFloat8E5M2}},
                                         kFloat32, kUint64);
  return names;
}

const std::map<std::string, abi::Reduction>& ReductionNames() {
  using enum abi::Reduction;
  static const auto names =
      WithOwnNames({{"avg", kAverage}, {"mulsum", kScaledSum}, {"prod", kProduct}}, kSum, kXor);
  return names;
}

const std::map<std::string, abi::Algorithm>& AlgorithmNames() {
  static const auto names = WithOwnNames({}, abi::Algorithm::kAuto, abi::Algorithm::kCopyEngine);
  return names;
}

absl::StatusOr<std::vector<uint64_t>> BenchOptions::Sizes() const {
  SYMM_ASSIGN_OR_RETURN(const uint64_t first, ParseBytes(min_bytes));
  uint64_t last = std::max(first, kDefaultMaxBytes);
  if (!max_bytes.empty()) {
    SYMM_ASSIGN_OR_RETURN(last, ParseBytes(max_bytes));
  }
  if (first > last || last > abi::kMaxBytes) {
    return Invalid("sizes from %d (-b) to %d (-e) are out of range: use -b <= -e <= %d", first,
                   last, abi::kMaxBytes);
  }
  if (operation == "barrier") return std::vector<uint64_t>{0};
  const uint64_t element = ElementBytes(DataTypeNames().at(type));
  std::vector<uint64_t> sizes;
  for (uint64_t bytes = first; bytes <= last; bytes = std::max(bytes * step_factor, element)) {
    sizes.push_back(bytes / element * element);
  }
  return sizes;
}

}  // namespace symm::ctl
