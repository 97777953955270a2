// Running the product's programs from a test.
#pragma once

#include <sys/types.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "platform/unique_fd.h"

namespace symm::test {

using Environment = std::map<std::string, std::string>;

// symmd, symmctl or a test program, in the tree that this test was built or copied into.
std::string Program(const std::string& name);

// Polls for up to 20 seconds.
bool Eventually(const std::function<bool()>& condition);

std::string ReadFile(const std::string& path);
size_t CountDescriptors(pid_t pid);
// How many of the process's mappings have `label` in their name.
size_t CountMappings(pid_t pid, const std::string& label);

// Sets an environment variable that is otherwise unset.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// A child process, killed when this goes.
class Child {
 public:
  explicit Child(std::vector<std::string> arguments, Environment environment = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  void Signal(int signal) const;
  // The exit code, as a shell gives it.
  int Wait();
  std::string output() const;
  std::string errors() const;
  // Waits until its output contains `text`.
  bool Prints(const std::string& text) const;

 private:
  UniqueFd output_;
  UniqueFd errors_;
  pid_t pid_ = 0;
  int exit_code_ = -1;
};

struct Outcome {
  int exit_code;
  std::string output;
  std::string errors;
};

Outcome RunToEnd(std::vector<std::string> arguments, Environment environment = {});

// A symmd in a directory of its own. It must exit cleanly unless the test has ended it.
class Daemon {
 public:
  Daemon() : Daemon({}, {}) {}
  Daemon(std::vector<std::string> flags, Environment environment);
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon();

  const char* dir() const { return dir_.path().c_str(); }
  Environment environment() const { return {{"SYMM_RUNTIME_DIR", dir_.path()}}; }
  Child& process() { return *process_; }
  int Stop(int signal);
  // After Stop, in the same directory. Returns once it is serving.
  void Start();
  // Runs symmctl against it.
  Outcome Ctl(std::vector<std::string> arguments) const;

 private:
  TempDir dir_;
  std::vector<std::string> command_;
  Environment environment_;
  std::unique_ptr<Child> process_;
  bool stopped_ = false;
};

}  // namespace symm::test
