// A collective call as one rank makes it, and what follows from it whatever the algorithm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/arguments.h"
#include "kernels/exports.h"

namespace symm::kernels {

// One side of a call: ordinary memory, or a place in a window.
struct Operand {
  std::byte* address = nullptr;          // On this rank.
  std::span<const uint64_t> peers = {};  // The window's table; empty for ordinary memory.
  abi::Call::Place place = {};
  uint64_t multicast = 0;        // The window's multicast address, if it has one.
  uint64_t peers_on_device = 0;  // Where the device has that table.

  bool in_window() const { return !peers.empty(); }
  std::byte* On(int rank) const { return reinterpret_cast<std::byte*>(peers[rank] + place.offset); }
  std::byte* OnAll() const { return reinterpret_cast<std::byte*>(multicast + place.offset); }
};

// Which operands the peers reach directly. Every rank must pass the same place for those.
enum class Sharing : uint8_t { kNone, kInput, kOutput, kBoth };

struct Request {
  abi::Operation operation = abi::Operation::kAllReduce;
  Operand input = {};
  Operand output = {};
  uint64_t count = 0;  // Of one part.
  abi::DataType type = abi::DataType::kFloat32;
  abi::Reduction reduction = abi::Reduction::kNone;
  double scale = 0;
  int root = 0;
  uint64_t rows = 1;
  uint64_t row_length = 0;  // Only compared, if the ranks must agree on one.
  abi::Algorithm algorithm = abi::Algorithm::kAuto;
  uint32_t blocks = 0;  // At most; 0 leaves it to the table.
  // By rank, for an uneven operation.
  std::span<const Part> sends = {};
  std::span<const Part> receives = {};
  Exporter* exporter = nullptr;  // Null if this rank shares no ordinary memory.
  bool overlaps = false;         // With the caller's computation. Ranks need not agree on it.

  uint64_t bytes() const { return count * abi::ElementBytes(type); }
  Sharing sharing() const;
  Routes routes() const;
};

// Whether the input has a part for each rank, and whether the output has one from each.
constexpr bool DividesInput(abi::Operation operation) {
  using enum abi::Operation;
  return operation == kReduceScatter || operation == kAllToAll || operation == kScatter;
}
constexpr bool DividesOutput(abi::Operation operation) {
  using enum abi::Operation;
  return operation == kAllGather || operation == kAllToAll || operation == kGather;
}
constexpr bool Reduces(abi::Operation operation) {
  using enum abi::Operation;
  return operation == kAllReduce || operation == kReduce || operation == kReduceScatter ||
         operation == kReduceScatterV;
}
constexpr bool OnlyRootSends(abi::Operation operation) {
  return operation == abi::Operation::kBroadcast || operation == abi::Operation::kScatter;
}
constexpr bool OnlyRootReceives(abi::Operation operation) {
  return operation == abi::Operation::kReduce || operation == abi::Operation::kGather;
}

inline Sharing Request::sharing() const {
  if (DividesOutput(operation) && output.in_window()) return Sharing::kOutput;
  if (!input.in_window()) return Sharing::kNone;
  if (DividesInput(operation) || DividesOutput(operation) || abi::IsUneven(operation)) {
    return Sharing::kInput;
  }
  if (output.in_window()) return Sharing::kBoth;
  const bool only_reads_peers =
      operation == abi::Operation::kAllReduce && algorithm == abi::Algorithm::kOneShot;
  return only_reads_peers ? Sharing::kInput : Sharing::kNone;
}

inline Routes Request::routes() const {
  return {.sender = OnlyRootSends(operation) ? root : kEveryRank,
          .receiver = OnlyRootReceives(operation) ? root : kEveryRank,
          .send_stride = DividesInput(operation) ? bytes() / rows : 0,
          .receive_stride = DividesOutput(operation) ? bytes() : 0,
          .row_bytes = rows > 1 ? bytes() / rows : 0};
}

// One send or receive of a batch.
struct TransferRequest {
  bool sends;
  int peer;
  std::byte* address;
  uint64_t count;
  abi::DataType type;
};

}  // namespace symm::kernels
