// What every rank must agree on in one collective call, packed to travel in its header.
#pragma once

#include <cstdint>

#include "proto/abi/limits.h"

namespace symm::abi {

enum class Operation : uint8_t { kBarrier = 1, kAllReduce = 2 };
// These three have the values of their constants in <symm/symm.h>.
enum class DataType : uint8_t { kNone = 0, kFloat32 = 1, kFloat16 = 2, kBfloat16 = 3 };
enum class Reduction : uint8_t { kNone = 0, kSum = 1 };
enum class Algorithm : uint8_t {
  kAuto = 0,
  kPush = 1,
  kOneShot = 2,
  kTwoShot = 3,
  kPushTwoShot = 4,
};

struct Call {
  // A place in a window. Window 0 is ordinary memory, whose address is no peer's business.
  struct Place {
    uint32_t window = 0;  // Its number in the group; the low 24 bits travel.
    uint64_t offset = 0;

    bool operator==(const Place&) const = default;
  };

  Operation operation = Operation::kBarrier;
  DataType type = DataType::kNone;
  Reduction reduction = Reduction::kNone;
  Algorithm algorithm = Algorithm::kAuto;
  uint64_t count = 0;
  uint32_t root = 0;
  uint32_t blocks = 1;
  bool in_place = false;  // On windows only, where it changes the protocol.
  Place input = {};
  Place output = {};

  bool operator==(const Call&) const = default;
};

// The fields themselves rather than a hash, so that an error can show both sides. Each word keeps
// its top byte clear for the header's flag.
struct Fingerprint {
  static constexpr int kWords = 4;
  static constexpr int kBitsPerWord = 56;
  uint64_t words[kWords];
};

namespace internal {

// Calls visit(field, word, shift, bits) for each field.
template <typename CallRef, typename Visit>
constexpr void ForEachField(CallRef& call, Visit visit) {
  visit(call.count, 0, 0, 48);
  visit(call.root, 0, 48, 7);
  visit(call.in_place, 0, 55, 1);
  visit(call.input.offset, 1, 0, 44);
  visit(call.blocks, 1, 44, 12);
  visit(call.output.offset, 2, 0, 44);
  visit(call.operation, 2, 44, 6);
  visit(call.type, 2, 50, 6);
  visit(call.input.window, 3, 0, 24);
  visit(call.output.window, 3, 24, 24);
  visit(call.algorithm, 3, 48, 4);
  visit(call.reduction, 3, 52, 4);
}

}  // namespace internal

constexpr Fingerprint Pack(const Call& call) {
  Fingerprint packed{};
  internal::ForEachField(call, [&](auto field, int word, int shift, int bits) {
    packed.words[word] |= (static_cast<uint64_t>(field) & ((uint64_t{1} << bits) - 1)) << shift;
  });
  return packed;
}

constexpr Call Unpack(const Fingerprint& packed) {
  Call call;
  internal::ForEachField(call, [&]<typename Field>(Field& field, int word, int shift, int bits) {
    field = static_cast<Field>((packed.words[word] >> shift) & ((uint64_t{1} << bits) - 1));
  });
  return call;
}

}  // namespace symm::abi
