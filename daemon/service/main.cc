#include <CLI/CLI.hpp>
#include <cerrno>
#include <filesystem>
#include <iostream>
#include <map>

#include "daemon/service/config_file.h"
#include "daemon/service/serve.h"
#include "daemon/service/sockets.h"
#include "platform/environment.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

constexpr int kExitBadSettings = 2;

struct Arguments {
  std::optional<std::string> config;
  std::map<std::string, std::string> settings;
  bool check_config = false;
  Mode mode;
};

void AddOptions(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", SYMM_VERSION_STRING);
  app.add_option_function<std::string>(
         "--config", [&](const std::string& path) { arguments.config = path; },
         absl::StrFormat("Settings, as `key = value` lines; %s if serving %s", kDefaultConfigFile,
                         kSystemRuntimeDir))
      ->type_name("FILE");
  app.add_flag("--check-config", arguments.check_config, "Print the settings, and exit");
  app.add_flag("--private", arguments.mode.is_private, "Serve only this user");
  app.add_flag("--detach", arguments.mode.detach,
               "Go to the background once listening, and log to symmd.log in the directory");
  Settings defaults;
  for (const Setting& setting : Describe(defaults)) {
    const std::string name = setting.name;
    app.add_option_function<std::string>(
           "--" + name,
           [&arguments, name](const std::string& text) { arguments.settings[name] = text; },
           setting.help)
        ->type_name(setting.kind)
        ->default_str(setting.show())
        ->group("Settings");
  }
}

// The default file describes the node's daemon. One that is given another directory would
// otherwise fight it for its admin socket and its port.
std::optional<std::string> ChooseConfigFile(const Arguments& arguments) {
  if (arguments.config.has_value() || arguments.mode.is_private) return arguments.config;
  const auto flag = arguments.settings.find("runtime-dir");
  const std::filesystem::path directory =
      flag != arguments.settings.end() ? flag->second
                                       : env::Get(env::kRuntimeDir).value_or(kSystemRuntimeDir);
  const bool is_the_nodes = directory.lexically_relative(kSystemRuntimeDir) == ".";
  if (!is_the_nodes || (access(kDefaultConfigFile, F_OK) != 0 && errno == ENOENT)) {
    return std::nullopt;
  }
  return kDefaultConfigFile;
}

// Flags come before the environment, and that before the file.
absl::Status Gather(const Arguments& arguments, const std::optional<std::string>& file,
                    Settings& settings) {
  if (file.has_value()) SYMM_RETURN_IF_ERROR(ReadConfigFile(*file, settings));
  settings.runtime_dir = env::Get(env::kRuntimeDir).value_or(settings.runtime_dir);
  for (const Setting& setting : Describe(settings)) {
    if (const auto flag = arguments.settings.find(setting.name); flag != arguments.settings.end()) {
      SYMM_RETURN_IF_ERROR(setting.parse("--" + flag->first, flag->second));
    }
  }
  SYMM_RETURN_IF_ERROR(settings.cluster.Check());
  return CheckDirectories(settings.runtime_dir, settings.admin_dir);
}

int Fail(const absl::Status& status, int exit_code) {
  std::cerr << absl::StrFormat("symmd: %s\n", status.message());
  return exit_code;
}

int Main(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("The symm daemon: group membership, handle exchange and multicast for one node.",
               "symmd");
  AddOptions(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    return Fail(Invalid("%s\nRun with --help for more.", Printable(error.what())),
                kExitBadSettings);
  }

  Settings settings;
  const std::optional<std::string> file = ChooseConfigFile(arguments);
  if (const absl::Status status = Gather(arguments, file, settings); !status.ok()) {
    return Fail(status, kExitBadSettings);
  }
  if (arguments.check_config) {
    std::cout << "# config file: " << (file.has_value() ? Quote(*file) : "none") << '\n';
    for (const Setting& setting : Describe(settings)) {
      std::cout << setting.name << " = " << setting.show() << '\n';
    }
    return 0;
  }
  const absl::Status status = Serve(settings, arguments.mode);
  return status.ok() ? 0 : Fail(status, absl::IsAlreadyExists(status) ? kExitDirectoryTaken : 1);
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
