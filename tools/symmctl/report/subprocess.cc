#include "tools/symmctl/report/subprocess.h"

#include <absl/time/clock.h>
#include <sys/mman.h>

#include <algorithm>
#include <fstream>

#include "platform/text.h"

namespace symm::ctl::report {

absl::StatusOr<Subprocess> Subprocess::Start(Command command) {
  Subprocess self;
  self.errors_.Reset(memfd_create("errors", MFD_CLOEXEC));
  command.errors = self.errors_.get();
  SYMM_ASSIGN_OR_RETURN(self.process_, ChildProcess::Start(std::move(command)));
  return self;
}

std::vector<std::string> Subprocess::Errors() const {
  std::ifstream file(absl::StrFormat("/proc/self/fd/%d", errors_.get()));
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

std::string Subprocess::WhyItFailed(int exit_code) const {
  constexpr std::string_view kPrefix = "symmctl: ";
  std::string cause = absl::StrFormat("its process exited with status %d", exit_code);
  for (const std::string& line : Errors()) {
    if (line.starts_with(kPrefix)) cause = Printable(line.substr(kPrefix.size()));
  }
  return cause;
}

absl::StatusOr<std::vector<std::string>> OutputOf(Command command, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  SYMM_ASSIGN_OR_RETURN(const Subprocess child, Subprocess::Start(std::move(command)));
  std::vector<std::string> lines;
  while (std::optional<std::string> line = child.process().ReadLine(deadline)) {
    lines.push_back(*std::move(line));
    if (absl::Now() >= deadline) break;
  }
  const std::optional<int> exit_code = child.process().Wait(deadline);
  if (!exit_code.has_value())
    return absl::DeadlineExceededError("it did not finish within " + HumanDuration(timeout));
  if (*exit_code != 0) return absl::UnknownError(child.WhyItFailed(*exit_code));
  return lines;
}

}  // namespace symm::ctl::report
