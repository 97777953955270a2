#pragma once

#include <map>
#include <memory>
#include <vector>

#include "client/src/device/device.h"
#include "client/src/sharing/gap_backoff.h"
#include "client/src/sharing/messenger.h"

namespace symm::client {

// One rank's mappings of what its peers offer. For one thread.
//
// The driver unmaps only once the running kernels have ended, and blocks all launches until then.
// A kernel that waits for a peer may need one of those, so this unmaps only between calls.
class Imports {
 public:
  Imports(Device& device, Messenger& messenger) : device_(device), messenger_(messenger) {}

  // Maps what is newly offered, and notes what no longer is. No peer may have stopped. This and
  // TryToUnmap give whether Describe would now say something else.
  bool Follow(const PeerStates& peers);
  // As if every offer had ended.
  void EndAll();
  bool TryToUnmap();
  bool unmapping() const { return !ended_.empty(); }
  void Describe(v1::ExportState& state) const;

 private:
  struct Owner {
    uint64_t followed = 0;  // Revisions of its offers.
    uint64_t unmapped = 0;
    std::map<uint64_t, std::shared_ptr<Mapping>> mappings;  // By ID. Null if the driver refused.
  };

  void Follow(int rank, const v1::ExportState& state);
  std::shared_ptr<Mapping> Map(int rank, const v1::ExportState::Offer& offer);
  void Settle();

  Device& device_;
  Messenger& messenger_;
  std::map<int, Owner> owners_;  // By rank.
  bool all_ended_ = false;
  std::vector<std::shared_ptr<Mapping>> ended_;
  GapBackoff backoff_;
};

}  // namespace symm::client
