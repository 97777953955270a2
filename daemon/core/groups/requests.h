// The requests that form groups and end them. One that returns an error has not taken its reply.
#pragma once

#include "daemon/core/state.h"

namespace symm::daemon {

absl::Status HandleJoin(State& state, Client& caller, const v1::JoinRequest& request,
                        absl::Time now, Reply<v1::JoinReply>& reply);
absl::Status HandleShrink(State& state, Client& caller, const v1::JoinRequest& request,
                          absl::Time now, Reply<v1::JoinReply>& reply);
absl::Status HandleSplit(State& state, Client& caller, const v1::SplitRequest& request,
                         absl::Time now, Reply<v1::JoinReply>& reply);
absl::Status HandleAbort(State& state, const Client& caller, const v1::MemberId& member);
absl::Status HandleAbortGroup(State& state, const Client& caller, const v1::Selector& selector);

}  // namespace symm::daemon
