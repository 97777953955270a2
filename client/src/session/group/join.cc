// The ways in which a Member comes to be: joining, splitting and regrouping. Each runs within
// Cancellation::Run.

#include <absl/cleanup/cleanup.h>

#include "client/src/session/connection/cancellation.h"
#include "client/src/session/failure/synchronize.h"
#include "client/src/session/group/group_shape.h"
#include "client/src/session/group/member.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {

absl::StatusOr<std::shared_ptr<Member>> Member::Join(std::shared_ptr<Session> session,
                                                     const JoinOptions& options) {
  std::shared_ptr<Member> member(new Member(std::move(session), options));
  v1::JoinRequest request;
  request.set_name(options.name);
  request.set_size(options.size);
  request.set_rank(options.rank);
  request.set_timeout_ms(options.timeout_ms);
  if (!options.across_launches) {
    const LaunchIdentity launch = member->self_.session->launch();
    request.set_launch(launch.name);
    // A launch that could fill the group by itself is a job of its own.
    request.set_may_replace(launch.processes < options.size);
  }
  SYMM_RETURN_IF_ERROR(
      Annotate(member->Enrol(&DaemonStub::Join, request),
               absl::StrFormat("join group %s as rank %d", Quote(options.name), options.rank)));
  if (const std::string& launch = member->self_.membership->group.launch();
      launch != request.launch()) {
    member->self_.session->EnterLaunch(launch);
  }
  return member;
}

absl::StatusOr<std::shared_ptr<Member>> Member::Regroup(Regrouping how,
                                                        std::span<const int> exclude,
                                                        uint64_t timeout_ms) const {
  reporter_->Release();
  v1::JoinRequest request;
  request.set_name(name_);
  request.set_size(self_.size);
  request.set_rank(self_.id.rank());
  request.set_timeout_ms(timeout_ms);
  *request.mutable_succession()->mutable_member() = self_.id;
  request.mutable_succession()->mutable_exclude()->Add(exclude.begin(), exclude.end());
  const bool shrinks = how == Regrouping::kShrink;

  const auto successor = std::make_shared<std::optional<v1::MemberId>>();
  {
    const std::scoped_lock lock(mutex_);
    successor_ = successor;
  }
  const absl::Cleanup finish = [&] {
    const std::scoped_lock lock(mutex_);
    if (successor_ == successor) successor_ = nullptr;
  };

  // If another rank dies while the new scratch is being shared, all the rest hear of it, and all
  // ask again.
  std::shared_ptr<Member> next;
  absl::Status status;
  for (int turns = shrinks ? self_.size : 1; turns > 0; --turns) {
    next.reset(new Member(self_.session, options()));
    status = next->Enrol(shrinks ? &DaemonStub::Shrink : &DaemonStub::Join, request, [&] {
      const std::scoped_lock lock(mutex_);
      successor->emplace().set_group_id(next->self_.membership->group.group_id());
      (*successor)->set_rank(next->self_.membership->group.rank());
    });
    if (!absl::IsAborted(status) || turns == 1) break;
    Cancellation::Current()->RenewKey();
  }
  SYMM_RETURN_IF_ERROR(
      Annotate(status, (shrinks ? "shrink group " : "replace ranks of group ") + Quote(name_)));
  // What this rank still has queued could write to a buffer after the next generation has shared
  // it.
  if (absl::Status in_the_way = CloseAndReport(*self_.device, *queue_); !in_the_way.ok()) {
    next->Leave().IgnoreError();
    return in_the_way;
  }
  self_.state().Update([&](ClientState::Contents&) {
    for (int rank = 0; rank < self_.size; ++rank) {
      if (std::ranges::count(next->previous_ranks_, rank) == 0)
        self_.membership->excluded.insert(rank);
    }
  });
  return next;
}

absl::Status Member::Enrol(absl::StatusOr<v1::JoinReply> (DaemonStub::*ask)(const v1::JoinRequest&),
                           v1::JoinRequest request, const std::function<void()>& on_seated) {
  SYMM_ASSIGN_OR_RETURN(const auto page_fd, Apply(request));
  ClientState& state = self_.state();
  state.Update([&](ClientState::Contents& held) { held.joining.insert(request.key()); });
  const absl::Cleanup withdraw = [&] {
    state.Update([&](ClientState::Contents& held) { held.joining.erase(request.key()); });
  };
  SYMM_RETURN_IF_ERROR(self_.session->connection().Retry([&](DaemonStub& stub) -> absl::Status {
    SYMM_ASSIGN_OR_RETURN(const uint64_t ticket, stub.Deposit(page_fd->fd.get()));
    request.set_status_page_ticket(ticket);
    SYMM_ASSIGN_OR_RETURN(const v1::JoinReply joined, (stub.*ask)(request));
    return state.Commit(stub, [&](ClientState::Contents& held) { Record(joined, page_fd, held); });
  }));
  if (on_seated) on_seated();
  return TakeSeat(request.timeout_ms());
}

uint64_t Member::NextSplitNumber() const {
  uint64_t number = 0;
  self_.state().Update(
      [&](ClientState::Contents&) { number = self_.membership->splits.OpenNext(); });
  return number;
}

absl::StatusOr<std::shared_ptr<Member>> Member::Split(uint64_t number, int color, int key,
                                                      const JoinOptions& options) const {
  std::shared_ptr<Member> member;
  std::shared_ptr<const GuardedFd> page_fd;
  v1::SplitRequest request;
  *request.mutable_member() = self_.id;
  request.set_number(number);
  request.set_color(color);
  request.set_key(key);
  request.mutable_join()->set_timeout_ms(options.timeout_ms);
  request.mutable_join()->set_key(Cancellation::Current()->key());
  if (color != kNoColor) {
    member.reset(new Member(self_.session, options));
    const auto applied = member->Apply(*request.mutable_join());
    page_fd = applied.value_or(nullptr);
    if (!applied.ok()) ToProto(applied.status(), request.mutable_error());
  }

  Membership& parent = *self_.membership;
  absl::StatusOr<v1::JoinReply> joined;
  absl::Status status = self_.Retry([&](DaemonStub& stub) {
    v1::SplitRequest attempt = request;
    if (page_fd != nullptr) {
      const absl::StatusOr<uint64_t> ticket = stub.Deposit(page_fd->fd.get());
      attempt.mutable_join()->set_status_page_ticket(ticket.value_or(0));
      if (!ticket.ok()) ToProto(ticket.status(), attempt.mutable_error());
    }
    joined = stub.Split(attempt);
    return self_.state().Commit(stub, [&](ClientState::Contents& held) {
      parent.splits.Close(number, joined.ok());
      parent.out_of_step |= IsOutOfStep(joined.status());
      if (joined.ok() && member != nullptr) member->Record(*joined, page_fd, held);
    });
  });
  self_.state().Update([&](ClientState::Contents&) { parent.splits.Close(number, false); });
  if (status.ok())
    status =
        joined.ok() && member != nullptr ? member->TakeSeat(options.timeout_ms) : joined.status();
  SYMM_RETURN_IF_ERROR(Annotate(status, "split group " + Quote(name_)));
  return member;
}

absl::StatusOr<std::shared_ptr<const GuardedFd>> Member::Apply(v1::JoinRequest& request) {
  SYMM_ASSIGN_OR_RETURN(tuning_, TuningFile::OfThisNode());
  SYMM_ASSIGN_OR_RETURN(UniqueFd fd, CreateSealedMemory("symm-status", abi::kStatusPageBytes));
  SYMM_ASSIGN_OR_RETURN(SharedMapping mapping, SharedMapping::Map(fd.get(), abi::kStatusPageBytes));
  page_ = std::make_shared<SharedMapping>(std::move(mapping));
  SetTimeout(options_.timeout_ms);
  SetTrap(options_.trap_on_failure);

  const Device& device = *self_.device;
  request.set_key(Cancellation::Current()->key());
  request.mutable_device()->set_uuid(device.uuid);
  request.mutable_device()->set_processors(device.processors);
  request.mutable_device()->set_max_blocks(options_.max_blocks);
  if (self_.session->connection().across_nodes()) DescribeFabric(device, *request.mutable_device());
  auto& settings = *request.mutable_settings();
  settings["back end"] = device.is_host() ? "host" : "cuda";
  settings["kernel revision"] = kernels::kKernelRevision;
  settings["tuning table"] = tuning_.Digest();
  // Only when set, so that ranks on different back ends hear of that and not of these.
  if (options_.no_multicast) settings["SYMM_GROUP_NO_MULTICAST"] = "set";
  if (options_.deterministic) settings["SYMM_GROUP_DETERMINISTIC"] = "set";
  if (options_.no_memory_sharing)
    settings["SYMM_GROUP_NO_MEMORY_SHARING (SYMM_SHARE_MEMORY=0)"] = "set";
  if (self_.session->handles() == HandleChoice::kFabric && !device.is_host())
    settings["forced handles"] = "fabric";
  return std::make_shared<GuardedFd>(std::move(fd));
}

void Member::Record(const v1::JoinReply& joined, std::shared_ptr<const GuardedFd> page_fd,
                    ClientState::Contents& held) {
  self_.membership = std::make_shared<Membership>(Membership{joined, page_, std::move(page_fd)});
  self_.membership->rendezvous.OpenZeroth();
  held.Add(self_.membership);
}

}  // namespace symm::client
