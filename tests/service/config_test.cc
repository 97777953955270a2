// symmd's settings, through the real program.

#include <absl/strings/str_replace.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "tests/client/fixture.h"

namespace symm::test {
namespace {

using ::testing::AllOf;

constexpr const char* kClean =
    "runtime-dir = /run/my symm#1\n"
    "log-level = warn\n"
    "metrics-address = [::1]:9477\n"
    "max-groups = 12\n"
    "max-retained-bytes = 1.5 GiB\n"
    "max-retained-lifetime = 1h30m\n";

class Config : public ::testing::Test {
 protected:
  static Outcome CheckFile(const std::string& path, std::vector<std::string> flags = {},
                           const std::string& runtime_dir = "") {
    flags.insert(flags.begin(), {Program("symmd"), "--check-config", "--config", path});
    return RunToEnd(flags, {{"SYMM_RUNTIME_DIR", runtime_dir}});
  }

  Outcome Check(const std::string& text, std::vector<std::string> flags = {},
                const std::string& runtime_dir = "") const {
    std::ofstream(path_) << text;
    return CheckFile(path_, std::move(flags), runtime_dir);
  }

  TempDir dir_;
  std::string path_ = dir_.path() + "/symmd.conf";
};

TEST_F(Config, MeansTheSameHoweverItWasSaved) {
  const std::string expected = Check(kClean).output;
  EXPECT_THAT(expected, AllOf(HasSubstr("runtime-dir = /run/my symm#1\n"),
                              HasSubstr("metrics-address = [::1]:9477\n"),
                              HasSubstr("max-retained-bytes = 1.5 GiB\n"),
                              HasSubstr("max-retained-lifetime = 1h30m\n")));
  for (const char* end : {"\r\n", "\r", " \t# Note, é.\n\n \n\t", "\xc2\xa0\n"}) {
    EXPECT_EQ(Check("\xef\xbb\xbf" + absl::StrReplaceAll(kClean, {{"\n", end}})).output, expected);
  }
  EXPECT_EQ(Check("Max_Retained_Lifetime=90 minutes\nmax-retained-bytes\t=1536m\nMAX-GROUPS= 12\n"
                  "metrics-address = '[::1]:9477'\nlog-level =WARN\nidle-exit = Off\n"
                  "runtime-dir = \"/run/my symm#1\" # Quoted.")
                .output,
            expected);
  EXPECT_EQ(Check(expected).output, expected);
}

TEST_F(Config, KeepsPunctuationInAValue) {
  EXPECT_THAT(
      Check("etcd = [::1]:1, [::2]:2\nadmin-dir = '/a # b' # c\netcd-prefix = /x=y;z,'w'\n").output,
      AllOf(HasSubstr("etcd = [::1]:1,[::2]:2\n"), HasSubstr("admin-dir = /a # b\n"),
            HasSubstr("etcd-prefix = /x=y;z,'w'\n")));
}

TEST_F(Config, IsRefusedWithTheFileTheLineAndTheCause) {
  const std::pair<const char*, const char*> refusals[] = {
      {"max-rank = 1", "unknown key \"max-rank\"; the keys are runtime-dir, "},
      {"[limits]\x1b", R"(expected "key = value", not "[limits]\x1b")"},
      {"[limits]", R"(expected "key = value", not "[limits]")"},
      {"[default]", R"(expected "key = value", not "[default]")"},
      {"; max-ranks = 1", "unknown key \"; max-ranks\""},
      {"x", R"(expected "key = value", not "x")"},
      {"max-ranks", R"(expected "key = value", not "max-ranks")"},
      {"limits.max-ranks = 1", "unknown key \"limits.max-ranks\""},
      {"max-ranks = [1", "max-ranks \"[1\" is not a whole number"},
      {"max_groups = 12", "max-groups is already set on line 4"},
      {"max-ranks = # Later.", "max-ranks has no value"},
      {"max-ranks = 0", "max-ranks \"0\" is not a whole number from 1 to"},
      {"max-ranks = -1", "max-ranks \"-1\" is not a whole number"},
      {"max-ranks = 4,096", "max-ranks \"4,096\" is not a whole number"},
      {"idle-exit = 1,5s", "idle-exit \"1,5s\" is not valid"},
      {"admin-dir = admin", "admin-dir \"admin\" must be an absolute path"},
  };
  for (const auto& [line, cause] : refusals) {
    const Outcome outcome = Check(absl::StrReplaceAll(kClean, {{"\n", "\r\n"}}) + line);
    EXPECT_EQ(outcome.exit_code, 2) << line;
    EXPECT_THAT(outcome.errors, HasSubstr(path_ + "\": line 7: " + cause));
  }
  EXPECT_THAT(Check("max-retained-bytes = lots").errors, HasSubstr("is not a size"));
  for (const char* address : {"9477", ":9477", "node7:9477", "::1:9477", "127.0.0.1:65536"}) {
    EXPECT_THAT(Check("", {"--metrics-address", address}).errors,
                HasSubstr("is not an IP address and a port"));
  }
}

TEST_F(Config, MustBeASmallTextFile) {
  EXPECT_THAT(CheckFile(path_).errors, HasSubstr("No such file"));
  EXPECT_THAT(Check(std::string("\xff\xfel\0o\0g\0", 8)).errors, HasSubstr("UTF-16"));
  std::filesystem::resize_file(path_, uint64_t{1} << 32);
  EXPECT_THAT(CheckFile(path_).errors, HasSubstr("is larger than 64 KiB"));
  const std::string pipe = dir_.path() + "/pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_THAT(CheckFile(pipe).errors, HasSubstr("is not a regular file"));
}

TEST_F(Config, GivesWayToTheEnvironmentAndThatToFlags) {
  EXPECT_THAT(Check(kClean, {"--metrics-address=off", "--max-groups", "7"}, "/a").output,
              AllOf(HasSubstr("runtime-dir = /a\n"), HasSubstr("metrics-address = off\n"),
                    HasSubstr("max-groups = 7\n"), HasSubstr("log-level = warn\n")));
  EXPECT_THAT(Check(kClean, {"--runtime-dir", "/b"}, "/a").output, HasSubstr("runtime-dir = /b\n"));
}

TEST_F(Config, IsCheckedWithoutTouchingTheDirectories) {
  const std::string run = dir_.path() + "/run";
  EXPECT_EQ(Check("admin-dir = " + run + "-admin", {}, run).exit_code, 0);
  EXPECT_FALSE(std::filesystem::exists(run));
  EXPECT_FALSE(std::filesystem::exists(run + "-admin"));
}

TEST_F(Config, SetsTheQuotasOfARunningDaemon) {
  std::ofstream(path_) << "max-groups = 1\nmax-retained-lifetime = 30s\n";
  const Daemon daemon({"--config", path_, "--max-retained-bytes", "64M"}, {});
  const Client client(daemon.dir());
  const Group first = client.Join({.name = "first", .device = kHost});
  EXPECT_THAT(Said([&] { client.Join({.name = "second", .device = kHost}); }),
              HasSubstr("quota of 1; give some up, or raise symmd's max-groups"));
  using std::chrono::seconds;
  EXPECT_THAT(Said([&] { client.AllocateRetained(kHost, "kv", 4096, seconds(31)); }),
              HasSubstr("over the limit of 30 s"));
  EXPECT_THAT(Said([&] { client.AllocateRetained(kHost, "kv", 65 << 20, seconds(30)); }),
              HasSubstr("quota of 64 MiB"));
}

}  // namespace
}  // namespace symm::test
