#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "tests/client/fixture.h"

namespace symm::test {
namespace {

using ::testing::AllOf;
using ::testing::StartsWith;

class MetricsPage : public ::testing::Test {
 protected:
  uint16_t Port() {
    const std::string log = daemon_.process().errors();
    const std::string prefix = "metrics are at http://127.0.0.1:";
    return static_cast<uint16_t>(std::stoi(log.substr(log.find(prefix) + prefix.size())));
  }

  UniqueFd Send(const std::string& bytes) {
    UniqueFd connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(Port()), {htonl(INADDR_LOOPBACK)}, {}};
    EXPECT_EQ(
        connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
    send(connection.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return connection;
  }

  // Until the daemon hangs up.
  static std::string Read(const UniqueFd& connection) {
    std::string text;
    char bytes[4096];
    for (ssize_t got = 0; (got = read(connection.get(), bytes, sizeof(bytes))) > 0;) {
      text.append(bytes, got);
    }
    return text;
  }

  std::string Scrape() { return Read(Send("GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")); }

  // The first page that has `text`, or else the last.
  std::string PageWith(const std::string& text) {
    std::string page;
    Eventually([&] { return absl::StrContains(page = Scrape(), text); });
    return page;
  }

  Daemon daemon_{{"--metrics-address", "127.0.0.1:0", "--max-groups", "77"}, {}};
  const std::string uid_ = "uid=\"" + std::to_string(geteuid()) + "\"";
};

TEST_F(MetricsPage, CountsWhatEveryJobHolds) {
  const Client client(daemon_.dir(), "hunter2");
  const std::vector<Group> ranks = JoinAll(client, {.name = "tp", .size = 3, .device = kHost});
  const Buffer buffer = client.AllocateRetained(kHost, "kv", 1 << 20);
  EXPECT_THAT(Scrape(), AllOf(StartsWith("HTTP/1.1 200 OK\r\n"), HasSubstr("\nsymm_clients 1\n"),
                              HasSubstr("\nsymm_groups{state=\"active\"} 1\n"),
                              HasSubstr("\nsymm_ranks{state=\"active\"} 3\n"),
                              HasSubstr("\nsymm_quota{resource=\"groups\"} 77\n"),
                              HasSubstr("\nsymm_usage{" + uid_ + ",resource=\"ranks\"} 3\n"),
                              HasSubstr("\nsymm_retained_bytes{state=\"owned\"} 1048576\n"),
                              HasSubstr("# TYPE symm_events_total counter\n"),
                              HasSubstr("\nsymm_events_total{kind=\"formed\"} 1\n"),
                              HasSubstr("\nsymm_events_total{kind=\"lost\"} 0\n"),
                              Not(HasSubstr("hunter2"))));
}

TEST_F(MetricsPage, CountsTheCallsOfEachNameTogether) {
  const Client client(daemon_.dir());
  const Team team(client, {.name = R"(a"b)", .size = 2, .device = kHost}, 1024);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(team.Run({.count = 100}), "");
  const Client other_job(daemon_.dir(), "key");
  auto namesake = std::make_unique<Team>(
      other_job, GroupOptions{.name = R"(a"b)", .size = 2, .device = kHost}, 1024);
  ASSERT_EQ(namesake->Run({.count = 100}), "");
  const std::string labels = "{" + uid_ + R"(,group="a\"b")";
  EXPECT_THAT(Scrape(),
              AllOf(HasSubstr("\nsymm_group_calls_total" + labels + "} 3\n"),
                    HasSubstr("\nsymm_group_bytes_total" + labels + "} 1200\n"),
                    HasSubstr("\nsymm_rank_awaited_seconds_total" + labels + ",rank=\"1\"} "),
                    HasSubstr("# TYPE symm_straggler_late_ratio gauge\n")));

  // Prometheus would take a fall for a restart, and count all that is left as new.
  namesake.reset();
  PageWith("\nsymm_groups{state=\"active\"} 1\n");
  ASSERT_EQ(team.Run({.count = 100}), "");
  const std::string all = "\nsymm_group_calls_total" + labels + "} 4\n";
  EXPECT_THAT(PageWith(all), HasSubstr(all));
}

TEST_F(MetricsPage, NamesWaitingGroupsSafelyAndOnlySoMany) {
  const Client client(daemon_.dir());
  std::map<std::string, PendingGroup> waiting;
  const auto wait = [&](const std::string& name) {
    waiting.emplace(name, client.StartJoin({.name = name, .size = 2, .device = kHost}));
  };
  wait(R"(a"}\n)");
  const std::string series = "\nsymm_group_wait_seconds{" + uid_ + R"(,group="a\"}\\n"} )";
  EXPECT_THAT(PageWith(series), HasSubstr(series));

  // Two of these differ only past the end of a label.
  for (int i = 0; i < 40; ++i) wait(std::string(i < 2 ? 200 : 1, 'g') + std::to_string(i));
  std::multiset<std::string> labels;
  EXPECT_TRUE(Eventually([&] {
    labels.clear();
    for (const absl::string_view line : absl::StrSplit(PageWith("\"forming\"} 41\n"), '\n')) {
      if (!absl::StartsWith(line, "symm_group_wait_seconds")) continue;
      labels.emplace(line.substr(0, line.rfind(' ')));
    }
    return labels.size() == 32;
  }));
  EXPECT_EQ(std::set(labels.begin(), labels.end()).size(), labels.size());
  for (const std::string& label : labels) EXPECT_LT(label.size(), 128);
  for (const auto& [name, join] : waiting) EXPECT_EQ(daemon_.Ctl({"abort", name}).exit_code, 0);
}

TEST_F(MetricsPage, IsServedDespiteSilentAndRudeClients) {
  const size_t descriptors = CountDescriptors(daemon_.process().pid());
  std::vector<UniqueFd> silent(100);
  for (UniqueFd& connection : silent) connection = Send("GET /met");
  EXPECT_THAT(Scrape(), StartsWith("HTTP/1.1 200"));
  EXPECT_LE(CountDescriptors(daemon_.process().pid()), descriptors + 16);

  EXPECT_EQ(Read(Send("GET /" + std::string(100'000, 'x'))), "");
  EXPECT_THAT(Read(Send(std::string("\0\xff\n\n", 4))), StartsWith("HTTP/1.1 405"));
  EXPECT_THAT(Read(Send("GET /../symmd.state HTTP/1.0\n\n")), StartsWith("HTTP/1.1 404"));
  Send("GET /metrics HTTP/1.1\r\n\r\n");
  EXPECT_THAT(Scrape(), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(daemon_.Stop(SIGTERM), 0);
}

TEST_F(MetricsPage, APortInUseIsRefusedBeforeDetaching) {
  const TempDir dir;
  const Outcome rival =
      RunToEnd({Program("symmd"), "--runtime-dir", dir.path(), "--detach", "--idle-exit", "1ms",
                "--metrics-address", "localhost:" + std::to_string(Port())});
  EXPECT_EQ(rival.exit_code, 1);
  EXPECT_THAT(rival.errors, AllOf(HasSubstr("metrics-address"), HasSubstr("already in use")));
}

TEST_F(MetricsPage, NeedsAnAddress) {
  const auto listens_on_tcp = [](Daemon& daemon) {
    const std::string proc = "/proc/" + std::to_string(daemon.process().pid());
    const std::string table = ReadFile(proc + "/net/tcp") + ReadFile(proc + "/net/tcp6");
    return std::ranges::any_of(std::filesystem::directory_iterator(proc + "/fd"), [&](auto& fd) {
      std::error_code closed;
      std::string target = read_symlink(fd.path(), closed);
      return target.starts_with("socket:[") &&
             absl::StrContains(table, " " + target.substr(8, target.size() - 9) + " ");
    });
  };
  Daemon plain;
  EXPECT_FALSE(listens_on_tcp(plain));
  EXPECT_TRUE(listens_on_tcp(daemon_));
}

}  // namespace
}  // namespace symm::test
