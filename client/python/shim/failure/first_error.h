#pragma once

#include <optional>

#include "client/python/shim/runtime/process.h"

namespace symm::shim {

// Where the ranks of a process group leave the first cause of its failure. A rank that fails in one
// of its groups aborts the others, and a peer that waits there would hear only of the abort.
// Thread-safe.
class FirstError {
 public:
  // Every rank of the host group makes one together.
  explicit FirstError(const Group& group);

  // Unless a rank has done so before.
  void Post(const Exception& cause);
  std::optional<Exception> Read() const;

 private:
  struct Entry;

  const Window window_;
  Entry& entry_;  // In rank 0's pad.
};

}  // namespace symm::shim
