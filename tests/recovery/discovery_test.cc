// Ranks find one daemon, whatever happens to its directory or to the job that started it.

#include "client/src/session/connection/discovery.h"

#include <sched.h>
#include <sys/resource.h>

#include <filesystem>
#include <thread>

#include "platform/process.h"
#include "tests/recovery/job.h"

namespace symm::test {
namespace {

namespace fs = std::filesystem;

pid_t PidOf(const client::DaemonChoice& choice) {
  return Must(Must(client::FindDaemon(choice)).stub->GetStatus()).pid();
}

TEST(Discovery, ADaemonRestoresItsFilesAndItsSuccessorCanUseThem) {
  Daemon daemon;
  const Client client(daemon.dir());
  const Group group = client.Join({"tp", 0, 1, kHost});
  const fs::path dir = daemon.dir();
  for (const fs::path& removed : {dir / kChannelSocket, dir / kLockFile, dir}) {
    const size_t logged = daemon.process().errors().size();
    daemon.process().Signal(SIGSTOP);
    ASSERT_TRUE(Eventually([&] { return IsStopped(daemon.process().pid()); }));
    fs::remove_all(removed);
    daemon.process().Signal(SIGCONT);
    ASSERT_TRUE(Eventually(
        [&] { return daemon.process().errors().find("restored", logged) != std::string::npos; }));
    EXPECT_EQ(RunToEnd({Program("symmd"), "--runtime-dir", dir}).exit_code, kExitDirectoryTaken);
    EXPECT_EQ(PidOf({.runtime_dir = dir}), daemon.process().pid());
  }
  const uint64_t id = client.Join({"dp", 0, 1, kHost}).info().id;
  daemon.Stop(SIGKILL);
  daemon.Start();
  EXPECT_GT(client.Join({"pp", 0, 1, kHost}).info().id, id);
}

TEST(Discovery, ADaemonThatHasBeenReplacedHandsOverItsClientsAndLeavesTheSockets) {
  Daemon old({"--private"}, {});
  Group group = Client(old.dir()).Join({"tp", 0, 1, kHost});
  old.process().Signal(SIGSTOP);
  ASSERT_TRUE(Eventually([&] { return IsStopped(old.process().pid()); }));
  fs::remove_all(old.dir());
  const Child next({Program("symmd"), "--private", "--runtime-dir", old.dir()});
  ASSERT_TRUE(Eventually([&] { return old.Ctl({"status"}).exit_code == 0; }));
  const Group other = Client(old.dir()).Join({"dp", 0, 1, kHost});
  EXPECT_EQ(old.Stop(SIGCONT), kExitDirectoryTaken);
  group.Allocate(64);
  EXPECT_THAT(old.Ctl({"groups"}).output, ::testing::AllOf(HasSubstr("tp "), HasSubstr("dp ")));
  group.Leave();
}

class PrivateDiscovery : public ::testing::Test {
 protected:
  const TempDir tmp_;
  const ScopedVariable variable_{"TMPDIR", tmp_.path().c_str()};
  const client::DaemonChoice choice_{.system_dir = tmp_.path() + "/none"};
};

TEST_F(PrivateDiscovery, IsNotUsedWhileTheSystemDaemonRestarts) {
  const ScopedVariable patience("SYMM_DAEMON_TIMEOUT", "1min");
  Daemon system;
  for (const int signal : {SIGKILL, SIGTERM}) {
    system.Stop(signal);
    auto found =
        std::async(std::launch::async, [&] { return PidOf({.system_dir = system.dir()}); });
    EXPECT_EQ(found.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
    system.Start();
    EXPECT_EQ(found.get(), system.process().pid());
  }
  system.Stop(SIGKILL);
  const fs::path lock = fs::path(system.dir()) / kLockFile;
  fs::last_write_time(lock, fs::last_write_time(lock) - std::chrono::hours(1));
  const pid_t own = PidOf({.system_dir = system.dir()});
  EXPECT_NE(own, system.process().pid()) << "one that has long gone is not waited for";
  kill(own, SIGTERM);
}

TEST_F(PrivateDiscovery, GoesOnWhenTheJobThatStartedItIsSuspended) {
  const client::FoundDaemon found = Must(client::FindDaemon(choice_));
  const pid_t pid = Must(found.stub->GetStatus()).pid();
  const auto stop = [&] {
    kill(pid, SIGSTOP);
    return Eventually([&] { return IsStopped(pid); });
  };
  ASSERT_TRUE(stop());
  EXPECT_TRUE(found.stub->GetStatus().ok());
  ASSERT_TRUE(stop());
  EXPECT_EQ(PidOf(choice_), pid);
  kill(pid, SIGKILL);
}

TEST_F(PrivateDiscovery, ShedsTheLimitsOfTheJobThatStartedIt) {
  const std::string dir = tmp_.path() + "/private";
  const Child daemon(
      {"sh", "-c",
       R"(ulimit -S -f 1; ulimit -S -t 1000; exec taskset -c "$1" nice "$0" --private --runtime-dir "$2")",
       Program("symmd"), std::to_string(sched_getcpu()), dir});
  ASSERT_TRUE(Eventually([&] { return client::FindDaemon({.runtime_dir = dir}).ok(); }))
      << daemon.errors();
  rlimit limit{};
  ASSERT_EQ(prlimit(daemon.pid(), RLIMIT_CPU, nullptr, &limit), 0);
  EXPECT_GT(limit.rlim_cur, 1000U);
  cpu_set_t ours;
  cpu_set_t its;
  ASSERT_EQ(sched_getaffinity(0, sizeof(ours), &ours), 0);
  ASSERT_EQ(sched_getaffinity(daemon.pid(), sizeof(its), &its), 0);
  EXPECT_GE(CPU_COUNT(&its), CPU_COUNT(&ours));
}

}  // namespace
}  // namespace symm::test
