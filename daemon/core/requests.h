// The handlers of clients' requests, for Registry::Serve. daemon.proto and channel.proto describe
// the requests and their errors. A handler that returns an error has not taken its reply.
#pragma once

#include "daemon/core/state.h"

namespace symm::daemon {

// ---- groups/requests.cc ----

absl::Status HandleJoin(State& state, Client& caller, const v1::JoinRequest& request,
                        absl::Time now, Reply<v1::JoinReply>& reply);
absl::Status HandleShrink(State& state, Client& caller, const v1::JoinRequest& request,
                          absl::Time now, Reply<v1::JoinReply>& reply);
absl::Status HandleSplit(State& state, Client& caller, const v1::SplitRequest& request,
                         absl::Time now, Reply<v1::JoinReply>& reply);
absl::Status HandleLeave(State& state, const Client& caller,
                         const v1::ChannelRequest::Rank& request, absl::Time now);
absl::Status HandleAbort(State& state, const Client& caller,
                         const v1::ChannelRequest::Rank& request, absl::Time now);
absl::Status HandleAbortGroup(State& state, const Client& caller, const v1::Selector& selector,
                              absl::Time now);

// ---- groups/withdrawal.cc. Nobody waits for an answer, so both ignore what makes no sense. ----

absl::Status HandleWithdraw(State& state, Client& caller,
                            const v1::ChannelRequest::Withdraw& request, absl::Time now);
// Lets the next Expire fail that set-up.
absl::Status HandleOverdue(State& state, const Client& caller,
                           const v1::ChannelRequest::Overdue& request, absl::Time now);

// ---- windows/requests.cc ----

absl::Status HandleOffer(State& state, Client& caller, const v1::RendezvousRequest& request,
                         absl::Time now, Reply<v1::RendezvousReply>& reply);
absl::Status HandleConfirm(State& state, Client& caller, const v1::ConfirmRequest& request,
                           absl::Time now, Reply<v1::Empty>& reply);
absl::Status HandleMulticast(State& state, Client& caller, const v1::MulticastRequest& request,
                             absl::Time now, Reply<v1::MulticastReply>& reply);
absl::Status HandleExports(State& state, Client& caller, const v1::ExportsRequest& request,
                           absl::Time now, Reply<v1::ExportsReply>& reply);
absl::StatusOr<std::vector<UniqueFd>> HandleFetch(State& state, const Client& caller,
                                                  const v1::ChannelRequest::Fetch& request,
                                                  absl::Time now);
absl::StatusOr<v1::ReleaseReply> HandleRelease(State& state, const Client& caller,
                                               const v1::ReleaseRequest& request, absl::Time now);
// Makes the group's offers that need be held back no longer, and fails those that are overdue.
void ResumeOffers(const GroupTable& groups, Group& group, absl::Time now);

// ---- retained/ ----

inline absl::StatusOr<v1::ClaimReply> HandleClaim(State& state, const Client& caller,
                                                  const v1::RetainedBuffer& wanted,
                                                  absl::Time /*now*/) {
  return state.retained.Claim(caller, wanted, state.groups);
}
inline absl::Status HandleKeep(State& state, Client& caller, const v1::KeepRequest& request,
                               absl::Time /*now*/) {
  return state.retained.Keep(caller, request);
}
inline absl::Status HandleDrop(State& state, const Client& caller, const v1::Selector& selector,
                               absl::Time /*now*/) {
  return state.retained.Drop(caller, selector);
}

}  // namespace symm::daemon
