#pragma once

#include <CLI/App.hpp>
#include <string>
#include <vector>

#include "tools/symmctl/command.h"

namespace symm::ctl {

// Adds `bench` and `tune`. `arguments` are symmctl's own, with which it starts each rank.
void AddBench(CLI::App& app, const std::vector<std::string>& arguments, Action& action);

}  // namespace symm::ctl
