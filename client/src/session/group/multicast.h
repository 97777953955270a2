// The client's side of giving a window a multicast address.
#pragma once

#include <functional>
#include <span>

#include "client/src/session/group/rendezvous.h"

namespace symm::client {

// One rank's work before it reports that step to the daemon.
struct MulticastStep {
  v1::MulticastStep name;
  std::function<absl::Status()> work;
};

// Does nothing unless the rendezvous left `view.multicast_due`. Otherwise it takes this rank
// through add, bind and map, and then through `checks`, which may use `view.multicast`. All ranks
// end with that address, or all with the same `view.no_multicast`.
//
// An error means that a rank is late or gone. The caller must then retire the view.
absl::Status SetUpMulticast(DaemonStub& stub, const LocalRank& self, WindowView& view,
                            uint64_t timeout_ms, std::span<const MulticastStep> checks = {});

}  // namespace symm::client
