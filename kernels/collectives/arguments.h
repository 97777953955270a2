// What a kernel is launched with. Nothing here changes from one run of a call to the next, so a
// captured launch can be replayed. Tables are passed by value to spare a load before the first.
#pragma once

#include <symm/device/handles.h>

#include <cstddef>
#include <cstdint>

#include "kernels/collectives/scratch.h"
#include "proto/abi/fingerprint.h"
#include "proto/abi/status_page.h"

namespace symm::kernels {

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

struct CallArguments {
  static constexpr uint32_t kThreads = kMaxThreads;  // In a block, at most.
  // Whether the routine calls AwaitPredecessor itself. If not, its entry point does so first.
  static constexpr bool kAwaitsPredecessor = false;

  int rank;
  int size;
  Control* control;  // This rank's scratch.
  const std::byte* input;
  std::byte* output;
  uint64_t bytes;  // Of one part: the whole message, for operations that do not divide it.
  // A part is cut into chunks, dealt to the blocks in turn. A chunk is one slice; in the two-shot
  // algorithms, one slice for each rank. A multiple of 16.
  uint64_t slice_bytes;
  abi::Fingerprint fingerprint;
  ScratchLayout layout;
  uint32_t max_blocks;
  // The widest access that this rank may use on the message: 16, 4 or 1. It never changes the
  // protocol.
  uint8_t alignment;
  bool uneven;  // Whether these are UnevenArguments.
  abi::StatusPage* status;
  Routes routes;
  Arithmetic arithmetic;
  const uint64_t* scratch_on_device;  // Every rank's scratch.
  Control* multicast_scratch;         // Null without multicast.
  // The start of that table. With all of it, the driver takes 0.1 us longer over each launch.
  static constexpr int kNearRanks = 16;
  std::byte* near_scratch[kNearRanks];

  constexpr std::byte* ScratchOf(int owner) const {
    return owner < kNearRanks ? near_scratch[owner]
                              : reinterpret_cast<std::byte*>(scratch_on_device[owner]);
  }
  constexpr bool aligned() const { return alignment == 16; }
};

// For the no-copy path: the ranges that this rank reads and writes, each of `bytes`.
struct WindowArguments : CallArguments {
  // Leaves the tables unset: zeroing them would slow every call.
  explicit WindowArguments(const CallArguments& common) : CallArguments(common) {}

  int sources = 0;
  int targets = 0;
  bool alone = false;  // The ranges are no peer's concern just now, so nothing is exchanged.
  // Where not null, these stand for all the sources or all the targets.
  const std::byte* multicast_input = nullptr;
  std::byte* multicast_output = nullptr;
  PeerTable inputs;
  PeerTable outputs;
};

struct Part {
  uint64_t offset;
  uint64_t bytes;
};

// Here `bytes` is this rank's longest part, and `slice_bytes` only a limit.
struct UnevenArguments : CallArguments {
  uint64_t input_offset;  // In its window.
  uint32_t element_shift;
  PeerTable windows;  // For the no-copy path: where each rank's input window starts.
  Part sends[abi::kMaxRanks];
  Part receives[abi::kMaxRanks];
};

// All-reduce, residual and RMSNorm. `output` takes the normed rows.
struct NormArguments : CallArguments {
  static constexpr uint32_t kThreads = kNormThreads;
  static constexpr bool kAwaitsPredecessor = true;
  // The most that is taken at once: vectors by a thread in push_norm.h, and rows by a block in the
  // others.
  static constexpr uint32_t kMostHeldInPush = 2;
  static constexpr uint32_t kMostHeldInPushTwoShot = 4;
  static constexpr uint32_t kMaxHeldRowBytes = 16 << 10;
  static constexpr uint32_t kMaxSegments = 32;
  static constexpr uint32_t kMaxChunkRows = 256;

  explicit NormArguments(const CallArguments& common) : CallArguments(common) {}

  const std::byte* residual = nullptr;  // May be null.
  const std::byte* weight = nullptr;
  std::byte* new_residual = nullptr;
  const float* output_scale = nullptr;  // May be null.
  abi::DataType output_type = abi::DataType::kNone;
  bool on_windows = false;
  float epsilon = 0;
  float per_column = 0;  // One over their number.
  uint32_t rows = 0;
  uint32_t row_bytes = 0;
  // A chunk is this many rows, or one of the segments of `slice_bytes` into which a row is cut.
  uint32_t chunk_rows = 1;
  uint32_t segments = 1;
  uint32_t per_segment = 0;  // 2^16 over their number, rounded up: it divides a block's index.
  // For push_norm.h: a block has this many threads, and each holds that many vectors.
  uint32_t threads = 0;
  uint32_t held = 0;
  PeerTable inputs;

  // Shorter rows would leave most threads idle.
  constexpr bool holds_rows() const {
    return aligned() && row_bytes > kMaxHeldRowBytes / 4 && row_bytes <= kMaxHeldRowBytes;
  }
};

// For window_norm.h.
struct WideNormArguments : NormArguments {
  static constexpr uint32_t kThreads = kMaxThreads;
};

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
  struct Queue {
    uint8_t peer;
    bool sends;
    uint16_t end;  // In `transfers`. It starts where the queue before it ends.
  };
  static constexpr int kTypeShift = 44;

  uint32_t lanes;
  uint32_t queue_count;
  Queue queues[2 * abi::kMaxRanks];
  Transfer transfers[kMaxTransfers];

  // A function of the message alone, so that both sides cut it alike.
  constexpr uint32_t ChunkBytes(uint64_t message) const {
    const uint64_t share = (message / lanes + 8191) / 8192 * 8192;
    return static_cast<uint32_t>(
        std::min<uint64_t>(share == 0 ? 8192 : share, layout.mailbox_slot_bytes));
  }
};

struct SignalArguments {
  static constexpr uint32_t kThreads = kMaxThreads;
  static constexpr bool kAwaitsPredecessor = false;

  enum class Kind : uint8_t { kSignal, kWaitUntil, kPutSignal, kWaitSignal, kBarrier, kFill };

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
