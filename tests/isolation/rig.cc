#include "tests/isolation/rig.h"

#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "platform/random.h"
#include "proto/abi/status_page.h"

namespace symm::test {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(20);

void Check(bool done, const char* what) {
  if (!done) Must(SystemError(errno, what));
}

std::vector<std::string> WithAdminDir(std::vector<std::string> flags, const TempDir& dir) {
  // Open to all, so that only the socket's own mode keeps users out.
  Check(chmod(dir.path().c_str(), 0755) == 0, "open the admin directory");
  flags.insert(flags.end(), {"--admin-dir", dir.path()});
  return flags;
}

}  // namespace

std::string ObstacleToOtherUsers() {
  if (geteuid() != 0) return "only root can act as other users";
  const Outcome outcome = RunToEnd(Under(kAlice, {Program("symmctl"), "--version"}));
  return outcome.exit_code == 0 ? "" : "other users cannot run this build: " + outcome.errors;
}

std::vector<std::string> Under(uid_t uid, std::vector<std::string> command) {
  if (uid == geteuid()) return command;
  const std::string id = std::to_string(uid);
  command.insert(command.begin(),
                 {"env", "setpriv", "--reuid", id, "--regid", id, "--clear-groups"});
  return command;
}

ScopedUid::ScopedUid(uid_t uid) { Check(seteuid(uid) == 0, "change the user"); }

ScopedUid::~ScopedUid() {
  if (seteuid(before_) != 0) std::abort();
  prctl(PR_SET_DUMPABLE, 1);
}

v1::ChannelRequest RawChannel::Hello(const std::string& job_key) {
  v1::ChannelRequest request;
  request.mutable_hello()->set_protocol_version(kProtocolVersion);
  request.mutable_hello()->set_instance(RandomKey());
  request.mutable_hello()->set_job_key(job_key);
  return request;
}

v1::ChannelRequest RawChannel::Deposit() {
  v1::ChannelRequest request;
  request.mutable_deposit();
  return request;
}

absl::Status RawChannel::Send(const v1::ChannelRequest& request,
                              const std::vector<int>& fds) const {
  WaitFor(fd(), POLLOUT, absl::Now() + kPatience);
  return SendPacket(fd(), request.SerializeAsString(), fds);
}

absl::StatusOr<v1::ChannelReply> RawChannel::Read() const {
  WaitReadable(fd(), absl::Now() + kPatience);
  SYMM_ASSIGN_OR_RETURN(const std::optional<Packet> packet, ReceivePacket(fd()));
  v1::ChannelReply reply;
  if (!packet || !reply.ParseFromString(packet->bytes)) return absl::UnknownError("no reply");
  if (!reply.ok()) return FromProto(reply.error());
  return reply;
}

absl::StatusOr<v1::ChannelReply> RawChannel::Ask(const v1::ChannelRequest& request,
                                                 const std::vector<int>& fds) const {
  Send(request, fds).IgnoreError();  // A refusal may have come first.
  return Read();
}

bool IsHungUp(int socket) { return WaitFor(socket, POLLRDHUP, absl::Now() + kPatience); }

void SendAnyhow(int socket, std::string bytes, const std::vector<int>& fds) {
  const size_t size = fds.size() * sizeof(int);
  std::vector<char> control(CMSG_SPACE(size));
  const cmsghdr header{CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(control.data(), &header, sizeof(header));
  std::copy_n(reinterpret_cast<const char*>(fds.data()), size, control.data() + CMSG_LEN(0));
  iovec data{bytes.data(), bytes.size()};
  const msghdr message{nullptr, 0, &data, 1, control.data(), control.size(), 0};
  Check(sendmsg(socket, &message, MSG_NOSIGNAL) >= 0, "send");
}

UniqueFd LingeringSocket(std::vector<UniqueFd>& far_end) {
  const auto open = [] { return UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); };
  const int listener = far_end.emplace_back(open()).get();
  UniqueFd near_end = open();
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const linger hour{1, 3600};
  Check(bind(listener, generic, size) == 0 && listen(listener, 1) == 0 &&
            getsockname(listener, generic, &size) == 0 &&
            connect(near_end.get(), generic, size) == 0 &&
            setsockopt(near_end.get(), SOL_SOCKET, SO_LINGER, &hour, sizeof(hour)) == 0,
        "make a lingering socket");
  const std::string filling(1 << 20, 'x');
  while (send(near_end.get(), filling.data(), filling.size(), MSG_DONTWAIT) > 0) {
  }
  return near_end;
}

UniqueFd NewPage() { return Must(CreateSealedMemory("page", abi::kStatusPageBytes)); }

v1::JoinRequest JoinRequest(DaemonStub& link, const UniqueFd& memory, const std::string& name,
                            int size, int rank) {
  v1::JoinRequest request;
  request.set_name(name);
  request.set_size(size);
  request.set_rank(rank);
  request.set_timeout_ms(60'000);
  request.mutable_device()->set_uuid("host");
  request.set_status_page_ticket(Must(link.Deposit(memory.get())));
  return request;
}

v1::RendezvousRequest OfferRequest(DaemonStub& link, const UniqueFd& memory,
                                   const v1::JoinReply& group, uint64_t number) {
  v1::RendezvousRequest request;
  request.mutable_member()->set_group_id(group.group_id());
  request.mutable_member()->set_rank(group.rank());
  request.set_number(number);
  request.set_name("kv");
  request.set_timeout_ms(60'000);
  request.mutable_offer()->set_kind(v1::HANDLE_KIND_MEMFD);
  for (const uint64_t ticket : Must(link.Deposit(std::array{memory.get(), memory.get()}))) {
    v1::Region& region = *request.mutable_offer()->add_regions();
    region.set_segment_bytes(abi::kStatusPageBytes);
    region.set_bytes(64);
    request.add_tickets(ticket);
  }
  return request;
}

v1::KeepRequest KeepRequest(DaemonStub& link, const UniqueFd& memory, const std::string& name) {
  return KeepRequest(Must(link.Deposit(memory.get())), name);
}

v1::KeepRequest KeepRequest(uint64_t ticket, const std::string& name) {
  v1::KeepRequest request;
  request.set_ticket(ticket);
  v1::RetainedBuffer& buffer = *request.mutable_buffer();
  buffer.set_name(name);
  buffer.set_device("host");
  buffer.set_bytes(abi::kStatusPageBytes);
  buffer.set_segment_bytes(abi::kStatusPageBytes);
  buffer.set_lifetime_ms(60'000);
  buffer.set_kind(v1::HANDLE_KIND_MEMFD);
  buffer.set_key(RandomKey());
  return request;
}

SharedNode::SharedNode(std::vector<std::string> flags)
    : daemon_(WithAdminDir(std::move(flags), admin_dir_), {}) {
  Check(chmod(daemon_.dir(), 0755) == 0, "open the runtime directory");
}

Environment SharedNode::environment() const {
  Environment environment = daemon_.environment();
  environment["SYMM_ADMIN_DIR"] = admin_dir_.path();
  return environment;
}

UniqueFd SharedNode::Dial(const char* socket, uid_t uid) const {
  const ScopedUid as(uid);
  const int type = std::string_view(socket) == kGrpcSocket ? SOCK_STREAM : SOCK_SEQPACKET;
  return Must(symm::Connect(daemon_.dir(), socket, type, absl::Now() + kPatience));
}

absl::StatusOr<std::unique_ptr<DaemonStub>> SharedNode::Open(uid_t uid,
                                                             const std::string& job_key) const {
  const ScopedUid as(uid);
  return DaemonStub::Open({daemon_.dir(), job_key, RandomKey(), kPatience});
}

Client SharedNode::Connect(uid_t uid) const {
  const ScopedUid as(uid);
  return Client(daemon_.dir());
}

Outcome SharedNode::Ctl(uid_t uid, std::vector<std::string> arguments, Environment extra) const {
  arguments.insert(arguments.begin(), Program("symmctl"));
  extra.merge(environment());
  return RunToEnd(Under(uid, std::move(arguments)), std::move(extra));
}

std::string SharedNode::TryAJob(uid_t uid) const {
  std::string wrong;
  const std::string said = Said([&] {
    const Client client = Connect(uid);
    wrong = Team(client, {.name = "trial", .size = 2, .device = kHost}, 4096).Run({.count = 100});
  });
  return said == "SYMM_OK" ? wrong : said;
}

void SharedNode::WhileStopped(const std::function<void()>& act) {
  daemon_.process().Signal(SIGSTOP);
  siginfo_t stopped{};
  waitid(P_PID, daemon_.process().pid(), &stopped, WSTOPPED | WEXITED | WNOWAIT);
  const absl::Cleanup resume = [&] { daemon_.process().Signal(SIGCONT); };
  act();
}

}  // namespace symm::test
