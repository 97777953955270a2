// The primitives of kernels/collectives/block.h on one CPU thread. Orderings are exactly those that
// the GPU gets, so that ThreadSanitizer checks the same protocol.
#pragma once

#include <cmath>
#include <cstring>

#include "kernels/collectives/block.h"
#include "kernels/host/float16.h"
#include "kernels/host/multicast.h"
#include "proto/abi/fingerprint.h"

namespace symm::kernels {

class HostBlock : public device::detail::Primitives {
 public:
  static constexpr bool kOneThread = true;
  static constexpr uint32_t kWidth = kNormThreads;
  static constexpr bool kHasClusters = false;
  static constexpr int kRoominess = 1;
  static constexpr bool kNarrowsToFloat8 = false;

  HostBlock(uint32_t index, uint32_t count) : index_(index), count_(count) {}

  uint32_t index() const { return index_; }
  uint32_t count() const { return count_; }

  template <typename F>
  void ForEach(uint32_t n, F f) const {
    for (uint32_t i = 0; i < n; ++i) f(i);
  }
  template <typename F>
  void ForEachSpare(uint32_t n, F f) const {
    ForEach(n, f);
  }
  template <int kBatch, typename F>
  void ForEachBatch(uint64_t n, F f) const {
    for (uint64_t i = 0; i < n; i += kBatch) f(i, 1U);
  }
  template <typename F>
  void ForEachRow(uint32_t rows, F f) const {
    for (uint32_t row = 0; row < rows; ++row) f(static_cast<int>(row), 0U, 1U);
  }
  template <int kEach, typename F>
  void ForEachHeld(uint32_t n, F f) const {
    for (uint32_t i = 0; i < n; ++i) f(i, static_cast<int>(i));
  }
  template <typename F>
  void ForEachThread(uint32_t n, F f) const {
    ForEachHeld<1>(n, f);
  }
  template <typename F>
  void ForEachLane(uint32_t n, F f) const {
    ForEach(n, f);
  }
  template <bool kFull>
  float Sum(float value, float* /*partials*/) const {
    return value;
  }
  bool Any(bool value) const { return value; }

  template <typename T>
  static T Load(const void* from) {
    T value;
    std::memcpy(&value, __builtin_assume_aligned(from, alignof(T)), sizeof(T));
    return value;
  }
  static void Prefetch(const void* /*from*/, uint32_t /*bytes*/) {}
  static void StoreOnce(void* to, const Vector& value) { Store(to, value); }
  static Vector LoadOnce(const void* from) { return Load<Vector>(from); }
  template <typename T>
  static void Store(void* to, const T& value) {
    std::memcpy(__builtin_assume_aligned(to, alignof(T)), &value, sizeof(T));
  }

  static void CopyBytes(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

  // ThreadSanitizer does not follow fences.
  static void BeginRelease() {}
  static void StoreReleased(uint64_t* word, uint64_t value) { StoreRelease(word, value); }
  static bool StoreReleaseUnless(uint64_t* word, uint64_t value, const uint64_t* veto) {
    if (LoadRelaxed(veto) != 0) return false;
    StoreRelease(word, value);
    return true;
  }
  static Line LoadLine(const Line* line) {
    return {LoadRelaxed(&line->first), LoadRelaxed(&line->second)};
  }
  static void StoreLine(Line* line, Line value) {
    StoreRelaxed(&line->first, value.first);
    StoreRelaxed(&line->second, value.second);
  }

  static Vector MultimemSum(abi::DataType type, const void* multicast) {
    return EmulatedSum(type, multicast);
  }
  static void MultimemStore(void* multicast, const Vector& value) {
    for (std::byte* bound : BoundTo(multicast)) Store(bound, value);
  }
  static void MultimemSignal(uint64_t* multicast, uint64_t value) {
    for (std::byte* bound : BoundTo(multicast))
      StoreRelease(reinterpret_cast<uint64_t*>(bound), value);
  }

  template <abi::DataType kType>
  static FloatPair Widen(uint32_t word) {
    constexpr auto kWiden = kType == abi::DataType::kBfloat16 ? Bfloat16ToFloat : Float16ToFloat;
    return {kWiden(static_cast<uint16_t>(word)), kWiden(static_cast<uint16_t>(word >> 16))};
  }
  template <abi::DataType kType>
  static uint32_t Narrow(FloatPair pair) {
    constexpr auto kNarrow = kType == abi::DataType::kBfloat16 ? FloatToBfloat16 : FloatToFloat16;
    return uint32_t{kNarrow(pair.low)} | (uint32_t{kNarrow(pair.high)} << 16);
  }

  static float AddSquare(float sum, float value) { return sum + value * value; }
  template <typename T>
  static T Settled(T value) {
    return value;
  }
  static float InverseRoot(float value) { return 1 / std::sqrt(value); }
  static float SumInWarp(float value) { return value; }
  static void AddShared(uint32_t* word, uint32_t value) { *word += value; }

  static void AwaitPredecessor() {}
  static void AdmitSuccessor() {}

 private:
  uint32_t index_;
  uint32_t count_;
};

}  // namespace symm::kernels
