#include "tools/symmctl/doctor/job.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <random>

#include "platform/environment.h"
#include "platform/process.h"
#include "platform/text.h"
#include "platform/unix_socket.h"

namespace symm::ctl::doctor {

using absl::StrCat;

absl::StatusOr<Job> Job::Start(size_t first, size_t end, const std::vector<int>& devices,
                               absl::Duration timeout) {
  const std::string group = absl::StrFormat("doctor-%08x", std::random_device()());
  const UniqueFd null(open("/dev/null", O_RDONLY | O_CLOEXEC));
  Job job(timeout);
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    SYMM_ASSIGN_OR_RETURN(Pipe pipe, OpenPipe());
    // The ranks' own deadline comes first, since it can say whom they waited for.
    SYMM_ASSIGN_OR_RETURN(
        const pid_t pid,
        Spawn({.arguments = {PathOfThisBinary(), "doctor", "--timeout",
                             absl::FormatDuration(timeout / 2), StrCat("--first=", first),
                             StrCat("--end=", end), "--devices=" + absl::StrJoin(devices, ",")},
               .environment = {{env::kGroup, group},
                               {env::kRank, StrCat(rank)},
                               {env::kHandles, "auto"}},
               .input = null.get(),
               .output = pipe.write_end.get()}));
    job.ranks_.push_back({pid, std::move(pipe.read_end)});
  }
  return job;
}

// A process that is stuck in the driver may outlast even SIGKILL, so none is waited for long.
Job::~Job() {
  for (const Rank& rank : ranks_) kill(rank.pid, SIGKILL);
  const absl::Time deadline = absl::Now() + absl::Seconds(5);
  for (const Rank& rank : ranks_) {
    while (waitpid(rank.pid, nullptr, WNOHANG) == 0 && absl::Now() < deadline) {
      absl::SleepFor(absl::Milliseconds(1));
    }
  }
}

std::optional<Finding> Job::Rank::Read(absl::Time deadline) {
  while (true) {
    if (const size_t newline = unread.find('\n'); newline != std::string::npos) {
      std::optional<Finding> finding = Finding::Decode(unread.substr(0, newline));
      unread.erase(0, newline + 1);
      if (finding.has_value()) return finding;
      continue;  // A library's chatter.
    }
    if (ended || !WaitReadable(output.get(), deadline)) return std::nullopt;
    std::array<char, 4096> bytes{};
    const ssize_t count = read(output.get(), bytes.data(), bytes.size());
    ended = count <= 0;
    if (!ended) unread.append(bytes.data(), count);
  }
}

Finding Job::Next() {
  const absl::Time deadline = absl::Now() + timeout_;
  const auto weight = [](const Finding& finding) {
    return std::pair(finding.result, !finding.peer_gone);
  };
  std::optional<Finding> worst;
  std::vector<int> crashed;
  std::vector<int> stuck;
  for (int rank = 0; std::cmp_less(rank, ranks_.size()); ++rank) {
    std::optional<Finding> finding = ranks_[rank].Read(deadline);
    if (!finding.has_value()) {
      (ranks_[rank].ended ? crashed : stuck).push_back(rank);
    } else if (!worst.has_value() || weight(*finding) > weight(*worst)) {
      worst = std::move(finding);
    }
  }
  if (worst.has_value() && crashed.empty() && stuck.empty()) return *worst;

  std::vector<std::string> causes;
  if (!crashed.empty()) causes.push_back(RankList(crashed) + " crashed");
  if (!stuck.empty()) {
    causes.push_back(RankList(stuck) + " did not finish within " + HumanDuration(timeout_));
  }
  if (worst.has_value() && worst->result == Result::kFailed && !worst->peer_gone) {
    causes.push_back(worst->detail);
  }
  return {Result::kFailed, absl::StrJoin(causes, "; ")};
}

void Job::Finish() {
  const absl::Time deadline = absl::Now() + timeout_;
  for (Rank& rank : ranks_) rank.Read(deadline);
}

}  // namespace symm::ctl::doctor
