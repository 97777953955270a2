// The primitives of kernels/block/block.h on one CPU thread. Orderings are those that the GPU
// gets, so that ThreadSanitizer checks the same protocol. The exceptions are the flags that say "I
// have finished reading", a packet's mark among them: C++ has no weaker order that would do.
// There are no multimem primitives, since no host group has a multicast address.
#pragma once

#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/arguments.h"
#include "kernels/block/block.h"
#include "kernels/host/float16.h"
#include "proto/abi/fingerprint.h"

namespace symm::kernels {

class HostBlock : public device::detail::Primitives {
 public:
  using Plain = HostBlock;
  static constexpr bool kOneThread = true;
  static constexpr bool kLean = false;
  static constexpr bool kOneChunk = false;
  static constexpr int kMostDepth = 8;
  static constexpr bool kHasClusters = false;
  static constexpr bool kNarrowsToFloat8 = false;

  HostBlock(uint32_t index, uint32_t count) : index_(index), count_(count) {}

  uint32_t index() const { return index_; }
  uint32_t count() const { return count_; }

  template <bool kFew = false, typename F>
  void ForEach(uint32_t n, F f) const {
    for (uint32_t i = 0; i < n; ++i) f(i);
  }
  template <typename F>
  void InFirstThread(F f) const {
    f();
  }
  template <typename F>
  void InLastThread(F f) const {
    f();
  }
  template <typename F>
  void InLastThreadAfterAll(F f) const {
    f();
  }
  template <typename F>
  void InOneLane(F f) const {
    f();
  }
  template <typename F>
  void ForEachInIdleWarp(uint32_t n, F f) const {
    ForEach(n, f);
  }
  template <uint32_t kRows, typename F>
  void ForEachRow(F f) const {
    ForEachRow(kRows, f);
  }
  template <typename F>
  void Together(F f) const {
    f(0U, 1U);
  }
  template <typename F>
  void ForEachRow(uint32_t rows, F f) const {
    for (uint32_t row = 0; row < rows; ++row) f(static_cast<int>(row), 0U, 1U);
  }
  template <typename F>
  void ForEachThread(uint32_t n, F f) const {
    for (uint32_t i = 0; i < n; ++i) f(i, static_cast<int>(i));
  }
  template <typename F>
  void InSpareWarp(F f) const {
    f();
  }
  template <bool kFew = false, typename F>
  void ForEachLane(uint32_t n, F f) const {
    ForEach(n, f);
  }
  template <typename T>
  T Sum(T value, T* /*partials*/) const {
    return value;
  }
  bool Any(bool value) const { return value; }

  template <typename T>
  static T Load(const void* from) {
    T value;
    std::memcpy(&value, __builtin_assume_aligned(from, alignof(T)), sizeof(T));
    return value;
  }
  static std::byte* LoadShared(std::byte* const* address) { return *address; }
  static uint64_t LoadEarlier(const uint64_t* word) { return LoadRelaxed(word); }
  static void Prefetch(const void* /*from*/, uint32_t /*bytes*/) {}
  static void StoreOnce(void* to, const Vector& value) { Store(to, value); }
  static Vector LoadOnce(const void* from) { return Load<Vector>(from); }
  template <typename T>
  static void Store(void* to, const T& value) {
    std::memcpy(__builtin_assume_aligned(to, alignof(T)), &value, sizeof(T));
  }

  static void CopyBytes(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

  // A CPU has no boundary between kernels that would order these.
  static void Notify(uint64_t* word, uint64_t value) { StoreRelease(word, value); }
  static uint64_t Observe(const uint64_t* word) { return LoadAcquire(word); }
  static void Add(uint64_t* word, uint64_t value) {
    __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
  }
  static uint64_t IncrementInFirstLane(uint64_t* word) {
    return __atomic_fetch_add(word, 1, __ATOMIC_RELAXED);
  }
  static uint64_t FromFirstLane(uint64_t value) { return value; }
  static uint32_t LoadByte(const uint8_t* byte) { return __atomic_load_n(byte, __ATOMIC_ACQUIRE); }
  static void StoreByte(uint8_t* byte, uint32_t value) {
    __atomic_store_n(byte, static_cast<uint8_t>(value), __ATOMIC_RELEASE);
  }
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
  static uint32_t Divide(uint32_t a, uint32_t b) { return a / b; }
  static bool AnyInWarp(bool value) { return value; }
  template <typename T>
  static T SumInWarp(T value) {
    return value;
  }
  template <typename T>
  static void SumToWarp(T* sums, uint32_t thread, T value) {
    sums[thread / 32] = thread % 32 == 0 ? value : sums[thread / 32] + value;
  }
  template <typename T>
  static T SumOfFew(const T* sums, uint32_t count) {
    return std::accumulate(sums, sums + count, T{});
  }
  template <int kLanes, typename F>
  static float MaxInLanes(int slot, F value_of) {
    float value = value_of(slot);
    for (int lane = 1; lane < kLanes; ++lane) value = std::fmax(value, value_of(slot ^ lane));
    return value;
  }
  static void AddShared(uint32_t* word, uint32_t value) { *word += value; }

  template <auto kFunction, typename... Arguments>
  static auto CallAside(const CallArguments& call, Arguments... arguments) {
    return kFunction(call, arguments...);
  }

  static void AwaitPredecessor() {}
  static void AdmitSuccessor() {}

 private:
  uint32_t index_;
  uint32_t count_;
};

}  // namespace symm::kernels
