// Collectives inside a kernel. One scope on each rank makes the same call on the same channel, and
// must be running at the same time as the others. Scopes that work at once, such as a grid's
// blocks, each take a channel of their own, below kBarrierChannels.
//
// The counters are the group's, not the window's, and last from one kernel to the next. Each call
// returns false once the group has failed. Unlike calls on a stream, these carry no fingerprint.
#ifndef SYMM_DEVICE_COLLECTIVES_CUH_
#define SYMM_DEVICE_COLLECTIVES_CUH_

#include <symm/device/access.cuh>
#include <symm/device/wait.cuh>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): CUDA's types.
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace symm::device {

inline constexpr uint32_t kBarrierChannels = abi::Board::kChannels;

// Meets the peers' scopes. Each one's earlier stores and puts are visible to all afterwards.
template <typename Scope>
[[nodiscard]] SYMM_DEVICE bool Sync(Scope /*scope*/, const Group& group, uint32_t channel = 0) {
  using detail::Primitives;
  if (channel >= kBarrierChannels)
    return Scope::All(Scope::index() != 0 || detail::FailForMisuse(group));
  abi::Board* board = detail::BoardOf(group, group.rank);
  const uint64_t turn = Primitives::LoadRelaxed(&board->barriers[channel]) + 1;
  bool passed = Scope::All(!detail::HasFailed(group));
  if (!passed) {
    if (Scope::index() == 0) detail::Fail(group, {});
    return false;
  }
  if (Scope::index() == 0) Primitives::StoreRelaxed(&board->barriers[channel], turn);
  for (int rank = Scope::index(); rank < group.size; rank += Scope::count()) {
    Primitives::StoreRelease(&detail::BoardOf(group, rank)->arrivals[channel][group.rank], turn);
  }
  for (int rank = Scope::index(); passed && rank < group.size; rank += Scope::count()) {
    // A peer may already be in the next barrier, but no further.
    passed = detail::Await(
        group, detail::AwaitingRank(abi::Activity::kBarrier, channel, rank),
        [&] { return Primitives::LoadAcquire(&board->arrivals[channel][rank]) - turn <= 1; });
  }
  return Scope::All(passed);
}

// As Sync, and it also orders multimem accesses against ordinary ones.
template <typename Scope>
[[nodiscard]] SYMM_DEVICE bool Barrier(Scope scope, const Group& group, uint32_t channel = 0) {
  detail::Primitives::AliasFence();
  const bool passed = Sync(scope, group, channel);
  detail::Primitives::AliasFence();
  return passed;
}

// Part r of `from`, which is in the window, goes to rank r. Part r of `to` comes from rank r. Each
// part has `count` elements, and the two do not overlap.
template <typename Scope, typename T>
[[nodiscard]] SYMM_DEVICE bool AllToAll(Scope scope, const Window& window, T* to, const T* from,
                                        size_t count, uint32_t channel = 0) {
  if (!Sync(scope, window.group, channel)) return false;
  for (int step = 0; step < Size(window); ++step) {
    const int rank = (Rank(window) + step) % Size(window);
    detail::Copy<Scope>(to + rank * count, Peer(window, from, rank) + Rank(window) * count,
                        count * sizeof(T));
  }
  return Sync(scope, window.group, channel);
}

// Every rank's `to` gets the root's `from`, which is in the window. They may be the same.
template <typename Scope, typename T>
[[nodiscard]] SYMM_DEVICE bool Broadcast(Scope scope, const Window& window, T* to, const T* from,
                                         size_t count, int root, uint32_t channel = 0) {
  if (!Sync(scope, window.group, channel)) return false;
  if (const T* source = Peer(window, from, root); source != to) {
    detail::Copy<Scope>(to, source, count * sizeof(T));
  }
  return Sync(scope, window.group, channel);
}

// For Reduce. Any other function of two values will do too.
#define SYMM_COMBINER(Name, expression)        \
  struct Name {                                \
    template <typename T>                      \
    SYMM_DEVICE T operator()(T a, T b) const { \
      return static_cast<T>(expression);       \
    }                                          \
  }
SYMM_COMBINER(Sum, a + b);
SYMM_COMBINER(Product, (a) * (b));
// NOLINTBEGIN(misc-redundant-expression): a NaN wins.
SYMM_COMBINER(Min, a < b || a != a ? a : b);
SYMM_COMBINER(Max, a > b || a != a ? a : b);
// NOLINTEND(misc-redundant-expression)
SYMM_COMBINER(And, (a) & (b));
SYMM_COMBINER(Or, a | b);
SYMM_COMBINER(Xor, a ^ b);
#undef SYMM_COMBINER

namespace detail {

// By name for CUDA's 16-bit floats, since PyTorch's build flags remove their conversions.
template <typename T>
SYMM_DEVICE auto Widen(T value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half2float(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __bfloat162float(value);
  } else if constexpr (sizeof(T) < 4 && std::is_class_v<T> && std::is_constructible_v<float, T>) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

// A float through which a function beside T is found, though it be declared after this header.
template <typename T>
struct Tagged {
  float value;

  SYMM_DEVICE operator float() const { return value; }  // NOLINT(google-explicit-constructor)
};

template <typename T, typename Wide>
SYMM_DEVICE T Narrow(Wide value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(Tagged<T>{value});
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(Tagged<T>{value});
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace detail

// Every rank's `to` gets every rank's `from`, combined in rank order. They may be the same. Floats
// of under 32 bits, such as __half, are combined in fp32 and rounded once.
template <typename Scope, typename T, typename Combine>
[[nodiscard]] SYMM_DEVICE bool Reduce(Scope scope, const Window& to_window, T* to,
                                      const Window& from_window, const T* from, size_t count,
                                      Combine combine, uint32_t channel = 0) {
  const Group& group = from_window.group;
  if (!Sync(scope, group, channel)) return false;
  // Only this rank touches its slice, on any rank.
  const size_t slice = (count + group.size - 1) / group.size;
  const size_t end = slice * (group.rank + 1) < count ? slice * (group.rank + 1) : count;
  for (size_t i = slice * group.rank + Scope::index(); i < end; i += Scope::count()) {
    auto result = detail::Widen(Peer(from_window, from, 0)[i]);
    for (int rank = 1; rank < group.size; ++rank) {
      result = combine(result, detail::Widen(Peer(from_window, from, rank)[i]));
    }
    for (int rank = 0; rank < group.size; ++rank) {
      Peer(to_window, to, rank)[i] = detail::Narrow<T>(result);
    }
  }
  return Sync(scope, group, channel);
}

}  // namespace symm::device

#endif  // SYMM_DEVICE_COLLECTIVES_CUH_
