// A rank's scratch: the memory, mapped by every member, through which a group's kernels talk.
//
//   Control | inbox [block][parity][peer] | staging [block][parity][phase][source]
//           | mailboxes [lane][source][parity]
//
// A block owns the same slots in every call, so its own counters are enough to say when a slot may
// be reused. Control and the inbox start zeroed. The inbox only ever holds flagged lines.
#pragma once

#include <symm/abi/board.h>

#include <algorithm>
#include <cstdint>

#include "kernels/collectives/block.h"
#include "kernels/exports.h"
#include "proto/abi/status_page.h"

namespace symm::kernels {

inline constexpr uint32_t kMaxBlocks = 128;
// Blocks that a send or receive uses, at most.
inline constexpr uint32_t kMaxLanes = 32;

struct alignas(16) BlockCounters {
  uint64_t barriers;  // That this block has passed with its peers.
  uint64_t rounds;    // Of lines that it has exchanged with them.
};

// One lane's traffic with one peer. transfer.h has the protocol.
struct Mailbox {
  uint64_t labels[2];  // Written by the peer: of the chunks that it has put in our slots.
  uint64_t credits;    // Written by the peer: how many of our chunks it has taken.
  uint64_t sent;
  uint64_t received;
};

struct Control {
  abi::Board board;

  // Written by peers.
  alignas(128) abi::Fingerprint headers[2][abi::kMaxRanks];  // [parity][source]
  alignas(128) uint64_t arrivals[kMaxBlocks][80];            // [block][source], in whole lines

  Mailbox mailboxes[kMaxLanes][abi::kMaxRanks];
  alignas(128) Vector probe[1 + abi::kMaxRanks];  // For kernels/multicast_probe.h.

  // This rank's own.
  uint64_t halt_source;  // These two are failure.h's.
  uint64_t halt_waited_ns;
  // Calls completed. The copies are equal between calls: one for each block lets a call advance
  // the sequence without its blocks having to meet.
  alignas(128) uint64_t sequence[kMaxBlocks];
  BlockCounters counters[kMaxBlocks];
  Line squares[kMaxBlocks];          // For push_norm.h.
  uint64_t weights[abi::kMaxRanks];  // Of weighted sums.
  ExportEntry exports[kMaxExports][kMaxSharingRanks];
};

struct ScratchLayout {
  static constexpr uint32_t kInboxOffset = (sizeof(Control) + 4095) / 4096 * 4096;

  uint32_t inbox_slot_bytes;
  uint32_t staging_offset;  // Also how much must be zeroed.
  uint32_t staging_slot_bytes;
  uint32_t mailbox_offset;
  uint32_t mailbox_slot_bytes;
  uint32_t bytes;

  // Slots shrink as the group grows, so that the whole stays under 60 MiB.
  static constexpr ScratchLayout For(uint32_t ranks, uint32_t blocks) {
    const auto slot = [](uint32_t budget, uint32_t slots, uint32_t most) {
      return std::min(most, budget / slots / 512 * 512);
    };
    const uint32_t inbox_slots = blocks * 2 * std::max(ranks - 1, 1U);
    const uint32_t staging_slots = blocks * 2 * 2 * ranks;
    ScratchLayout layout{};
    layout.inbox_slot_bytes = slot(16 << 20, inbox_slots, 16 << 10);
    layout.staging_offset = kInboxOffset + inbox_slots * layout.inbox_slot_bytes;
    layout.staging_slot_bytes = slot(32 << 20, staging_slots, 64 << 10);
    layout.mailbox_offset = layout.staging_offset + staging_slots * layout.staging_slot_bytes;
    const uint32_t mailbox_slots = std::min(blocks, kMaxLanes) * ranks * 2;
    layout.mailbox_slot_bytes = slot(10 << 20, mailbox_slots, 128 << 10);
    layout.bytes = layout.mailbox_offset + mailbox_slots * layout.mailbox_slot_bytes;
    return layout;
  }
};

}  // namespace symm::kernels
