// The real symmd, over its sockets.

#include <absl/time/clock.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "platform/process.h"
#include "platform/unix_socket.h"
#include "proto/rules.h"
#include "symm/v1/channel.pb.h"
#include "tests/client/fixture.h"

namespace symm::test {
namespace {

class Server : public ::testing::Test {
 protected:
  // One request and its first reply, as raw Protobuf, with no token.
  std::pair<grpc::StatusCode, std::string> Call(const std::string& method,
                                                const std::string& request) {
    grpc::GenericStub stub(grpc::CreateChannel(std::string("unix:") + daemon_.dir() + "/grpc.sock",
                                               grpc::InsecureChannelCredentials()));
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(20));
    grpc::CompletionQueue queue;
    const grpc::Slice slice(request);
    grpc::ByteBuffer reply;
    grpc::Status status;
    const auto call = stub.PrepareUnaryCall(&context, method, grpc::ByteBuffer(&slice, 1), &queue);
    call->StartCall();
    call->Finish(&reply, &status, this);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    grpc::Slice bytes;
    if (!status.ok() || !reply.DumpToSingleSlice(&bytes).ok()) return {status.error_code(), ""};
    return {status.error_code(), {bytes.begin(), bytes.end()}};
  }

  UniqueFd OpenChannel() const {
    return Must(Connect(daemon_.dir(), kChannelSocket, SOCK_SEQPACKET, absl::InfiniteFuture()));
  }

  // Why the daemon refused or hung up, or OK.
  static absl::Status Ask(const UniqueFd& channel, const std::string& bytes,
                          std::span<const int> fds = {}) {
    SYMM_RETURN_IF_ERROR(SendPacket(channel.get(), bytes, fds));
    WaitReadable(channel.get(), absl::Now() + absl::Seconds(20));
    SYMM_ASSIGN_OR_RETURN(const std::optional<Packet> packet, ReceivePacket(channel.get()));
    v1::ChannelReply reply;
    if (!packet.has_value() || !reply.ParseFromString(packet->bytes)) return absl::UnknownError("");
    return reply.ok() ? absl::OkStatus() : FromProto(reply.error());
  }

  static std::string Hello(uint32_t version = kProtocolVersion) {
    v1::ChannelRequest request;
    request.mutable_hello()->set_protocol_version(version);
    request.mutable_hello()->set_instance(1);
    request.mutable_hello()->set_program("odd\x1b[2Jname");
    return request.SerializeAsString();
  }

  Daemon daemon_;
};

TEST_F(Server, HealthAndReflectionNeedNoTokenButTheRestDoes) {
  const std::string serving("\x08\x01", 2);
  const std::string list_services("\x3a\x00", 2);
  EXPECT_EQ(Call("/grpc.health.v1.Health/Check", ""), std::pair(grpc::OK, serving));
  EXPECT_THAT(
      Call("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", list_services).second,
      HasSubstr("symm.v1.Daemon"));
  EXPECT_EQ(Call("/symm.v1.Daemon/NoSuchMethod", "").first, grpc::UNIMPLEMENTED);
  EXPECT_EQ(Call("/symm.v1.Daemon/ListGroups", "").first, grpc::UNAUTHENTICATED);
  EXPECT_NE(Call("/symm.v1.Daemon/Join", "\xff\xff\xff").first, grpc::OK);
  EXPECT_EQ(Call("/symm.v1.Daemon/Join", "").first, grpc::UNAUTHENTICATED);
}

TEST_F(Server, TheChannelRefusesWhatItDoesNotUnderstand) {
  const UniqueFd channel = OpenChannel();
  EXPECT_THAT(Ask(channel, "\x08\x01"), Fails(absl::StatusCode::kInvalidArgument, "must be Hello"));
  EXPECT_THAT(Ask(channel, Hello(99)),
              Fails(absl::StatusCode::kUnimplemented, "speaks protocol 99"));
  EXPECT_TRUE(Ask(channel, Hello()).ok());
  EXPECT_THAT(daemon_.Ctl({"clients"}).output, HasSubstr(R"(odd\x1b[2Jname)"));
  EXPECT_THAT(Ask(channel, "\xff\xff\xff"),
              Fails(absl::StatusCode::kInvalidArgument, "is not a ChannelRequest"));
  EXPECT_THAT(Ask(channel, Hello()), Fails(absl::StatusCode::kUnavailable, ""));
  EXPECT_EQ(daemon_.Ctl({"status"}).exit_code, 0);
}

TEST_F(Server, AClientIsDroppedWhenItsProcessEndsThoughItsSocketIsOpen) {
  const Child process({"sleep", "60"});
  const UniqueFd pidfd = OpenPidFd(process.pid());
  if (!pidfd.valid()) GTEST_SKIP() << "this kernel has no pidfds";
  const UniqueFd channel = OpenChannel();
  ASSERT_TRUE(Ask(channel, Hello(), std::array{pidfd.get()}).ok());
  process.Signal(SIGKILL);
  ASSERT_TRUE(WaitReadable(channel.get(), absl::Now() + absl::Seconds(20)));
  EXPECT_THAT(ReceivePacket(channel.get()), Fails(absl::StatusCode::kUnavailable, "closed"));
}

TEST_F(Server, HasItsDirectoryToItselfAndReplacesStaleSockets) {
  const std::vector<std::string> command = {Program("symmd"), "--runtime-dir", daemon_.dir()};
  const Outcome rival = RunToEnd(command);
  EXPECT_EQ(rival.exit_code, kExitDirectoryTaken);
  EXPECT_THAT(rival.errors, HasSubstr("another symmd is using"));
  EXPECT_EQ(daemon_.Ctl({"status"}).exit_code, 0);

  daemon_.Stop(SIGKILL);
  const Child successor(command);
  EXPECT_TRUE(Eventually([&] { return daemon_.Ctl({"status"}).exit_code == 0; }));
}

TEST_F(Server, LogsGroupsButNotKeys) {
  const Client client(daemon_.dir(), "hunter2");
  client.Join({.name = "{}%s", .device = kHost});
  EXPECT_THAT(daemon_.process().errors(), HasSubstr(R"(group "{}%s" (id 1, generation 1)"));
  EXPECT_THAT(daemon_.process().errors(), Not(HasSubstr("hunter2")));
}

TEST(Symmd, ExitsWhenIdleButNotWhileItHasAClient) {
  const TempDir dir;
  Child daemon({Program("symmd"), "--runtime-dir", dir.path(), "--idle-exit", "1s"});
  {
    std::optional<Client> client;
    ASSERT_TRUE(
        Eventually([&] { return Said([&] { client.emplace(dir.path().c_str()); }) == "SYMM_OK"; }));
    absl::SleepFor(absl::Seconds(1.5));
    EXPECT_EQ(Said([&] { const Client another(dir.path().c_str()); }), "SYMM_OK");
  }
  EXPECT_EQ(daemon.Wait(), 0);
  EXPECT_FALSE(std::filesystem::exists(dir.path() + "/handles.sock"));
}

TEST(Symmd, RefusesBadFlags) {
  const TempDir dir;
  const auto errors = [&](const char* flag, const char* value) {
    const Outcome outcome =
        RunToEnd({Program("symmd"), flag, value}, {{"SYMM_RUNTIME_DIR", dir.path()}});
    EXPECT_NE(outcome.exit_code, 0);
    return outcome.errors;
  };
  EXPECT_THAT(errors("--idle-exit", "-1s"),
              HasSubstr("--idle-exit \"-1s\" is not valid: use 1 ms"));
  EXPECT_THAT(errors("--log-level", "loud"), HasSubstr("{debug,info,warn,error,off}"));
  EXPECT_THAT(errors("--runtime-dir", "/dev/null/x"), HasSubstr("Not a directory"));
  EXPECT_THAT(errors("--colour", "\x1b"), HasSubstr(R"(\x1b)"));
}

}  // namespace
}  // namespace symm::test
