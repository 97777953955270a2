// The start of a rank's scratch: the memory, mapped by every member, through which a group's
// kernels talk. kernels/layout.h has the rest. It starts zeroed.
//
// A scratch in host memory is a trip across the bus away. So such a rank also has a Control on its
// device, for its own counters and for a copy of its failure word.
#pragma once

#include <symm/abi/board.h>

#include <cstdint>

#include "kernels/block/block.h"
#include "kernels/exports.h"
#include "proto/abi/history.h"
#include "proto/abi/status_page.h"

namespace symm::kernels {

inline constexpr uint32_t kMaxChannels = 32;

// greeting.h has the words' meanings.
struct alignas(32) Greeting {
  static constexpr int kWords = 4;
  static constexpr int kPlaces = 4;  // That consecutive calls take in turn.
  uint64_t words[kWords];
};

// What one block keeps. It lies together so that one address reaches it all.
struct BlockState {
  // Written by the peers' blocks. By source, in whole lines.
  alignas(128) Greeting greetings[Greeting::kPlaces][abi::kMaxRanks];
  alignas(128) uint64_t ready[abi::kMaxRanks];
  alignas(128) uint64_t arrivals[abi::kMaxRanks];

  alignas(128) uint64_t calls;     // That it has begun. Block 0 is in them all.
  uint64_t peers_calls;            // The sum of the peers' counts, if the group has remote atomics.
  alignas(128) uint64_t barriers;  // That it has passed with its peers, modulo 2^32.
  uint64_t rounds;                 // On each channel of its inbox, modulo 4, in two bits each.
};

// One lane's traffic with one peer. transfer.h has the protocol.
struct Mailbox {
  uint64_t labels[2];  // Written by the peer: of the chunks that it has put in our slots.
  uint64_t credits;    // Written by the peer: how many of our chunks it has taken, and its grant.
  uint64_t sent;
  uint64_t received;
};

struct Control {
  abi::Board board;
  BlockState blocks[kMaxBlocks];

  // Written by peers.
  abi::Fingerprint disputed[abi::kMaxRanks];  // Their calls, if the greetings have differed.

  Mailbox mailboxes[kMaxLanes][abi::kMaxRanks];
  alignas(128) Vector probe[1 + abi::kMaxRanks];  // For kernels/multicast_probe.h.

  // Written by this rank's process.
  alignas(128) ExportEntry exports[kMaxExports][kMaxSharingRanks];

  // This rank's own.
  uint64_t halt_source;  // These three are failure.h's.
  uint64_t halt_waited_ns;
  uint64_t lingering;
  uint64_t operations[4];  // Of the latest calls, by sequence.
  // The blocks of a call add kMaxBlocks to it between them, each after it has read it. So what a
  // block reads tells its call's place in the sequence.
  alignas(128) uint64_t progress;
  alignas(128) Line posts[2 * kMaxBlocks];  // For a row that is normed by several blocks.
  uint64_t weights[abi::kMaxRanks];         // Of weighted sums.
  alignas(128) abi::History history;        // Only on a GPU.
};

inline constexpr uint32_t kInboxOffset = (sizeof(Control) + 4095) / 4096 * 4096;

}  // namespace symm::kernels
