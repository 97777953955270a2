// Set-ups that a rank gives up, or has waited for long enough. Both requests ignore what makes no
// sense, since nobody waits for an answer.
#pragma once

#include "daemon/core/state.h"

namespace symm::daemon {

void HandleWithdraw(State& state, Client& caller, const v1::ChannelRequest::Withdraw& request,
                    absl::Time now);
// Lets the next Expire fail that set-up, if the client keeps time.
void HandleOverdue(State& state, const Client& caller, const v1::ChannelRequest::Overdue& request,
                   absl::Time now);

}  // namespace symm::daemon
