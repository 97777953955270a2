#include "tools/symmctl/bench/options.h"

#include <algorithm>

#include "platform/text.h"
#include "proto/abi/limits.h"

namespace symm::ctl {

absl::StatusOr<std::vector<uint64_t>> BenchOptions::Sizes() const {
  SYMM_ASSIGN_OR_RETURN(const uint64_t first, ParseBytes(min_bytes));
  uint64_t last = std::max<uint64_t>(first, 64 << 20);
  if (!max_bytes.empty()) {
    SYMM_ASSIGN_OR_RETURN(last, ParseBytes(max_bytes));
  }
  if (first > last || last > abi::kMaxBytes) {
    return Invalid("sizes from %d (-b) to %d (-e) are out of range: use -b <= -e <= %d", first,
                   last, abi::kMaxBytes);
  }
  if (is_barrier()) return std::vector<uint64_t>{0};
  const uint64_t element = ElementBytes(DataTypeNames().at(type));
  std::vector<uint64_t> sizes;
  for (uint64_t bytes = first; bytes <= last; bytes = std::max(bytes * step_factor, element)) {
    sizes.push_back(bytes / element * element);
  }
  return sizes;
}

}  // namespace symm::ctl
