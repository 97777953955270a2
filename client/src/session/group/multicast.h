// The client's side of giving a window a multicast address.
#pragma once

#include "client/src/session/group/rendezvous.h"

namespace symm::client {

// Takes this rank through add, bind and map, and then through the check if `spec` has a probe. All
// ranks end with `view.multicast`, or all with the same `view.no_multicast`.
//
// An error means that a rank is late or gone. The caller must then retire the view.
absl::Status SetUpMulticast(DaemonStub& stub, const LocalRank& self, const WindowSpec& spec,
                            WindowView& view, uint64_t timeout_ms);

}  // namespace symm::client
