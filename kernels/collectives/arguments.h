// What a kernel is launched with. Nothing here changes from one run of a call to the next, so a
// captured launch can be replayed. Tables are passed by value to spare a load before the first.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/collectives/scratch.h"
#include "proto/abi/fingerprint.h"
#include "proto/abi/status_page.h"

namespace symm::kernels {

struct PeerTable {
  std::byte* at[abi::kMaxRanks];
};

struct CallArguments {
  int rank;
  int size;
  Control* control;  // This rank's scratch.
  const std::byte* input;
  std::byte* output;
  uint64_t bytes;
  // The message is cut into chunks, dealt to the blocks in turn. A chunk is one slice; in the
  // two-shot algorithms, one slice for each rank. A multiple of 16.
  uint64_t slice_bytes;
  abi::Fingerprint fingerprint;
  ScratchLayout layout;
  uint32_t max_blocks;
  // Whether this rank may use 16-byte accesses on the message. It never changes the protocol.
  bool aligned;
  abi::StatusPage* status;
  PeerTable scratch;
};

// For the no-copy path: where the message is on every rank.
struct WindowArguments {
  CallArguments call;
  PeerTable inputs;
  PeerTable outputs;
};

}  // namespace symm::kernels
