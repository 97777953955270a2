// Seeded random collectives, the same on every rank, and the memory that each must leave behind.
#pragma once

#include <vector>

#include "tests/support/reference.h"

namespace symm::test {

// In the order of abi::Operation.
enum class Op : uint8_t {
  kAllReduce = 2,
  kReduce,
  kBroadcast,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kGather,
  kScatter,
  kAllGatherV,
  kReduceScatterV,
  kAllToAllV,
};

std::vector<Op> EveryOp();
// Those that can be named, as <symm/collectives.h> lists them.
std::vector<Algorithm> AlgorithmsOf(Op op, bool multimem = false);

// An entry for each rank, in elements.
struct Cut {
  std::vector<uint64_t> counts;
  std::vector<uint64_t> offsets;

  uint64_t Span() const;
};

struct Case {
  // Bytes on either side of a message that must keep their value.
  static constexpr size_t kGuard = 64;
  static constexpr std::byte kGuardValue{0x5a};

  enum class Only : uint8_t { kBoth, kInput, kOutput };

  uint64_t seed = 0;
  DataType type = DataType::kFloat32;
  size_t count = 0;  // Of the larger buffer, at most.
  Algorithm algorithm = Algorithm::kAuto;
  uint32_t blocks = 0;
  bool on_windows = true;
  bool in_place = false;
  size_t input_shift = 0;  // In elements, from a multiple of 16 bytes.
  size_t output_shift = 0;
  Op op = Op::kAllReduce;
  Reduction reduction = Reduction::kSum;
  double scale = 0;
  int any_root = 0;
  size_t rows = 1;
  Only windows = Only::kBoth;  // Which operands are passed as windows, if `on_windows`.
  int overlapping_rank = -1;   // It runs its blocks in turns.

  // With `multimem`, the windows have multicast addresses.
  static Case Random(uint64_t seed, size_t max_bytes, uint32_t max_blocks, bool multimem = false);
  // The same, but for what its operation and algorithm cannot take.
  Case Allowed() const;

  // Room for any case of up to `max_bytes`.
  static size_t Room(size_t max_bytes) { return (max_bytes + (3 * kGuard) + 7) / 8 * 8; }

  size_t bytes() const { return count * SizeOf(type); }
  bool reduces() const;
  bool uneven() const { return op >= Op::kAllGatherV; }
  bool input_in_window() const { return on_windows && windows != Only::kOutput; }
  bool output_in_window() const { return on_windows && windows != Only::kInput; }
  int Root(int ranks) const;
  // The count that the call is given.
  size_t PartCount(int ranks) const;
  Cut Sends(int rank, int ranks) const;
  Cut Receives(int rank, int ranks) const;

  // In bytes. In place, both are in the input's buffer.
  size_t InputOffset(int rank, int ranks) const;
  size_t OutputOffset(int rank, int ranks) const;
  Bytes Input(int rank, int ranks) const;

  // The start of each buffer: guard bytes, but for the message.
  Bytes InputImage(int rank, int ranks) const;
  Bytes BlankImage() const { return Bytes(Room(bytes()), kGuardValue); }
  // Empty if the buffers are as they should be afterwards. In place, `output` is ignored.
  std::string Check(int rank, int ranks, const Bytes& input, const Bytes& output) const;

  std::string Describe() const;

 private:
  uint64_t PairCount(int from, int to, int ranks) const;
  Cut CutOf(int rank, int ranks, bool sending) const;
  size_t Offset(size_t shift, bool in_window, int rank) const;
};

}  // namespace symm::test
