// symmctl watch, abort and release.
#pragma once

#include <CLI/CLI.hpp>

#include "tools/symmctl/command.h"

namespace symm::ctl {

// `admin` is read when the action runs.
void AddControls(CLI::App& app, const bool& admin, Action& action);

}  // namespace symm::ctl
