#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tools/symmctl/child_process.h"

namespace symm::ctl::report {

// A child process whose standard error is kept, to say on the page why it failed.
class Subprocess {
 public:
  static absl::StatusOr<Subprocess> Start(Command command);

  ChildProcess& process() const { return *process_; }
  // The lines that it has written to standard error.
  std::vector<std::string> Errors() const;
  // Its last message in symmctl's form, or else its exit code.
  std::string WhyItFailed(int exit_code) const;

 private:
  Subprocess() = default;

  // Not a pipe: SIGPIPE would stop `symmctl run` from cleaning up after this process is killed.
  UniqueFd errors_;
  std::unique_ptr<ChildProcess> process_;
};

// The lines that a command prints, if it succeeds in time.
absl::StatusOr<std::vector<std::string>> OutputOf(Command command, absl::Duration timeout);

}  // namespace symm::ctl::report
