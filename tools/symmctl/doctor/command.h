// symmctl doctor.
#pragma once

#include "tools/symmctl/command.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's name.
class App;
}  // namespace CLI

namespace symm::ctl {

void AddDoctor(CLI::App& app, Action& action);

}  // namespace symm::ctl
