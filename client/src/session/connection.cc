#include "client/src/session/connection.h"

#include <absl/time/clock.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel_posix.h>

#include <cerrno>

#include "platform/process.h"
#include "platform/text.h"
#include "proto/rules.h"
#include "symm/v1/daemon.grpc.pb.h"

namespace symm::client {
namespace {

using Stub = v1::Daemon::Stub;

// How long the daemon may take over what needs no other rank.
constexpr absl::Duration kPatience = absl::Seconds(10);

std::shared_ptr<grpc::Channel> ChannelOver(UniqueFd socket) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomInsecureChannelFromFd("symmd", socket.Release(), arguments);
}

}  // namespace

struct Connection::Rpc {
  explicit Rpc(UniqueFd socket)
      : guard(socket.get()), stub(v1::Daemon::NewStub(ChannelOver(std::move(socket)))) {}

  ForkGuard guard;
  std::unique_ptr<Stub> stub;
};

Connection::Connection(std::string runtime_dir, UniqueFd channel)
    : runtime_dir_(std::move(runtime_dir)),
      channel_(std::move(channel)),
      channel_guard_(channel_.get()) {}

Connection::~Connection() = default;

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(const std::string& runtime_dir,
                                                             const std::string& job_key) {
  const absl::Time deadline = absl::Now() + kPatience;
  SYMM_ASSIGN_OR_RETURN(UniqueFd channel,
                        Connect(runtime_dir, kChannelSocket, SOCK_SEQPACKET, deadline));
  std::unique_ptr<Connection> connection(new Connection(runtime_dir, std::move(channel)));

  v1::ChannelRequest request;
  request.mutable_hello()->set_protocol_version(kProtocolVersion);
  request.mutable_hello()->set_job_key(job_key);
  request.mutable_hello()->set_program(Printable(program_invocation_short_name, 64));
  const UniqueFd self = OpenPidFd(getpid());
  const int self_fd = self.get();
  SYMM_ASSIGN_OR_RETURN(const Answer welcome,
                        connection->Ask(request, {&self_fd, self.valid() ? 1U : 0U}));
  connection->token_ = welcome.reply.token();
  connection->client_id_ = welcome.reply.client_id();

  SYMM_ASSIGN_OR_RETURN(UniqueFd socket, Connect(runtime_dir, kGrpcSocket, SOCK_STREAM, deadline));
  connection->rpc_ = std::make_unique<Rpc>(std::move(socket));
  return connection;
}

absl::Status Connection::Broken(const absl::Status& cause) const {
  if (!absl::IsUnavailable(cause)) return cause;
  return Annotate(cause, "lost the connection to symmd in " + Quote(runtime_dir_));
}

absl::Status Connection::Silent() const {
  return Error(absl::StatusCode::kDeadlineExceeded,
               "symmd in %s did not answer within %s; it may be stopped", Quote(runtime_dir_),
               HumanDuration(kPatience));
}

absl::StatusOr<Connection::Answer> Connection::Ask(v1::ChannelRequest request,
                                                   std::span<const int> descriptors) {
  const std::scoped_lock lock(channel_mutex_);
  request.set_id(++last_request_);
  SYMM_RETURN_IF_ERROR(
      Broken(SendPacket(channel_.get(), request.SerializeAsString(), descriptors)));
  const absl::Time deadline = absl::Now() + kPatience;
  while (WaitReadable(channel_.get(), deadline)) {
    absl::StatusOr<std::optional<Packet>> received = ReceivePacket(channel_.get());
    if (!received.ok()) return Broken(received.status());
    std::optional<Packet>& packet = *received;
    Answer answer;
    if (!packet || !answer.reply.ParseFromString(packet->bytes)) continue;
    if (answer.reply.id() != request.id()) continue;
    if (!answer.reply.ok()) return FromProto(answer.reply.error());
    SYMM_RETURN_IF_ERROR(packet->damage);
    answer.descriptors = std::move(packet->descriptors);
    return answer;
  }
  return Silent();
}

absl::StatusOr<std::vector<uint64_t>> Connection::Deposit(std::span<const int> descriptors) {
  v1::ChannelRequest request;
  request.mutable_deposit();
  SYMM_ASSIGN_OR_RETURN(const Answer answer, Ask(request, descriptors));
  const auto& tickets = answer.reply.tickets();
  if (std::cmp_not_equal(tickets.size(), descriptors.size())) {
    return absl::InternalError("a descriptor did not reach symmd");
  }
  return std::vector<uint64_t>(tickets.begin(), tickets.end());
}

absl::StatusOr<std::vector<UniqueFd>> Connection::Fetch(const v1::ChannelRequest::Fetch& fetch) {
  v1::ChannelRequest request;
  *request.mutable_fetch() = fetch;
  SYMM_ASSIGN_OR_RETURN(Answer answer, Ask(request, {}));
  if (std::cmp_not_equal(answer.descriptors.size(), fetch.multicast() ? 1 : fetch.items_size())) {
    return absl::InternalError("a descriptor from symmd did not arrive");
  }
  return std::move(answer.descriptors);
}

template <typename Reply, typename Method, typename Request>
absl::StatusOr<Reply> Connection::Call(Method method, const Request& request, absl::Duration wait) {
  const absl::Time start = absl::Now();
  grpc::ClientContext context;
  context.AddMetadata(kTokenMetadata, token_);
  context.set_deadline(absl::ToChronoTime(start + wait + kPatience));
  Reply reply;
  const grpc::Status result = (*rpc_->stub.*method)(&context, request, &reply);
  if (result.ok()) return reply;
  const absl::Status error(static_cast<absl::StatusCode>(result.error_code()),
                           Printable(result.error_message(), 2048));
  const bool silent = absl::IsDeadlineExceeded(error) && absl::Now() > start + wait + kPatience / 2;
  return silent ? Silent() : Broken(error);
}

absl::StatusOr<v1::JoinReply> Connection::Join(const v1::JoinRequest& request) {
  return Call<v1::JoinReply>(&Stub::Join, request, absl::Milliseconds(request.timeout_ms()));
}

absl::StatusOr<v1::JoinReply> Connection::Split(const v1::SplitRequest& request) {
  return Call<v1::JoinReply>(&Stub::Split, request,
                             absl::Milliseconds(request.join().timeout_ms()));
}

absl::Status Connection::Leave(const v1::MemberId& member) {
  return Call<v1::Empty>(&Stub::Leave, member).status();
}

absl::Status Connection::Abort(const v1::MemberId& member) {
  return Call<v1::Empty>(&Stub::Abort, member).status();
}

absl::StatusOr<v1::RendezvousReply> Connection::Rendezvous(const v1::RendezvousRequest& request) {
  return Call<v1::RendezvousReply>(&Stub::Rendezvous, request,
                                   absl::Milliseconds(request.timeout_ms()));
}

absl::Status Connection::Confirm(const v1::ConfirmRequest& request, absl::Duration timeout) {
  return Call<v1::Empty>(&Stub::Confirm, request, timeout).status();
}

absl::StatusOr<v1::MulticastReply> Connection::Multicast(const v1::MulticastRequest& request) {
  return Call<v1::MulticastReply>(&Stub::Multicast, request,
                                  absl::Milliseconds(request.timeout_ms()) + kMulticastPatience);
}

absl::StatusOr<v1::ReleaseReply> Connection::Release(const v1::ReleaseRequest& request) {
  return Call<v1::ReleaseReply>(&Stub::Release, request);
}

absl::StatusOr<v1::StatusReply> Connection::GetStatus() {
  return Call<v1::StatusReply>(&Stub::GetStatus, v1::Empty());
}

absl::StatusOr<v1::GroupsReply> Connection::ListGroups() {
  return Call<v1::GroupsReply>(&Stub::ListGroups, v1::Empty());
}

absl::StatusOr<v1::AllocationsReply> Connection::ListAllocations() {
  return Call<v1::AllocationsReply>(&Stub::ListAllocations, v1::Empty());
}

absl::StatusOr<v1::ClientsReply> Connection::ListClients() {
  return Call<v1::ClientsReply>(&Stub::ListClients, v1::Empty());
}

}  // namespace symm::client
