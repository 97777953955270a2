// Starting other programs. No shell is involved.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm {

struct Command {
  std::vector<std::string> arguments;  // The first is the program, looked up in PATH.
  std::map<std::string, std::string> environment = {};  // Added to this process's own.
  // What the child gets as descriptors 0 to 2; -1 shares ours.
  int input = -1;
  int output = -1;
  int errors = -1;
  bool own_process_group = false;
  bool inherit_other_descriptors = false;
};

// The child starts with no signal blocked. The caller reaps it.
absl::StatusOr<pid_t> Spawn(const Command& command);

struct Pipe {
  UniqueFd read_end;
  UniqueFd write_end;
};
absl::StatusOr<Pipe> OpenPipe();

// A descriptor that becomes readable when `pid` ends; invalid where the kernel has no pidfds.
UniqueFd OpenPidFd(pid_t pid);

// Whether a signal or a debugger has stopped it. False if this process cannot see it.
bool IsStopped(pid_t pid);

// Whether it has been killed, is exiting or has gone. True if this process cannot see it.
bool IsExiting(pid_t pid);

// Never 0. It is the same throughout this process, until it execs.
uint32_t ImageId();

// The nearest ancestor of this process whose program has that name, cut at 15 characters; or 0.
pid_t FindAncestor(const std::string& name);

// The shell's convention: the exit code, or 128 plus the signal.
int ExitCode(int wait_status);

// Names a directory of this machine, in this boot, the same in every container that mounts it.
std::string IdentifyDirectory(const std::string& path);

// The absolute path of the shared library or program that this code is linked into.
std::string PathOfThisBinary();

}  // namespace symm
