#include "tools/symmctl/mps.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/wait.h>

#include <cerrno>
#include <filesystem>
#include <iostream>

#include "platform/environment.h"
#include "platform/process.h"
#include "platform/text.h"

namespace symm::ctl {

absl::StatusOr<std::unique_ptr<MpsServer>> MpsServer::Start() {
  // MPS puts sockets there, and their paths must be short.
  const std::string parent =
      env::TemporaryDirectory().size() < 60 ? env::TemporaryDirectory() : "/tmp";
  std::string directory = parent + "/symm-mps-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) {
    const int error = errno;
    return SystemError(error, "create a directory for MPS in " + Quote(parent));
  }
  std::unique_ptr<MpsServer> server(new MpsServer(directory));
  SYMM_RETURN_IF_ERROR(Annotate(server->Control(/*start=*/true), "start a private MPS server"));
  server->running_ = true;
  return server;
}

MpsServer::~MpsServer() {
  if (const absl::Status quit = running_ ? Control(/*start=*/false) : absl::OkStatus();
      !quit.ok()) {
    std::cerr << "symmctl: the MPS server in " << Quote(directory_)
              << " may still be running: " << quit.message() << '\n';
    return;
  }
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

std::map<std::string, std::string> MpsServer::Environment() const {
  return {{env::kMpsPipeDir, directory_}, {env::kMpsLogDir, directory_}};
}

absl::Status MpsServer::Control(bool start) const {
  constexpr const char* kProgram = "nvidia-cuda-mps-control";
  SYMM_ASSIGN_OR_RETURN(Pipe commands, OpenPipe());
  const std::string_view script = start ? "" : "quit\n";
  if (write(commands.write_end.get(), script.data(), script.size()) < 0) {
    return SystemError(errno, "write to a pipe");
  }
  commands.write_end.Reset();
  const UniqueFd null(open("/dev/null", O_WRONLY | O_CLOEXEC));
  Command command{.arguments = {kProgram},
                  .environment = Environment(),
                  .input = commands.read_end.get(),
                  .output = null.get(),
                  .errors = null.get(),
                  .own_process_group = true};
  if (start) command.arguments.emplace_back("-d");
  SYMM_ASSIGN_OR_RETURN(const pid_t pid, Spawn(command));

  const absl::Time deadline = absl::Now() + absl::Seconds(30);
  int wait_status = 0;
  while (waitpid(pid, &wait_status, WNOHANG) == 0) {
    if (absl::Now() >= deadline) {
      return Error(absl::StatusCode::kDeadlineExceeded, "%s did not return", kProgram);
    }
    absl::SleepFor(absl::Milliseconds(5));
  }
  if (ExitCode(wait_status) == 0) return absl::OkStatus();
  return Error(absl::StatusCode::kUnavailable, "%s exited with status %d", kProgram,
               ExitCode(wait_status));
}

}  // namespace symm::ctl
