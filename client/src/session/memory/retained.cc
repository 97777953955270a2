#include "client/src/session/memory/retained.h"

#include <absl/time/clock.h>

#include "platform/random.h"
#include "platform/running_time.h"
#include "platform/text.h"

namespace symm::client {
namespace {

absl::Status StillLive() { return Invalid("this client has a buffer of it: free that first"); }

absl::Status StatusOf(const absl::Status& status) { return status; }
absl::Status StatusOf(const absl::StatusOr<v1::ClaimReply>& reply) { return reply.status(); }

// The owner may have hung up already, on a socket that another of the daemon's threads reads.
template <typename Request>
std::invoke_result_t<Request> UnlessOwned(DaemonStub& stub, Request request) {
  auto result = request();
  if (!absl::IsAlreadyExists(StatusOf(result))) return result;
  SYMM_RETURN_IF_ERROR(stub.Synchronize());
  return request();
}

std::shared_ptr<const Allocation> AllocationOf(const RetainedRequest& request, Segment segment,
                                               UniqueFd descriptor,
                                               std::vector<uint64_t> earlier_groups = {}) {
  segment.descriptor = std::make_shared<GuardedFd>(std::move(descriptor));
  return std::make_shared<Allocation>(
      Allocation{request.device, std::move(segment), 0, request.bytes,
                 request.for_multicast ? Origin::kForMulticast : Origin::kOwnSegment,
                 std::move(earlier_groups)});
}

// Never by fabric handle: only a descriptor keeps memory alive.
absl::StatusOr<std::shared_ptr<const Allocation>> Create(const RetainedRequest& request) {
  SYMM_ASSIGN_OR_RETURN(Segment segment,
                        Segment::Create(*request.device, std::max<uint64_t>(request.bytes, 1),
                                        {.multicast = request.for_multicast}));
  SYMM_ASSIGN_OR_RETURN(ShareableHandle handle, segment.mapping->Export());
  return AllocationOf(request, std::move(segment), std::move(handle.descriptor));
}

absl::StatusOr<std::shared_ptr<const Allocation>> Import(DaemonStub& stub,
                                                         const RetainedRequest& request,
                                                         const v1::ClaimReply& claim) {
  const v1::RetainedBuffer& held = claim.buffer();
  v1::ChannelRequest::Fetch fetch;
  fetch.set_retained(request.name);
  SYMM_ASSIGN_OR_RETURN(std::vector<UniqueFd> fetched, stub.Fetch(fetch));
  ShareableHandle handle{.descriptor = std::move(fetched.front())};
  SYMM_ASSIGN_OR_RETURN(auto mapping,
                        request.device->memory->Import(static_cast<HandleKind>(held.kind()), handle,
                                                       held.segment_bytes()));
  return AllocationOf(request, Segment::Of(std::move(mapping)), std::move(handle.descriptor),
                      {claim.earlier_groups().begin(), claim.earlier_groups().end()});
}

}  // namespace

// A GPU process takes a moment to finish exiting, and its kernels may write until it has.
absl::StatusOr<v1::ClaimReply> RetainedBuffers::AwaitClaim(DaemonStub& stub,
                                                           const v1::RetainedBuffer& wanted) const {
  RunningTime clock;
  for (absl::Duration rest = absl::Milliseconds(1);;
       rest = std::min(2 * rest, absl::Milliseconds(10))) {
    SYMM_ASSIGN_OR_RETURN(v1::ClaimReply reply,
                          UnlessOwned(stub, [&] { return stub.ClaimRetained(wanted); }));
    if (reply.wait().empty()) return reply;
    if (clock.Elapsed() >= connection_.patience())
      return absl::AlreadyExistsError(Printable(reply.wait()));
    absl::SleepFor(rest);
  }
}

// `mapped` is memory that this client already has for the name, under `key`.
absl::StatusOr<Claim> RetainedBuffers::Acquire(DaemonStub& stub, const RetainedRequest& request,
                                               std::shared_ptr<const Allocation>& mapped,
                                               uint64_t key) {
  v1::KeepRequest keep;
  v1::RetainedBuffer& buffer = *keep.mutable_buffer();
  buffer.set_name(request.name);
  buffer.set_device(request.device->uuid);
  buffer.set_bytes(request.bytes);
  buffer.set_lifetime_ms(request.lifetime_ms);
  buffer.set_for_multicast(request.for_multicast);
  SYMM_ASSIGN_OR_RETURN(const v1::ClaimReply reply, AwaitClaim(stub, buffer));

  Claim claim{mapped, nullptr, reply.has_buffer() && reply.buffer().key() != key};
  if (reply.has_buffer()) {
    buffer = reply.buffer();
    if (claim.restored) {
      SYMM_ASSIGN_OR_RETURN(claim.allocation, Import(stub, request, reply));
    }
  } else {
    if (mapped == nullptr) {
      SYMM_ASSIGN_OR_RETURN(mapped, Create(request));
    }
    claim.allocation = mapped;
    buffer.set_kind(static_cast<v1::HandleKind>(mapped->segment.mapping->kind()));
    buffer.set_segment_bytes(mapped->segment.mapping->bytes());
    buffer.set_key(key);
    SYMM_ASSIGN_OR_RETURN(const uint64_t ticket,
                          stub.Deposit(mapped->segment.descriptor->fd.get()));
    keep.set_ticket(ticket);
    SYMM_RETURN_IF_ERROR(stub.KeepRetained(keep));
  }
  SYMM_RETURN_IF_ERROR(connection_.state().Commit(stub, [&](ClientState::Contents& held) {
    held.retained[request.name] = {buffer, claim.allocation->segment.descriptor};
  }));
  return claim;
}

absl::StatusOr<Claim> RetainedBuffers::Take(const RetainedRequest& request) {
  const MutexLock lock(mutex_);
  std::shared_ptr<const Allocation> mapped;
  uint64_t key = RandomKey();
  const auto known = entries_.find(request.name);
  if (known != entries_.end()) {
    if (!known->second.token.expired()) return StillLive();
    mapped = known->second.allocation;
    if (mapped->bytes != request.bytes || mapped->device != request.device) {
      return Error(absl::StatusCode::kFailedPrecondition,
                   "it has %d bytes on %s; ask for the same, or drop it", mapped->bytes,
                   mapped->device->Label());
    }
    connection_.state().Update(
        [&](ClientState::Contents& held) { key = held.retained.at(request.name).buffer.key(); });
  }
  SYMM_ASSIGN_OR_RETURN(Claim claim, connection_.Retry([&](DaemonStub& stub) {
    return Acquire(stub, request, mapped, key);
  }));
  claim.restored |= known != entries_.end();
  claim.token = std::make_shared<char>();
  entries_[request.name] = {claim.allocation, claim.token};
  return claim;
}

absl::StatusOr<std::shared_ptr<const Allocation>> RetainedBuffers::Drop(const std::string& name) {
  const MutexLock lock(mutex_);
  const auto known = entries_.find(name);
  if (known != entries_.end() && !known->second.token.expired()) return StillLive();
  v1::Selector selector;
  selector.set_name(name);
  bool may_be_gone = known != entries_.end();
  const auto drop = [&](DaemonStub& stub) {
    const absl::Status dropped = UnlessOwned(stub, [&] { return stub.DropRetained(selector); });
    if (!std::exchange(may_be_gone, true) || !absl::IsNotFound(dropped))
      SYMM_RETURN_IF_ERROR(dropped);
    return connection_.state().Commit(
        stub, [&](ClientState::Contents& held) { held.retained.erase(name); });
  };
  SYMM_RETURN_IF_ERROR(connection_.Retry(drop));
  if (known == entries_.end()) return nullptr;
  return std::move(entries_.extract(known).mapped().allocation);
}

}  // namespace symm::client
