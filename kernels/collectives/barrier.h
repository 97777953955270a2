// Barrier, and any collective of no elements: the headers are the whole exchange. Copy engines do
// their work between a Barrier and a Resume.
#pragma once

#include "kernels/collectives/exchange.h"

namespace symm::kernels {

template <typename Block>
SYMM_INLINE void Barrier(const Block& block, const CallArguments& args) {
  Exchange<Block, 0, Header::kVouchesForMemory> exchange(block, args);
  exchange.SendHeaders();
  exchange.CheckHeaders();
  if (exchange.Sync()) Block::AdmitSuccessor();
  exchange.Finish();
}

template <typename Block>
SYMM_INLINE void MultimemBarrier(const Block& block, const CallArguments& args) {
  Exchange<Block, 0, Header::kVouchesForMemory> exchange(block, args);
  exchange.MulticastHeaders();
  exchange.CheckHeaders();
  Block::AliasFence();
  if (exchange.Sync()) Block::AdmitSuccessor();
  exchange.Finish();
}

// Ends the call that a Barrier began: once it has passed, the peers are done with our windows.
template <typename Block>
SYMM_INLINE void Resume(const Block& block, const CallArguments& args) {
  Exchange<Block, 0, Header::kVouchesForMemory> exchange(block, args);
  exchange.Resume();
  exchange.Barrier();
  exchange.Finish();
}

}  // namespace symm::kernels
