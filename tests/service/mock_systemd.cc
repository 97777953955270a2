#include "tests/service/mock_systemd.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <utility>

#include "platform/process.h"
#include "platform/unix_socket.h"
#include "tests/support/matchers.h"

namespace symm::test {
namespace {

// Abstract, so that it fits an address however long TMPDIR is.
std::string BindAnywhere(const UniqueFd& socket) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  EXPECT_EQ(bind(socket.get(), generic, sizeof(sa_family_t)), 0);
  EXPECT_EQ(getsockname(socket.get(), generic, &size), 0);
  return "@" + std::string(address.sun_path + 1, size - sizeof(sa_family_t) - 1);
}

}  // namespace

MockSystemd::MockSystemd()
    : notify_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)),
      notify_address_(BindAnywhere(notify_)),
      reader_([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          WaitReadable(notify_.get(), absl::Now() + absl::Milliseconds(20));
          const MutexLock lock(mutex_);
          CatchUp();
        }
      }) {}

MockSystemd::~MockSystemd() {
  if (pid_ != 0) Stop(SIGKILL);
}

void MockSystemd::Listen(const std::string& directory, const char* name, int type) {
  std::filesystem::create_directory(directory, root_.path());
  UniqueFd socket = Must(symm::Listen(directory, name, type));
  fcntl(socket.get(), F_SETFL, 0);
  sockets_.push_back(std::move(socket));
}

bool MockSystemd::HasCaller() const {
  return std::ranges::any_of(sockets_, [](const UniqueFd& socket) {
    return WaitReadable(socket.get(), absl::InfinitePast());
  });
}

void MockSystemd::Spawn(std::vector<std::string> flags, Environment environment, int errors) {
  const MutexLock lock(mutex_);
  CatchUp();
  heard_.clear();
  // Only a process that is already running knows the pid for LISTEN_PID.
  std::string script = R"(LISTEN_PID=$$ exec "$@")";
  std::vector<std::string> names;
  std::vector<UniqueFd> inherited;
  const auto pass = [&](const std::string& name, const UniqueFd& descriptor) {
    const int copy = inherited.emplace_back(fcntl(descriptor.get(), F_DUPFD, 100)).get();
    script += absl::StrFormat(" %d<&%d-", 3 + names.size(), copy);
    names.push_back(name);
  };
  for (const UniqueFd& socket : sockets_) pass("symmd.socket", socket);
  for (const auto& [name, descriptor] : store_) pass(name, descriptor);
  environment["NOTIFY_SOCKET"] = notify_address_;
  if (!names.empty()) {
    environment["LISTEN_FDS"] = std::to_string(names.size());
    environment["LISTEN_FDNAMES"] = absl::StrJoin(names, ":");
  }
  flags.insert(flags.begin(),
               {"bash", "-c", script, "bash", Program("symmd"), "--runtime-dir", runtime_dir()});
  const UniqueFd log(
      open((root_.path() + "/log").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  pid_ = Must(symm::Spawn({.arguments = std::move(flags),
                           .environment = std::move(environment),
                           .errors = errors < 0 ? log.get() : errors,
                           .inherit_other_descriptors = true}));
}

void MockSystemd::Start(std::vector<std::string> flags, Environment environment, int errors) {
  Spawn(std::move(flags), std::move(environment), errors);
  if (!Eventually([&] { return Heard("READY=1") > 0; })) {
    throw std::runtime_error("symmd did not start: " + log());
  }
}

int MockSystemd::Wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return ExitCode(status);
}

int MockSystemd::Stop(int signal) {
  if (pid_ == 0) throw std::logic_error("symmd is not running");
  kill(pid_, signal);
  return Wait();
}

std::string MockSystemd::log() const { return ReadFile(root_.path() + "/log"); }

int MockSystemd::Heard(const std::string& line) {
  const MutexLock lock(mutex_);
  CatchUp();
  return heard_[line];
}

std::map<std::string, UniqueFd> MockSystemd::Stored() {
  const MutexLock lock(mutex_);
  CatchUp();
  std::map<std::string, UniqueFd> copies;
  for (const auto& [name, descriptor] : store_) {
    EXPECT_TRUE(copies.emplace(name, fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0)).second)
        << name << " was stored twice";
  }
  return copies;
}

void MockSystemd::Store(const std::string& name, UniqueFd descriptor) {
  const MutexLock lock(mutex_);
  store_.emplace(name, std::move(descriptor));
}

void MockSystemd::Unstore(const std::string& name) {
  const MutexLock lock(mutex_);
  CatchUp();
  EXPECT_EQ(store_.erase(name), 1);
}

void MockSystemd::CatchUp() {
  while (std::optional<Packet> packet = Must(ReceivePacket(notify_.get()))) {
    std::map<std::string, std::string> fields;
    for (const absl::string_view line : absl::StrSplit(packet->bytes, '\n')) {
      ++heard_[std::string(line)];
      fields.insert(absl::StrSplit(line, absl::MaxSplits('=', 1)));
    }
    if (fields["FDSTOREREMOVE"] == "1") store_.erase(fields["FDNAME"]);
    if (fields["FDSTORE"] != "1") continue;
    // A GPU's descriptor may fail systemd's poll, and would then be closed.
    EXPECT_EQ(fields["FDPOLL"], "0");
    for (UniqueFd& descriptor : packet->descriptors) {
      store_.emplace(fields["FDNAME"], std::move(descriptor));
    }
  }
}

}  // namespace symm::test
