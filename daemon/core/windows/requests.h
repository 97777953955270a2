// The requests that make and release windows. One that returns an error has not taken its reply.
#pragma once

#include "daemon/core/state.h"

namespace symm::daemon {

absl::Status HandleOffer(State& state, Client& caller, const v1::RendezvousRequest& request,
                         absl::Time now, Reply<v1::RendezvousReply>& reply);
absl::Status HandleConfirm(State& state, Client& caller, const v1::ConfirmRequest& request,
                           Reply<v1::Empty>& reply);
absl::Status HandleMulticast(State& state, Client& caller, const v1::MulticastRequest& request,
                             absl::Time now, Reply<v1::MulticastReply>& reply);
absl::Status HandleExports(State& state, Client& caller, const v1::ExportsRequest& request,
                           Reply<v1::ExportsReply>& reply);
absl::StatusOr<std::vector<UniqueFd>> HandleFetch(State& state, const Client& caller,
                                                  const v1::ChannelRequest::Fetch& request);
absl::StatusOr<v1::ReleaseReply> HandleRelease(State& state, const Client& caller,
                                               const v1::ReleaseRequest& request);

// Makes the group's offers that need be held back no longer, and fails those that are overdue.
void ResumeOffers(const GroupTable& groups, Group& group, absl::Time now);

}  // namespace symm::daemon
