// Which start of which job this process is part of, as its launcher tells.
#pragma once

#include <string>

namespace symm {

struct LaunchIdentity {
  // The same for every rank of one launch and attempt on a node. Printable, and of at most 255
  // characters. Empty for a process that was started by hand.
  std::string name;
  int processes = 1;  // That the launcher started, on all nodes.
};

// Where launchers are nested, the innermost counts: an outer one may have started several jobs, or
// only part of one.
LaunchIdentity IdentifyLaunch();

// The value of SYMM_LAUNCH for that many processes that this one is about to start.
std::string NewLaunch(int processes);

}  // namespace symm
