// What a kernel is launched with. Nothing here changes from one run of a call to the next, so a
// captured launch can be replayed.
#pragma once

#include <symm/device/handles.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/layout.h"
#include "proto/abi/fingerprint.h"
#include "proto/abi/history.h"
#include "proto/abi/status_page.h"

namespace symm::kernels {

struct Control;

struct PeerTable {
  std::byte* at[abi::kMaxRanks];
};

// How elements combine, for kernels that learn it only at run time.
struct Arithmetic {
  abi::DataType type;
  abi::Reduction reduction;
  int ranks;
  double scale;
  const uint64_t* weights = nullptr;  // Each rank's, as an element in the low bits.
  float inverse = 0;                  // One over `ranks`.
};

inline constexpr int kEveryRank = -1;

// Who sends what to whom, when every part has the same length. The part for rank r starts at
// r * send_stride in the input, and that from rank r at r * receive_stride in the output.
struct Routes {
  int sender;  // The root, or kEveryRank.
  int receiver;
  uint64_t send_stride;
  uint64_t receive_stride;
  // Non-zero if a part of the input is not contiguous, but runs of this length, size runs apart.
  uint64_t row_bytes;
};

// For a launch that has only some of a call's blocks. Otherwise zeros.
struct Turn {
  uint32_t first_block;
  uint32_t call_blocks;
};

// Whether ranks work directly on each other's operands.
enum class Access : uint8_t {
  kNone,
  kWindows,
  kOffered,   // Ordinary memory: they do if every rank offers its own.
  kWithheld,  // The same, but this rank has none to offer.
};

// Where the device finds an operand's addresses. Null if no peer needs it.
struct Locator {
  const void* table;  // A window's address on each rank, or a row of exports.h.
  uint64_t offset;
  uint64_t export_id;
};

struct InboxPlace {
  std::byte* data;
  std::byte* marks;
};

// A kernel's first use of each 64 bytes misses the cache, so what a greeting needs comes first.
struct CallArguments {
  static constexpr int kNearRanks = 8;

  Turn turn;
  int rank;
  int size;
  Control* control;  // This rank's scratch.
  // For the words that only this rank uses. The same, unless the scratch is in host memory.
  Control* local;
  uint64_t hash;   // Of the fingerprint.
  uint64_t bytes;  // Of one part: the whole message, for operations that do not divide it.
  // A part is cut into chunks, dealt to the blocks in turn. They are the same whichever of the two
  // algorithms runs, since each block chooses for itself.
  uint32_t chunk_bytes;
  Access access;
  abi::Algorithm direct;                // If the ranks can reach each other's operands.
  abi::Algorithm indirect;              // If they cannot.
  bool remote_atomics;                  // Whether every rank can add to the others' scratch.
  std::byte* near_scratch[kNearRanks];  // The start of scratch_on_device.
  Locator shared_input;
  Locator shared_output;
  const std::byte* input;
  std::byte* output;
  Routes routes;
  ScratchLayout layout;
  uint32_t slot_bytes;                 // What each rank has of a block's staging.
  InboxPlace near_places[kNearRanks];  // This rank's in each inbox, starting with the next rank's.
  Arithmetic arithmetic;
  // The widest access that this rank may use on the message: 16, 4 or 1. It never changes the
  // protocol.
  uint8_t alignment;
  bool writes_peers;                  // Whether `direct` does, or only reads.
  bool one_chunk;                     // Whether no block has more, and that one is short.
  bool uneven;                        // Whether these are UnevenArguments.
  bool only_opens;                    // Whether this Barrier leaves its call for a Rejoin to end.
  const uint64_t* scratch_on_device;  // Every rank's scratch.
  abi::StatusPage* status;
  abi::Fingerprint fingerprint;
  // These share 64 bytes with the fingerprint, which block 0 reads as it greets.
  abi::History* history;   // Null if the rank keeps none.
  uint64_t message_bytes;  // For the history: of the larger buffer, if the host knows that.

  constexpr std::byte* ScratchOf(int owner) const {
    return owner < kNearRanks ? near_scratch[owner]
                              : reinterpret_cast<std::byte*>(scratch_on_device[owner]);
  }
  constexpr bool aligned() const { return alignment == 16; }
  constexpr bool may_be_direct() const {
    return access == Access::kWindows || access == Access::kOffered;
  }
};

// Where not null, these stand for every rank's scratch, input or output.
template <typename Base>
struct WithMulticast : Base {
  std::byte* multicast_scratch;
  const std::byte* multicast_input;
  std::byte* multicast_output;
};
using MulticastArguments = WithMulticast<CallArguments>;

// For a reduction of ranges that are all this rank's own.
struct LocalArguments : CallArguments {
  PeerTable parts;
};

struct Part {
  uint64_t offset;
  uint64_t bytes;
};

// Here `bytes` is this rank's longest part, and `chunk_bytes` only a limit.
struct UnevenArguments : CallArguments {
  uint32_t element_shift;
  Part sends[abi::kMaxRanks];
  Part receives[abi::kMaxRanks];
};

// Each includes those before it, and needs more registers.
enum class NormForm : uint8_t {
  kPlain,
  kScaled,  // The output is divided by the caller's scale, and may have 8 bits.
  kAny,     // With a weight in fp32 or an offset to it, or with scales that the kernel works out.
};

// All-reduce, residual and RMSNorm. `output` takes the normed rows.
struct NormArguments : CallArguments {
  static constexpr uint32_t kMaxHeldBytes = 16 << 10;  // By the threads of a block.
  static constexpr uint32_t kMaxSegments = 32;
  static constexpr uint32_t kMaxChunkRows = 256;  // Unless the threads hold them.
  static constexpr uint32_t kGroupColumns = 128;
  static constexpr float kLeastPeak = 1e-10F;  // That a scale is made for, so that none is zero.

  // Those that the kernel works out for its 8-bit output.
  struct Scales {
    float* first;  // Null for none.
    uint64_t row_stride;
    uint64_t group_stride;
    float per_peak;   // One over the output's largest value.
    bool for_groups;  // Or else a row has one.
    bool powers_of_two;
  };

  const std::byte* residual;  // May be null.
  const std::byte* weight;
  std::byte* new_residual;
  const float* output_scale;  // May be null.
  abi::DataType output_type;
  // Whether each block has just one segment. If not, one block takes a row's in turn.
  bool spread;
  float epsilon;
  float per_column;  // One over their number.
  uint32_t rows;
  uint32_t row_bytes;
  uint32_t segments;  // A chunk is one of these parts of a row; if that is 1, whole rows.
  uint32_t threads;
  // So many threads hold a row between them, and the block so many rows. Zeros if they cannot.
  uint32_t row_threads;
  uint32_t held_rows;
  float weight_offset;  // A negative zero for none: only that changes no weight.
  bool wide_weight;     // Whether it is in fp32, and the input is not.
  Scales scales;

  constexpr NormForm form() const {
    if (weight_offset != 0 || wide_weight || scales.first != nullptr) return NormForm::kAny;
    const bool scaled = output_scale != nullptr || output_type != arithmetic.type;
    return scaled ? NormForm::kScaled : NormForm::kPlain;
  }
  constexpr bool holds_rows() const {
    return aligned() && std::min(chunk_bytes, row_bytes) <= kMaxHeldBytes &&
           (segments == 1 || spread);
  }
};

using MulticastNormArguments = WithMulticast<NormArguments>;

// Rows of `bytes`, whose routes only the device knows.
struct RoutedArguments : CallArguments {
  static constexpr uint32_t kMaxExperts = 2048;
  static constexpr uint32_t kMaxChoices = 256;       // Of one token.
  static constexpr uint32_t kMaxEntries = 1U << 24;  // Tokens times choices.

  uint64_t rows;      // Tokens, or what an all-to-all's input holds.
  uint64_t capacity;  // Rows that this rank can receive.
  uint32_t choices;
  uint32_t experts;
  const int64_t* routing;  // Counts, experts or places.
  const float* weights;    // May be null.
  int64_t* counts;         // Of what has arrived.
  int64_t* places;
  bool on_windows;
  PeerTable windows;  // The operand that peers reach.
};

inline constexpr size_t kMaxTransfers = 256;

// A batch of sends and receives, sorted into queues by peer and direction.
struct TransferArguments : CallArguments {
  struct Transfer {
    std::byte* address;
    uint64_t label;  // Its bytes, and above bit 44 its type.
  };
  // A part of each of the pool's slots, in tiles. It may be empty.
  struct Grant {
    uint16_t first;
    uint16_t tiles;
  };
  struct Queue {
    uint8_t peer;
    bool sends;
    uint16_t end;  // In `transfers`. It starts where the queue before it ends.
    Grant grant;   // For receives.
  };
  static constexpr int kTypeShift = 44;

  uint32_t lanes;
  uint32_t stripe_unit;  // A power of two.
  uint32_t pool_offset;
  uint32_t pool_slot_bytes;
  uint32_t queue_count;
  Queue queues[2 * abi::kMaxRanks];
  Transfer transfers[kMaxTransfers];

  // Each lane's part. It is a function of the message alone, so that both sides cut it alike.
  constexpr uint64_t StripeBytes(uint64_t message) const {
    return ((std::max<uint64_t>(message, 1) - 1) / lanes | (stripe_unit - 1)) + 1;
  }
};

struct SignalArguments {
  enum class Kind : uint8_t { kSignal, kWaitUntil, kPutSignal, kWaitSignal, kBarrier, kFill };

  Turn turn = {};
  symm_device_window_t window = {};
  Kind kind = Kind::kSignal;
  uint8_t how = 0;  // A device::SignalOp or a device::Comparison.
  int peer = 0;
  uint32_t channel = 0;
  void* place = nullptr;  // By its address on this rank.
  uint64_t value = 0;
  uint64_t count = 0;  // Of words to fill.
};

}  // namespace symm::kernels
