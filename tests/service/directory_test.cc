// Whose the runtime and admin directories are, and what a restart leaves in them.

#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "platform/unix_socket.h"
#include "proto/rules.h"
#include "tests/client/fixture.h"

namespace symm::test {
namespace {

namespace fs = std::filesystem;

struct stat Stat(const std::string& path) {
  struct stat facts{};
  EXPECT_EQ(lstat(path.c_str(), &facts), 0) << path;
  return facts;
}

// One that starts when it should not soon ends by itself.
Outcome Symmd(const std::string& directory, std::vector<std::string> flags = {}) {
  flags.insert(flags.begin(), {Program("symmd"), "--runtime-dir", directory, "--idle-exit", "1ms"});
  return RunToEnd(flags);
}

Outcome AsAdmin(const Daemon& daemon, const std::string& admin_dir, const char* command) {
  return RunToEnd({Program("symmctl"), "--admin", command},
                  {{"SYMM_RUNTIME_DIR", daemon.dir()}, {"SYMM_ADMIN_DIR", admin_dir}});
}

TEST(AdminSocket, SeesEveryJobAndIsOnlyForTheDaemonsUser) {
  const TempDir parent;
  const std::string admin = parent.path() + "/admin";
  const Daemon daemon({"--admin-dir", admin}, {});
  const Client client(daemon.dir(), "a key");
  const Group group = client.Join({.name = "hidden", .device = kHost});
  EXPECT_THAT(daemon.Ctl({"groups"}).output, Not(HasSubstr("hidden")));
  EXPECT_THAT(AsAdmin(daemon, admin, "groups").output, HasSubstr("hidden"));
  EXPECT_EQ(Stat(admin + "/" + kAdminSocket).st_mode, S_IFSOCK | 0600);
  EXPECT_EQ(AsAdmin(daemon, daemon.dir(), "groups").exit_code, 1);
}

TEST(AdminSocket, StaysOutOfWhatContainersMount) {
  const TempDir dir;
  const std::string run = dir.path() + "/run";
  fs::create_directory(run);
  fs::create_directory_symlink(run, dir.path() + "/link");
  for (const char* admin : {"/run", "/run/", "/run/admin", "/link/admin", "/other/../run/admin"}) {
    const Outcome outcome = Symmd(run, {"--admin-dir", dir.path() + admin});
    EXPECT_EQ(outcome.exit_code, 2) << admin;
    EXPECT_THAT(outcome.errors, HasSubstr("is within runtime-dir"));
  }
  EXPECT_EQ(Symmd(run, {"--admin-dir", run + "-admin"}).exit_code, 0);
  fs::permissions(run + "-admin", fs::perms::all);
  EXPECT_THAT(Symmd(run, {"--admin-dir", run + "-admin"}).errors, HasSubstr("its mode is 0777"));
}

TEST(Directories, AreNeverSharedByTwoDaemons) {
  const TempDir admin;
  const TempDir other;
  const Daemon daemon({"--admin-dir", admin.path()}, {});
  EXPECT_EQ(Symmd(daemon.dir(), {"--private", "--detach"}).exit_code, kExitDirectoryTaken);
  EXPECT_EQ(Symmd(other.path(), {"--admin-dir", admin.path()}).exit_code, kExitDirectoryTaken);
  EXPECT_EQ(AsAdmin(daemon, admin.path(), "status").exit_code, 0);

  const UniqueFd systemds = Must(Listen(other.path(), kGrpcSocket, SOCK_STREAM));
  EXPECT_THAT(Symmd(other.path()).errors, HasSubstr("something already listens"));
  EXPECT_TRUE(fs::exists(other.path() + "/" + kGrpcSocket));
}

TEST(Directories, KeepTheirInodesAcrossRestartsAndClientsComeBack) {
  const TempDir admin;
  Daemon daemon({"--admin-dir", admin.path()}, {});
  const ino_t inode = Stat(daemon.dir()).st_ino;
  // A new directory could otherwise get the old one's number.
  const fs::directory_iterator mounted(daemon.dir());
  const Client client(daemon.dir());
  const Group group = client.Join({.name = "survivor", .device = kHost});
  for (const int signal : {SIGTERM, SIGKILL}) {
    daemon.Stop(signal);
    EXPECT_EQ(fs::exists(fs::path(daemon.dir()) / kChannelSocket), signal == SIGKILL);
    daemon.Start();
    EXPECT_EQ(Stat(daemon.dir()).st_ino, inode);
    EXPECT_TRUE(Eventually([&] {
      return AsAdmin(daemon, admin.path(), "groups").output.find("survivor") != std::string::npos;
    }));
  }
}

TEST(Directories, MayBeLongerThanASocketAddress) {
  const TempDir parent;
  const std::string run = parent.path() + "/" + std::string(200, 'r');
  const std::string admin = parent.path() + "/" + std::string(200, 'a');
  const Child daemon({Program("symmd"), "--runtime-dir", run, "--admin-dir", admin});
  ASSERT_TRUE(Eventually([&] {
    return RunToEnd({Program("symmctl"), "--admin", "status"},
                    {{"SYMM_RUNTIME_DIR", run}, {"SYMM_ADMIN_DIR", admin}})
               .exit_code == 0;
  }));
  EXPECT_EQ(Said([&] { Client(run.c_str()).Join({.name = "tp", .device = kHost}); }), "SYMM_OK");
  EXPECT_THAT(Symmd(parent.path() + "/" + std::string(300, 'r')).errors,
              HasSubstr("File name too long"));
}

TEST(PrivateSymmd, RefusesADirectoryThatOthersControl) {
  const TempDir parent;
  const std::string dir = parent.path() + "/private";
  ASSERT_EQ(Symmd(dir, {"--private"}).exit_code, 0);
  EXPECT_EQ(Stat(dir).st_mode, S_IFDIR | 0700);

  const auto refusal = [](const std::string& path) {
    const Outcome outcome = Symmd(path, {"--private", "--detach"});
    EXPECT_EQ(outcome.exit_code, 1) << path;
    return outcome.errors;
  };
  fs::create_directory_symlink(dir, parent.path() + "/link");
  for (const char* link : {"/link", "/link/", "/link/."}) {
    EXPECT_THAT(refusal(parent.path() + link), HasSubstr("it is a link"));
  }
  ASSERT_EQ(chmod(dir.c_str(), 0750), 0);
  EXPECT_THAT(refusal(dir), HasSubstr("its mode is 0750"));
  if (geteuid() != 0) return;
  ASSERT_EQ(chown(dir.c_str(), 54321, 54321), 0);
  EXPECT_THAT(refusal(dir), HasSubstr("it belongs to uid 54321"));
}

TEST(StoredState, OfAnotherFormatIsRefusedBeforeDetachingAndLeftAlone) {
  const TempDir dir;
  const std::string path = dir.path() + "/symmd.state";
  const std::string state("symmstat\x63\0\0\0\0\0\0\0later", 21);
  std::ofstream(path) << state;
  const Outcome outcome = Symmd(dir.path(), {"--private", "--detach"});
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("has format 99, and this symmd reads format 1"));
  EXPECT_EQ(ReadFile(path), state);
  EXPECT_FALSE(fs::exists(dir.path() + "/" + kChannelSocket));

  fs::remove(path);
  EXPECT_EQ(Symmd(dir.path(), {"--private"}).exit_code, 0);
}

}  // namespace
}  // namespace symm::test
