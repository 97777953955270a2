// Plays several clients against the handle channel's server, over real sockets: requests, rubbish,
// descriptors of every kind, replies left unread, and hang-ups. One well-behaved client must be
// served throughout.

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "daemon/core/inspect/listing.h"
#include "daemon/rpc/channel_server.h"
#include "platform/process.h"
#include "platform/shared_memory.h"
#include "proto/rules.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace symm::fuzz {
namespace {

constexpr uint64_t kBytes = 4096;
constexpr size_t kMostDescriptors = kMaxPacketDescriptors + 8;
constexpr const char* kWitnessKey = "the witness";

// What is too slow to make for each input.
struct Fixtures {
  Fixtures() {
    spdlog::set_level(spdlog::level::off);
    google::protobuf::SetLogHandler(nullptr);
    std::string dir = std::filesystem::temp_directory_path() / "symm-fuzz-XXXXXX";
    Require(mkdtemp(dir.data()) != nullptr, "there is a temporary directory");
    state_file = *daemon::StateFile::Open(dir);
    std::filesystem::remove_all(dir);
    const pid_t child = *Spawn({.arguments = {"true"}});
    dead_process = OpenPidFd(child);
    waitpid(child, nullptr, 0);
  }

  std::unique_ptr<daemon::StateFile> state_file;
  UniqueFd dead_process;
};

std::pair<UniqueFd, UniqueFd> SocketPair() {
  int ends[2];
  Require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0,
          "there are descriptors to spare");
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

// Unlike SendPacket, it keeps to no limit.
void SendAnyhow(int socket, std::string bytes, const std::vector<UniqueFd>& descriptors) {
  alignas(cmsghdr) char control[CMSG_SPACE(kMostDescriptors * sizeof(int))] = {};
  iovec data{bytes.data(), bytes.size()};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  if (!descriptors.empty()) {
    message.msg_control = control;
    message.msg_controllen = CMSG_SPACE(descriptors.size() * sizeof(int));
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(descriptors.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    for (size_t i = 0; i < descriptors.size(); ++i) {
      const int fd = descriptors[i].get();
      std::memcpy(CMSG_DATA(header) + (i * sizeof(fd)), &fd, sizeof(fd));
    }
  }
  sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ino_t InodeOf(const UniqueFd& fd) {
  struct stat file{};
  fstat(fd.get(), &file);
  return file.st_ino;
}

struct Actor {
  UniqueFd socket;
  daemon::ClientId client = 0;
  uint64_t ticket = 0;  // The latest.
};

class Node {
 public:
  Node(const Fixtures& fixtures, Input& input, Reach& reach)
      : fixtures_(fixtures), input_(input), reach_(reach) {
    Connect(witness_, daemon::Listener::kChannel);
    SendAnyhow(witness_.socket.get(), Hello(kWitnessKey).SerializeAsString(), {});
    Read(witness_);
    std::vector<UniqueFd> memory;
    secret_ = InodeOf(memory.emplace_back(*CreateSealedMemory("secret", kBytes)));
    witness_.ticket = registry_.Deposit(witness_.client, std::move(memory))->front();
    Require(Retain(witness_), "the witness has a buffer");
  }

  void Step() {
    Actor& actor = actors_[input_.Below(actors_.size())];
    v1::ChannelRequest request;
    if (!actor.socket.valid()) {
      Connect(actor, input_.OneIn(8) ? daemon::Listener::kAdmin : daemon::Listener::kChannel);
      if (!input_.OneIn(8)) Send(actor, Hello(""), input_.Below(2), &Node::SomeProcess);
      return;
    }
    switch (input_.Below(10)) {
      case 0:
      case 1:
      case 2:
        request.mutable_deposit();
        return Send(actor, request, input_.OneIn(8) ? input_.Byte() : 1, &Node::SomeMemory);
      case 3:
        reach_.retained += Retain(actor) ? 1 : 0;
        [[fallthrough]];
      case 4:
        return Send(actor, Fetch(), input_.OneIn(16) ? 1 : 0, &Node::SomeMemory);
      case 5:
        return Send(actor, Hello(input_.Text()), input_.Below(3), &Node::SomeProcess);
      case 6:
        return SendAnyhow(actor.socket.get(), input_.Bytes(input_.Byte()),
                          Several(input_.Below(3), &Node::Anything));
      case 7:
        request.mutable_farewell();
        return Send(actor, request, input_.OneIn(8) ? 1 : 0, &Node::Anything);
      case 8:
        if (!input_.OneIn(4)) return Read(actor);
        for (int left = 2 * input_.Byte(); left > 0; --left) {
          SendAnyhow(actor.socket.get(), Fetch().SerializeAsString(), {});
          Serve();
        }
        return;
      default:
        if (input_.OneIn(2)) return AskAsWitness();
        if (input_.OneIn(4))
          shutdown(actor.socket.get(), input_.Below(3));
        else
          actor = {};
    }
  }

  void Finish() {
    AskAsWitness();
    actors_ = {};
    witness_ = {};
    for (int turn = 0; turn < 10'000 && !server_.idle(); ++turn) Serve();
    Require(server_.idle(), "every connection is dropped once its client has closed it");
    Require(server_.Tend(absl::InfiniteFuture()) == absl::InfiniteFuture(),
            "an empty server sleeps");
    const v1::StatusReply status = *registry_.List(daemon::kDaemon, {}, daemon::Summarise);
    Require(status.clients() + status.descriptors() == 0, "a client's deposits go with it");
  }

 private:
  using Maker = UniqueFd (Node::*)();

  UniqueFd Anything() {
    switch (input_.Below(8)) {
      case 0:
        return *CreateSealedMemory("sealed", kBytes);
      case 1:
        return UniqueFd(memfd_create("unsealed", MFD_CLOEXEC));
      case 2:
        return std::move(OpenPipe()->read_end);
      case 3: {
        auto [near, far] = SocketPair();
        SendAnyhow(far.get(), "nested", Several(1, &Node::SomeMemory));
        return std::move(near);
      }
      case 4:
        return UniqueFd(eventfd(1, EFD_CLOEXEC));
      case 5:
        return UniqueFd(open("/dev/null", O_CLOEXEC | (input_.OneIn(2) ? O_PATH : O_RDONLY)));
      case 6:
        return OpenPidFd(getpid());
      default:
        return UniqueFd(dup(fixtures_.dead_process.get()));
    }
  }
  UniqueFd SomeMemory() {
    return input_.OneIn(16) ? Anything() : *CreateSealedMemory("sealed", kBytes);
  }
  UniqueFd SomeProcess() { return input_.OneIn(4) ? Anything() : OpenPidFd(getpid()); }

  // A kernel without pidfds gives fewer.
  std::vector<UniqueFd> Several(size_t count, Maker make) {
    std::vector<UniqueFd> descriptors(std::min(count, kMostDescriptors));
    for (UniqueFd& each : descriptors) each = (this->*make)();
    std::erase_if(descriptors, [](const UniqueFd& each) { return !each.valid(); });
    return descriptors;
  }

  v1::ChannelRequest Hello(const std::string& job_key) {
    v1::ChannelRequest request;
    request.mutable_hello()->set_protocol_version(kProtocolVersion);
    request.mutable_hello()->set_job_key(job_key);
    request.mutable_hello()->set_instance(++last_key_);
    return request;
  }

  static v1::ChannelRequest Fetch() {
    v1::ChannelRequest request;
    request.mutable_fetch()->set_retained("a");
    return request;
  }

  bool Retain(const Actor& actor) {
    v1::KeepRequest request;
    request.set_ticket(actor.ticket);
    v1::RetainedBuffer& buffer = *request.mutable_buffer();
    buffer.set_name("a");
    buffer.set_device("host");
    buffer.set_bytes(kBytes);
    buffer.set_lifetime_ms(1000);
    const auto claim = registry_.Serve(daemon::HandleClaim, actor.client, buffer, {});
    if (claim.ok() && claim->has_buffer()) return true;
    buffer.set_kind(v1::HANDLE_KIND_MEMFD);
    buffer.set_segment_bytes(kBytes);
    buffer.set_key(++last_key_);
    return registry_.Serve(daemon::HandleKeep, actor.client, request, {}).ok();
  }

  void Connect(Actor& actor, daemon::Listener door) {
    auto [near, far] = SocketPair();
    actor.socket = std::move(near);
    server_.Adopt(std::move(far), door);
  }

  void Send(Actor& actor, v1::ChannelRequest request, size_t descriptors, Maker make) {
    input_.MaybeSpoil(request);
    std::string bytes = request.SerializeAsString();
    if (input_.OneIn(32)) bytes.resize(input_.Word() % (2 * kMaxPacketBytes));
    SendAnyhow(actor.socket.get(), bytes, Several(descriptors, make));
    if (!input_.OneIn(4)) Read(actor);
  }

  void Serve() {
    server_.Tend(now_ += absl::Milliseconds(300));
    loop_.Poll(absl::ZeroDuration());
  }

  void Read(Actor& actor) {
    Serve();
    while (true) {
      const absl::StatusOr<std::optional<Packet>> received = ReceivePacket(actor.socket.get());
      if (!received.ok()) actor = {};
      const Packet* packet = received.ok() && *received ? &**received : nullptr;
      if (packet == nullptr) return;
      v1::ChannelReply reply;
      Require(reply.ParseFromString(packet->bytes) && (reply.ok() || reply.has_error()),
              "a reply has an outcome");
      Require(IsPrintable(reply.error().message()), "an error is printable");
      if (reply.client_id() != 0) actor.client = reply.client_id();
      if (!reply.tickets().empty()) actor.ticket = reply.tickets(0);
      if (&actor == &witness_) {
        witnessed_ += static_cast<int>(packet->descriptors.size());
        continue;
      }
      reach_.greetings += reply.token().empty() ? 0 : 1;
      reach_.deposits += reply.tickets_size();
      for (const UniqueFd& descriptor : packet->descriptors) {
        Require(InodeOf(descriptor) != secret_, "memory stays within its namespace");
        Require(SealedSize(descriptor.get()) == kBytes, "only sealed memory is passed on");
        ++reach_.fetches;
      }
    }
  }

  void AskAsWitness() {
    const int before = witnessed_;
    SendAnyhow(witness_.socket.get(), Fetch().SerializeAsString(), {});
    Read(witness_);
    Require(witnessed_ == before + 1, "a well-behaved client is served in the next turn");
  }

  const Fixtures& fixtures_;
  Input& input_;
  Reach& reach_;
  const daemon::Quotas quotas_{.connections = input_.OneIn(8) ? 3U : 64U, .descriptors = 48};
  daemon::EventLoop loop_;
  daemon::Closer closer_;
  daemon::Gate gate_{quotas_, std::nullopt};
  daemon::Registry registry_{{}, quotas_};
  daemon::ChannelServer server_{registry_, loop_, *fixtures_.state_file, closer_, gate_};
  absl::Time now_ = absl::UnixEpoch();
  uint64_t last_key_ = 0;
  std::array<Actor, 4> actors_;
  Actor witness_;
  ino_t secret_ = 0;
  int witnessed_ = 0;
};

}  // namespace

void FuzzChannel(std::span<const uint8_t> bytes, Reach& reach) {
  static const Fixtures fixtures;
  const size_t descriptors = CountOpenDescriptors();
  {
    Input input(bytes);
    Node node(fixtures, input, reach);
    while (!input.empty()) node.Step();
    node.Finish();
  }
  Require(CountOpenDescriptors() == descriptors, "no descriptor leaks");
}

}  // namespace symm::fuzz
