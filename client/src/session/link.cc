#include "client/src/session/link.h"

#include <absl/time/clock.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel_posix.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "client/src/session/trust.h"
#include "platform/process.h"
#include "platform/text.h"
#include "proto/rules.h"
#include "symm/v1/daemon.grpc.pb.h"

namespace symm::client {
namespace {

using Stub = v1::Daemon::Stub;

std::shared_ptr<grpc::Channel> ChannelOver(UniqueFd socket) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomInsecureChannelFromFd("symmd", socket.Release(), arguments);
}

}  // namespace

struct Link::Rpc {
  explicit Rpc(UniqueFd socket)
      : guard(socket.get()), stub(v1::Daemon::NewStub(ChannelOver(std::move(socket)))) {}

  ForkGuard guard;
  std::unique_ptr<Stub> stub;
};

Link::Link(Address address, UniqueFd channel)
    : address_(std::move(address)), channel_(std::move(channel)) {}

Link::~Link() = default;

absl::StatusOr<std::unique_ptr<Link>> Link::Open(const Address& address) {
  const absl::Time deadline = absl::Now() + address.patience;
  const auto connect = [&](const std::string& dir, const char* name,
                           int type) -> absl::StatusOr<UniqueFd> {
    SYMM_ASSIGN_OR_RETURN(UniqueFd socket, Connect(dir, name, type, deadline));
    SYMM_RETURN_IF_ERROR(CheckDaemon(socket.get(), dir, address.daemon_uid));
    return socket;
  };
  SYMM_ASSIGN_OR_RETURN(
      UniqueFd channel,
      connect(address.admin_dir.value_or(address.runtime_dir),
              address.admin_dir.has_value() ? kAdminSocket : kChannelSocket, SOCK_SEQPACKET));
  std::unique_ptr<Link> link(new Link(address, std::move(channel)));

  v1::ChannelRequest request;
  request.mutable_hello()->set_protocol_version(kProtocolVersion);
  request.mutable_hello()->set_job_key(address.job_key);
  request.mutable_hello()->set_program(Printable(program_invocation_short_name, 64));
  request.mutable_hello()->set_instance(address.instance);
  const UniqueFd self = OpenPidFd(getpid());
  const int self_fd = self.get();
  SYMM_ASSIGN_OR_RETURN(const Answer welcome,
                        link->Ask(request, {&self_fd, self.valid() ? 1U : 0U}));
  link->token_ = welcome.reply.token();
  link->across_nodes_ = welcome.reply.across_nodes();

  SYMM_ASSIGN_OR_RETURN(UniqueFd socket, connect(address.runtime_dir, kGrpcSocket, SOCK_STREAM));
  link->rpc_ = std::make_unique<Rpc>(std::move(socket));
  return link;
}

absl::Status Link::Lost() const {
  return absl::UnavailableError("lost the connection to symmd in " + Quote(address_.runtime_dir));
}

bool Link::AwaitHangUp(absl::Time deadline) {
  if (WaitFor(channel_.fd.get(), POLLRDHUP, deadline)) broken_ = true;
  return broken_;
}

void Link::HangUp(bool farewell) {
  v1::ChannelRequest request;
  request.mutable_farewell();
  if (farewell) SendPacket(channel_.fd.get(), request.SerializeAsString(), {}).IgnoreError();
  shutdown(channel_.fd.get(), SHUT_RDWR);
}

// A daemon that goes closes both sockets, in either order.
absl::Status Link::OfTransport(const absl::Status& cause) {
  using enum absl::StatusCode;
  constexpr std::array kOfLoss = {kUnavailable, kUnauthenticated, kCancelled, kUnknown, kInternal};
  if (std::ranges::count(kOfLoss, cause.code()) == 0) return cause;
  if (AwaitHangUp(absl::Now() + address_.patience)) return Lost();
  return Error(kUnavailable, "the call did not reach symmd in %s: %s", Quote(address_.runtime_dir),
               cause.message());
}

absl::Status Link::Silent() const {
  return Error(absl::StatusCode::kDeadlineExceeded,
               "symmd in %s did not answer within %s; it may be stopped",
               Quote(address_.runtime_dir), HumanDuration(address_.patience));
}

absl::StatusOr<Link::Answer> Link::Ask(v1::ChannelRequest request,
                                       std::span<const int> descriptors) {
  const std::scoped_lock lock(channel_mutex_);
  request.set_id(++last_request_);
  const absl::Status sent = SendPacket(channel_.fd.get(), request.SerializeAsString(), descriptors);
  // A daemon that refuses a connection says why, and hangs up without reading.
  if (!sent.ok() && !request.has_hello()) return OfTransport(sent);
  const absl::Time deadline = absl::Now() + address_.patience;
  while (WaitReadable(channel_.fd.get(), deadline)) {
    absl::StatusOr<std::optional<Packet>> received = ReceivePacket(channel_.fd.get());
    if (!received.ok()) return OfTransport(received.status());
    std::optional<Packet>& packet = *received;
    Answer answer;
    if (!packet || !answer.reply.ParseFromString(packet->bytes)) continue;
    if (answer.reply.id() != request.id() && !request.has_hello()) continue;
    if (!answer.reply.ok()) return FromProto(answer.reply.error());
    SYMM_RETURN_IF_ERROR(packet->damage);
    answer.descriptors = std::move(packet->descriptors);
    return answer;
  }
  return Silent();
}

absl::StatusOr<std::vector<uint64_t>> Link::Deposit(std::span<const int> descriptors) {
  v1::ChannelRequest request;
  request.mutable_deposit();
  SYMM_ASSIGN_OR_RETURN(const Answer answer, Ask(request, descriptors));
  const auto& tickets = answer.reply.tickets();
  if (std::cmp_not_equal(tickets.size(), descriptors.size())) {
    return absl::InternalError("a descriptor did not reach symmd");
  }
  return std::vector<uint64_t>(tickets.begin(), tickets.end());
}

absl::StatusOr<uint64_t> Link::Deposit(int descriptor) {
  SYMM_ASSIGN_OR_RETURN(const std::vector<uint64_t> tickets, Deposit(std::array{descriptor}));
  return tickets.front();
}

absl::StatusOr<std::vector<UniqueFd>> Link::Fetch(const v1::ChannelRequest::Fetch& fetch) {
  v1::ChannelRequest request;
  *request.mutable_fetch() = fetch;
  SYMM_ASSIGN_OR_RETURN(Answer answer, Ask(request, {}));
  if (std::cmp_not_equal(answer.descriptors.size(), std::max(fetch.items_size(), 1))) {
    return absl::InternalError("a descriptor from symmd did not arrive");
  }
  return std::move(answer.descriptors);
}

template <typename Reply, typename Method, typename Request>
absl::StatusOr<Reply> Link::Call(Method method, const Request& request, absl::Duration wait) {
  grpc::ClientContext context;
  context.AddMetadata(kTokenMetadata, token_);
  context.set_deadline(absl::ToChronoTime(absl::Now() + wait + address_.patience));
  Reply reply;
  const grpc::Status result = (*rpc_->stub.*method)(&context, request, &reply);
  if (result.ok()) return reply;
  absl::Status error(static_cast<absl::StatusCode>(result.error_code()),
                     Printable(result.error_message(), 2048));
  if (result.error_details() == kVerdictDetails) return error;
  return absl::IsDeadlineExceeded(error) ? Silent() : OfTransport(error);
}

absl::StatusOr<v1::JoinReply> Link::Join(const v1::JoinRequest& request) {
  return Call<v1::JoinReply>(&Stub::Join, request, absl::Milliseconds(request.timeout_ms()));
}

absl::StatusOr<v1::JoinReply> Link::Shrink(const v1::JoinRequest& request) {
  return Call<v1::JoinReply>(&Stub::Shrink, request, absl::Milliseconds(request.timeout_ms()));
}

absl::StatusOr<v1::JoinReply> Link::Split(const v1::SplitRequest& request) {
  return Call<v1::JoinReply>(&Stub::Split, request,
                             absl::Milliseconds(request.join().timeout_ms()));
}

absl::Status Link::Leave(const v1::MemberId& member) {
  return Call<v1::Empty>(&Stub::Leave, member).status();
}

absl::Status Link::Abort(const v1::MemberId& member) {
  return Call<v1::Empty>(&Stub::Abort, member).status();
}

absl::StatusOr<v1::RendezvousReply> Link::Rendezvous(const v1::RendezvousRequest& request) {
  // An offer that is held back gets its whole timeout afresh once it is made.
  const int turns = request.earlier_groups().empty() ? 1 : 2;
  return Call<v1::RendezvousReply>(&Stub::Rendezvous, request,
                                   turns * absl::Milliseconds(request.timeout_ms()));
}

absl::Status Link::Confirm(const v1::ConfirmRequest& request, absl::Duration timeout) {
  return Call<v1::Empty>(&Stub::Confirm, request, timeout).status();
}

absl::StatusOr<v1::MulticastReply> Link::Multicast(const v1::MulticastRequest& request) {
  return Call<v1::MulticastReply>(&Stub::Multicast, request,
                                  absl::Milliseconds(request.timeout_ms()) + kMulticastPatience);
}

absl::StatusOr<v1::ReleaseReply> Link::Release(const v1::ReleaseRequest& request) {
  return Call<v1::ReleaseReply>(&Stub::Release, request);
}

absl::Status Link::Announce(const v1::AnnounceRequest& request) {
  return Call<v1::Empty>(&Stub::Announce, request).status();
}

absl::StatusOr<v1::ClaimReply> Link::ClaimRetained(const v1::RetainedBuffer& wanted) {
  return Call<v1::ClaimReply>(&Stub::ClaimRetained, wanted);
}

absl::Status Link::KeepRetained(const v1::KeepRequest& request) {
  return Call<v1::Empty>(&Stub::KeepRetained, request).status();
}

absl::Status Link::DropRetained(const v1::Selector& selector) {
  return Call<v1::Empty>(&Stub::DropRetained, selector).status();
}

absl::Status Link::AbortGroup(const v1::Selector& selector) {
  return Call<v1::Empty>(&Stub::AbortGroup, selector).status();
}

absl::StatusOr<v1::WatchReply> Link::Watch(const v1::WatchRequest& request) {
  return Call<v1::WatchReply>(&Stub::Watch, request, absl::Milliseconds(request.timeout_ms()));
}

absl::StatusOr<v1::RetainedReply> Link::ListRetained() {
  return Call<v1::RetainedReply>(&Stub::ListRetained, v1::Empty());
}

absl::StatusOr<v1::NodesReply> Link::ListNodes() {
  return Call<v1::NodesReply>(&Stub::ListNodes, v1::Empty());
}

absl::StatusOr<v1::StatusReply> Link::GetStatus() {
  return Call<v1::StatusReply>(&Stub::GetStatus, v1::Empty());
}

absl::StatusOr<v1::GroupsReply> Link::ListGroups(const std::string& name) {
  v1::GroupsRequest request;
  request.set_name(name);
  return Call<v1::GroupsReply>(&Stub::ListGroups, request);
}

absl::StatusOr<v1::AllocationsReply> Link::ListAllocations() {
  return Call<v1::AllocationsReply>(&Stub::ListAllocations, v1::Empty());
}

absl::StatusOr<v1::ClientsReply> Link::ListClients() {
  return Call<v1::ClientsReply>(&Stub::ListClients, v1::Empty());
}

}  // namespace symm::client
