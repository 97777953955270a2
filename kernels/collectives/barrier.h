// Barrier, and any collective of no elements: the headers are the whole exchange.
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

}  // namespace symm::kernels
