// Limits that the daemon, the library and the kernels share.
#ifndef SYMM_ABI_LIMITS_H_
#define SYMM_ABI_LIMITS_H_

#include <cstdint>

#ifdef __CUDACC__
#define SYMM_HOST_DEVICE __host__ __device__
#else
#define SYMM_HOST_DEVICE
#endif

namespace symm::abi {

inline constexpr int kMaxRanks = 72;
// Of a buffer or a message: what a call's fingerprint can hold as an offset.
inline constexpr uint64_t kMaxBytes = (uint64_t{1} << 44) - 1;

// One bit a rank.
struct RankSet {
  static constexpr int kWords = 2;
  uint64_t words[kWords];

  SYMM_HOST_DEVICE constexpr bool Contains(int rank) const {
    return (((rank < 64 ? words[0] : words[1]) >> (rank % 64)) & 1) != 0;
  }
  SYMM_HOST_DEVICE constexpr void Insert(int rank) {
    const uint64_t bit = uint64_t{1} << (rank % 64);
    words[0] |= rank < 64 ? bit : 0;
    words[1] |= rank < 64 ? 0 : bit;
  }
  // -1 if it is empty.
  SYMM_HOST_DEVICE constexpr int First() const {
    if ((words[0] | words[1]) == 0) return -1;
    int rank = 0;
    while (!Contains(rank)) ++rank;
    return rank;
  }
};

}  // namespace symm::abi

#endif  // SYMM_ABI_LIMITS_H_
