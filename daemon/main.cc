#include <fcntl.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <iostream>

#include "daemon/service/serve.h"
#include "platform/environment.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

struct Options {
  std::string runtime_dir = env::Get(env::kRuntimeDir).value_or(kSystemRuntimeDir);
  std::string idle_exit;
  std::string log_level = "info";
  // Half of what an NVSwitch node has: other libraries draw on the same slots.
  uint32_t multicast_slots = 64;
  bool is_private = false;
  bool detach = false;
};

// The original process exits 0 here; the sockets already accept connections.
absl::Status Detach() {
  const pid_t child = fork();
  if (child < 0) return SystemError(errno, "detach");
  if (child > 0) _exit(0);
  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  if (setsid() < 0 || chdir("/") != 0 || !null.valid()) return SystemError(errno, "detach");
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null.get(), stream);
  return absl::OkStatus();
}

absl::Status Run(const Options& options) {
  absl::Duration idle_exit = absl::InfiniteDuration();
  if (!options.idle_exit.empty()) {
    SYMM_ASSIGN_OR_RETURN(idle_exit, ParseDuration("--idle-exit", options.idle_exit));
  }
  SYMM_ASSIGN_OR_RETURN(const auto dir, RuntimeDir::Claim(options.runtime_dir));
  spdlog::set_default_logger(
      options.detach ? spdlog::rotating_logger_mt("symmd", dir->path() + "/symmd.log", 1 << 20, 1)
                     : spdlog::stderr_color_mt("symmd"));
  spdlog::set_level(spdlog::level::from_str(options.log_level));
  spdlog::flush_on(spdlog::level::trace);
  if (options.detach) SYMM_RETURN_IF_ERROR(Detach());
  // A private daemon inherits these from one rank, but makes multicast objects for any.
  for (const char* name : {env::kVisibleDevices, env::kMpsPipeDir}) unsetenv(name);
  return Serve(*dir, idle_exit, options.multicast_slots);
}

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("The symm daemon: group membership, handle exchange and multicast for one node.",
               "symmd");
  app.set_version_flag("--version", SYMM_VERSION_STRING);
  app.add_option("--runtime-dir", options.runtime_dir, "Where to put the sockets")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--idle-exit", options.idle_exit, "Exit after this long with no client, e.g. 30s")
      ->type_name("TIME");
  app.add_option("--multicast-slots", options.multicast_slots,
                 "How many multicast objects may exist at once; 0 turns multicast off")
      ->type_name("N")
      ->check(CLI::Range(0, 4096))
      ->capture_default_str();
  app.add_option("--log-level", options.log_level)
      ->check(CLI::IsMember({"debug", "info", "warn", "error", "off"}))
      ->capture_default_str();
  app.add_flag("--private", options.is_private, "Serve only this user");
  app.add_flag("--detach", options.detach,
               "Go to the background once listening, and log to symmd.log in the directory");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    std::cerr << "symmd: " << Printable(error.what()) << "\nRun with --help for more.\n";
    return 2;
  }

  const absl::Status status = Run(options);
  if (status.ok()) return 0;
  std::cerr << "symmd: " << status.message() << '\n';
  return absl::IsAlreadyExists(status) ? kExitDirectoryTaken : 1;
}

}  // namespace
}  // namespace symm::daemon

int main(int argc, char** argv) {
  try {
    return symm::daemon::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "symmd: " << error.what() << '\n';
    return 1;
  }
}
