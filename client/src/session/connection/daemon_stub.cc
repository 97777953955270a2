#include "client/src/session/connection/daemon_stub.h"

#include <absl/time/clock.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel_posix.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "client/src/session/connection/cancellation.h"
#include "client/src/session/connection/grpc_runtime.h"
#include "client/src/session/connection/trust.h"
#include "platform/process.h"
#include "platform/running_time.h"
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

absl::StatusOr<UniqueFd> ConnectToDaemon(const DaemonAddress& address, const std::string& dir,
                                         const char* name, int type) {
  SYMM_ASSIGN_OR_RETURN(UniqueFd socket, Connect(dir, name, type, absl::Now() + address.patience));
  SYMM_RETURN_IF_ERROR(CheckDaemon(socket.get(), dir, address.daemon_uid));
  return socket;
}

pid_t PeerPid(int socket) { return PeerCredentials(socket).value_or(ucred{}).pid; }

absl::Time NextTick() { return absl::Now() + RunningTime::kTick; }

bool MayBeLoss(absl::StatusCode code) {
  using enum absl::StatusCode;
  return std::ranges::count(
             std::array{kUnavailable, kUnauthenticated, kCancelled, kUnknown, kInternal}, code) > 0;
}

WaitLimit LimitOf(const v1::JoinRequest& request, uint64_t group_id) {
  return {absl::Milliseconds(request.timeout_ms()), {}, group_id, request.key()};
}

void NameRank(const v1::MemberId& member, v1::ChannelRequest::Rank& rank) {
  rank.set_group_id(member.group_id());
  rank.set_rank(member.rank());
}

}  // namespace

struct DaemonStub::Rpc {
  explicit Rpc(UniqueFd socket)
      : guard(socket.get()), stub(v1::Daemon::NewStub(ChannelOver(std::move(socket)))) {}

  ForkGuard guard;
  std::unique_ptr<Stub> stub;
};

struct DaemonStub::OpenCall {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  grpc::Status result;
};

// One wait for the daemon.
class DaemonStub::Wait {
 public:
  explicit Wait(DaemonStub& stub, absl::Duration rightly = absl::ZeroDuration())
      : stub_(stub), limit_(rightly + stub.address_.patience) {}

  // Call it after each tick. An error says why to wait no more.
  absl::Status GoOn() {
    // The daemon answers a cancelled call at once, and its answer may be that it is too late.
    constexpr absl::Duration kTimeToAnswer = absl::Seconds(1);
    if (stub_.address_.closing.stop_requested())
      return absl::DeadlineExceededError("the client has been closed");
    // It may have been suspended with the job that started it.
    if (stub_.address_.is_private && IsStopped(stub_.daemon_pid_)) kill(stub_.daemon_pid_, SIGCONT);
    if (absl::Status cause = Cancellation::CheckCurrent(); !cause.ok()) {
      cancelled_at_ = std::min(cancelled_at_, elapsed());
      if (elapsed() >= cancelled_at_ + kTimeToAnswer) return cause;
    }
    return elapsed() < limit_ ? absl::OkStatus() : stub_.Silent();
  }

  absl::Duration elapsed() { return clock_.Elapsed(); }

 private:
  DaemonStub& stub_;
  const absl::Duration limit_;
  RunningTime clock_;
  absl::Duration cancelled_at_ = absl::InfiniteDuration();
};

DaemonStub::DaemonStub(DaemonAddress address, UniqueFd channel)
    : address_(std::move(address)),
      channel_(std::move(channel)),
      daemon_pid_(PeerPid(channel_.fd.get())) {}

DaemonStub::~DaemonStub() = default;

absl::StatusOr<std::unique_ptr<DaemonStub>> DaemonStub::Open(const DaemonAddress& address) {
  SYMM_RETURN_IF_ERROR(CheckProtobuf());
  SYMM_ASSIGN_OR_RETURN(
      UniqueFd channel,
      ConnectToDaemon(address, address.admin_dir.value_or(address.runtime_dir),
                      address.admin_dir.has_value() ? kAdminSocket : kChannelSocket,
                      SOCK_SEQPACKET));
  std::unique_ptr<DaemonStub> stub(new DaemonStub(address, std::move(channel)));

  v1::ChannelRequest request;
  v1::ChannelRequest::Hello& hello = *request.mutable_hello();
  hello.set_protocol_version(kProtocolVersion);
  hello.set_job_key(address.job_key);
  hello.set_program(Printable(program_invocation_short_name, 64));
  hello.set_instance(address.instance);
  if (address.instance >> 32 == ImageId()) hello.set_image(ImageId());
  const UniqueFd self = OpenPidFd(getpid());
  const int self_fd = self.get();
  SYMM_ASSIGN_OR_RETURN(const Answer welcome,
                        stub->Ask(request, {&self_fd, self.valid() ? 1U : 0U}));
  stub->token_ = welcome.reply.token();
  stub->across_nodes_ = welcome.reply.across_nodes();
  SYMM_RETURN_IF_ERROR(stub->Dial().status());
  return stub;
}

absl::StatusOr<std::shared_ptr<DaemonStub::Rpc>> DaemonStub::Dial(const Rpc* dropped) {
  const MutexLock lock(rpc_mutex_);
  if (rpc_.get() != dropped) return rpc_;
  SYMM_ASSIGN_OR_RETURN(UniqueFd socket,
                        ConnectToDaemon(address_, address_.runtime_dir, kGrpcSocket, SOCK_STREAM));
  SYMM_RETURN_IF_ERROR(PrepareGrpc());
  // A daemon that was still going to the background has another pid by now.
  daemon_pid_ = PeerPid(socket.get());
  return rpc_ = std::make_shared<Rpc>(std::move(socket));
}

absl::Status DaemonStub::Lost() const {
  return absl::UnavailableError("lost the connection to symmd in " + Quote(address_.runtime_dir));
}

bool DaemonStub::AwaitHangUp(absl::Time deadline) {
  if (WaitFor(channel_.fd.get(), POLLRDHUP, deadline)) broken_ = true;
  return broken_;
}

void DaemonStub::HangUp(bool farewell) {
  v1::ChannelRequest request;
  request.mutable_farewell();
  // If the daemon ended before it read this, the next would wait for the client to come back.
  if (farewell && SendPacket(channel_.fd.get(), request.SerializeAsString(), {}).ok()) {
    for (RunningTime clock; !silent_ && !AwaitHangUp(NextTick());) {
      if (clock.Elapsed() >= address_.patience || IsStopped(daemon_pid_)) break;
    }
  }
  shutdown(channel_.fd.get(), SHUT_RDWR);
}

// A daemon that goes closes both sockets, in either order.
absl::Status DaemonStub::OfTransport(const absl::Status& cause) {
  if (!MayBeLoss(cause.code())) return cause;
  for (Wait wait(*this); !AwaitHangUp(NextTick());) {
    if (wait.GoOn().ok()) continue;
    return Error(absl::StatusCode::kUnavailable, "the call did not reach symmd in %s: %s",
                 Quote(address_.runtime_dir), cause.message());
  }
  return Lost();
}

absl::Status DaemonStub::Silent() {
  silent_ = true;
  return Error(absl::StatusCode::kDeadlineExceeded,
               "symmd in %s did not answer within %s; it may be stopped",
               Quote(address_.runtime_dir), HumanDuration(address_.patience));
}

absl::Status DaemonStub::Send(const v1::ChannelRequest& request, std::span<const int> descriptors) {
  const std::string bytes = request.SerializeAsString();
  Wait wait(*this);
  while (true) {
    const absl::Status sent = SendPacket(channel_.fd.get(), bytes, descriptors);
    // A daemon that refuses a connection says why, and hangs up without reading.
    if (sent.ok() || request.has_hello()) return absl::OkStatus();
    if (sent != NoRoomForPacket()) return OfTransport(sent);
    WaitFor(channel_.fd.get(), POLLOUT, NextTick());
    SYMM_RETURN_IF_ERROR(wait.GoOn());
  }
}

absl::StatusOr<DaemonStub::Answer> DaemonStub::Ask(v1::ChannelRequest request,
                                                   std::span<const int> descriptors) {
  Wait wait(*this);
  const auto go_on = [&] {
    SYMM_RETURN_IF_ERROR(wait.GoOn());
    const bool gives_up = request.has_leave() || request.has_abort();
    return gives_up && (silent_ || IsStopped(daemon_pid_)) ? Silent() : absl::OkStatus();
  };
  std::unique_lock lock(channel_mutex_, std::defer_lock);
  while (!lock.try_lock_for(absl::ToChronoMilliseconds(RunningTime::kTick)))
    SYMM_RETURN_IF_ERROR(go_on());
  request.set_id(++last_request_);
  SYMM_RETURN_IF_ERROR(Send(request, descriptors));
  while (true) {
    while (!WaitReadable(channel_.fd.get(), NextTick())) SYMM_RETURN_IF_ERROR(go_on());
    absl::StatusOr<std::optional<Packet>> received = ReceivePacket(channel_.fd.get());
    if (!received.ok()) return OfTransport(received.status());
    std::optional<Packet>& packet = *received;
    Answer answer;
    if (!packet || !answer.reply.ParseFromString(packet->bytes)) continue;
    silent_ = false;
    if (answer.reply.id() != request.id() && !request.has_hello()) continue;
    if (!answer.reply.ok()) return FromProto(answer.reply.error());
    SYMM_RETURN_IF_ERROR(packet->damage);
    answer.descriptors = std::move(packet->descriptors);
    return answer;
  }
}

// It does no harm to say it twice.
absl::Status DaemonStub::GiveUp(const v1::ChannelRequest& request) {
  if (!silent_ || WaitReadable(channel_.fd.get(), absl::InfinitePast())) {
    absl::Status answered = Ask(request).status();
    if (!absl::IsDeadlineExceeded(answered)) return answered;
  }
  return Send(request);
}

absl::Status DaemonStub::Leave(const v1::MemberId& member, bool keeps_windows) {
  v1::ChannelRequest request;
  NameRank(member, *request.mutable_leave());
  request.mutable_leave()->set_keeps_windows(keeps_windows);
  return GiveUp(request);
}

absl::Status DaemonStub::Abort(const v1::MemberId& member) {
  v1::ChannelRequest request;
  NameRank(member, *request.mutable_abort());
  return GiveUp(request);
}

absl::Status DaemonStub::Withdraw(const v1::ChannelRequest::Withdraw& withdrawal) {
  v1::ChannelRequest request;
  *request.mutable_withdraw() = withdrawal;
  return Send(request);
}

// The daemon may answer the first in the same round of its loop as it finds a hang-up.
absl::Status DaemonStub::Synchronize() {
  SYMM_RETURN_IF_ERROR(Deposit(std::span<const int>()).status());
  return Deposit(std::span<const int>()).status();
}

absl::StatusOr<std::vector<uint64_t>> DaemonStub::Deposit(std::span<const int> descriptors) {
  v1::ChannelRequest request;
  request.mutable_deposit();
  SYMM_ASSIGN_OR_RETURN(const Answer answer, Ask(request, descriptors));
  const auto& tickets = answer.reply.tickets();
  if (std::cmp_not_equal(tickets.size(), descriptors.size())) {
    return absl::InternalError("a descriptor did not reach symmd");
  }
  return std::vector<uint64_t>(tickets.begin(), tickets.end());
}

absl::StatusOr<uint64_t> DaemonStub::Deposit(int descriptor) {
  SYMM_ASSIGN_OR_RETURN(const std::vector<uint64_t> tickets, Deposit(std::array{descriptor}));
  return tickets.front();
}

absl::StatusOr<std::vector<UniqueFd>> DaemonStub::Fetch(const v1::ChannelRequest::Fetch& fetch) {
  v1::ChannelRequest request;
  *request.mutable_fetch() = fetch;
  SYMM_ASSIGN_OR_RETURN(Answer answer, Ask(request));
  if (std::cmp_not_equal(answer.descriptors.size(), std::max(fetch.items_size(), 1))) {
    return absl::InternalError("a descriptor from symmd did not arrive");
  }
  return std::move(answer.descriptors);
}

// gRPC's own deadline would count the time for which this process is suspended.
absl::Status DaemonStub::Await(OpenCall& call, const WaitLimit& limit) {
  Wait wait(*this, limit.timeout + limit.more);
  void* tag = nullptr;
  bool ok = false;
  if (limit.until != nullptr) {
    const std::stop_callback cancel(*limit.until, [&] { call.context.TryCancel(); });
    call.queue.Next(&tag, &ok);
    const bool given_up = !call.result.ok() && limit.until->stop_requested();
    return given_up ? absl::CancelledError("the call was given up") : absl::OkStatus();
  }
  while (call.queue.AsyncNext(&tag, &ok, absl::ToChronoTime(NextTick())) ==
         grpc::CompletionQueue::TIMEOUT) {
    if (absl::Status ended = wait.GoOn(); !ended.ok()) {
      call.context.TryCancel();
      call.queue.Next(&tag, &ok);
      return call.result.ok() ? absl::OkStatus() : ended;
    }
    if ((limit.group_id == 0 && limit.key == 0) || wait.elapsed() < limit.timeout) continue;
    v1::ChannelRequest overdue;
    overdue.mutable_overdue()->set_group_id(limit.group_id);
    overdue.mutable_overdue()->set_key(limit.key);
    // A daemon that has not read the last one needs no other.
    if (!HasUnreadPackets(channel_.fd.get()))
      SendPacket(channel_.fd.get(), overdue.SerializeAsString(), {}).IgnoreError();
  }
  silent_ = false;
  return absl::OkStatus();
}

absl::Status DaemonStub::Exchange(absl::FunctionRef<void(Rpc&, OpenCall&)> start,
                                  const WaitLimit& limit) {
  SYMM_ASSIGN_OR_RETURN(std::shared_ptr<Rpc> rpc, Dial());
  for (bool repeated = false;; repeated = true) {
    OpenCall call;
    call.context.AddMetadata(kTokenMetadata, token_);
    start(*rpc, call);
    SYMM_RETURN_IF_ERROR(Await(call, limit));
    absl::Status status(static_cast<absl::StatusCode>(call.result.error_code()),
                        Printable(call.result.error_message(), 2048));
    if (!MayBeLoss(status.code()) || call.result.error_details() == kVerdictDetails) return status;
    // A daemon that is going answers no more.
    SYMM_RETURN_IF_ERROR(Synchronize());
    if (repeated) {
      return Error(absl::StatusCode::kUnavailable, "the call did not reach symmd in %s: %s",
                   Quote(address_.runtime_dir), status.message());
    }
    absl::StatusOr<std::shared_ptr<Rpc>> next = Dial(rpc.get());
    if (!next.ok()) return OfTransport(next.status());
    rpc = *std::move(next);
  }
}

template <typename Reply, typename Method, typename Request>
absl::StatusOr<Reply> DaemonStub::Call(Method method, const Request& request,
                                       const WaitLimit& limit) {
  Reply reply;
  const auto start = [&](Rpc& rpc, OpenCall& call) {
    // The reader lives in the call's arena.
    (*rpc.stub.*method)(&call.context, request, &call.queue)->Finish(&reply, &call.result, &call);
  };
  SYMM_RETURN_IF_ERROR(Exchange(start, limit));
  return reply;
}

absl::StatusOr<v1::JoinReply> DaemonStub::Join(const v1::JoinRequest& request) {
  return Call<v1::JoinReply>(&Stub::AsyncJoin, request, LimitOf(request, 0));
}

absl::StatusOr<v1::JoinReply> DaemonStub::Shrink(const v1::JoinRequest& request) {
  return Call<v1::JoinReply>(&Stub::AsyncShrink, request,
                             LimitOf(request, request.succession().member().group_id()));
}

absl::StatusOr<v1::JoinReply> DaemonStub::Split(const v1::SplitRequest& request) {
  return Call<v1::JoinReply>(&Stub::AsyncSplit, request,
                             LimitOf(request.join(), request.member().group_id()));
}

absl::StatusOr<v1::RendezvousReply> DaemonStub::Rendezvous(const v1::RendezvousRequest& request) {
  const absl::Duration timeout = absl::Milliseconds(request.timeout_ms());
  // An offer that is held back gets its whole timeout afresh once it is made.
  return Call<v1::RendezvousReply>(
      &Stub::AsyncRendezvous, request,
      {timeout, request.earlier_groups().empty() ? absl::ZeroDuration() : timeout,
       request.member().group_id(), 0});
}

absl::Status DaemonStub::Confirm(const v1::ConfirmRequest& request, absl::Duration timeout) {
  return Call<v1::Empty>(&Stub::AsyncConfirm, request,
                         {timeout, {}, request.member().group_id(), 0})
      .status();
}

absl::StatusOr<v1::MulticastReply> DaemonStub::Multicast(const v1::MulticastRequest& request) {
  return Call<v1::MulticastReply>(&Stub::AsyncMulticast, request,
                                  {absl::Milliseconds(request.timeout_ms()), kMulticastPatience,
                                   request.member().group_id(), 0});
}

absl::StatusOr<v1::ReleaseReply> DaemonStub::Release(const v1::ReleaseRequest& request) {
  return Call<v1::ReleaseReply>(&Stub::AsyncRelease, request);
}

absl::StatusOr<v1::ExportsReply> DaemonStub::ExchangeExports(const v1::ExportsRequest& request,
                                                             const std::stop_token& stop) {
  return Call<v1::ExportsReply>(&Stub::AsyncExchangeExports, request, {.until = &stop});
}

absl::Status DaemonStub::Announce(const v1::AnnounceRequest& request) {
  return Call<v1::Empty>(&Stub::AsyncAnnounce, request).status();
}

absl::StatusOr<v1::ClaimReply> DaemonStub::ClaimRetained(const v1::RetainedBuffer& wanted) {
  return Call<v1::ClaimReply>(&Stub::AsyncClaimRetained, wanted);
}

absl::Status DaemonStub::KeepRetained(const v1::KeepRequest& request) {
  return Call<v1::Empty>(&Stub::AsyncKeepRetained, request).status();
}

absl::Status DaemonStub::DropRetained(const v1::Selector& selector) {
  return Call<v1::Empty>(&Stub::AsyncDropRetained, selector).status();
}

absl::Status DaemonStub::AbortGroup(const v1::Selector& selector) {
  return Call<v1::Empty>(&Stub::AsyncAbortGroup, selector).status();
}

absl::StatusOr<v1::WatchReply> DaemonStub::Watch(const v1::WatchRequest& request) {
  return Call<v1::WatchReply>(&Stub::AsyncWatch, request,
                              {absl::Milliseconds(request.timeout_ms())});
}

absl::StatusOr<v1::RetainedReply> DaemonStub::ListRetained() {
  return Call<v1::RetainedReply>(&Stub::AsyncListRetained, v1::Empty());
}

absl::StatusOr<v1::NodesReply> DaemonStub::ListNodes() {
  return Call<v1::NodesReply>(&Stub::AsyncListNodes, v1::Empty());
}

absl::StatusOr<v1::StatusReply> DaemonStub::GetStatus() {
  return Call<v1::StatusReply>(&Stub::AsyncGetStatus, v1::Empty());
}

absl::StatusOr<v1::GroupsReply> DaemonStub::ListGroups(const std::string& name) {
  v1::GroupsRequest request;
  request.set_name(name);
  return Call<v1::GroupsReply>(&Stub::AsyncListGroups, request);
}

absl::StatusOr<v1::AllocationsReply> DaemonStub::ListAllocations() {
  return Call<v1::AllocationsReply>(&Stub::AsyncListAllocations, v1::Empty());
}

absl::StatusOr<v1::ClientsReply> DaemonStub::ListClients() {
  return Call<v1::ClientsReply>(&Stub::AsyncListClients, v1::Empty());
}

}  // namespace symm::client
