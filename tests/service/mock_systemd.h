#pragma once

#include <map>
#include <thread>

#include "platform/mutex.h"
#include "tests/support/programs.h"

namespace symm::test {

// What symmd sees of systemd: sockets that outlive it, a notify socket and a descriptor store.
class MockSystemd {
 public:
  MockSystemd();
  MockSystemd(const MockSystemd&) = delete;
  MockSystemd& operator=(const MockSystemd&) = delete;
  ~MockSystemd();

  std::string runtime_dir() const { return root_.path() + "/run"; }
  std::string admin_dir() const { return root_.path() + "/admin"; }

  // As a socket unit does.
  void Listen(const std::string& directory, const char* name, int type);
  // Whether a connection is waiting to be accepted.
  bool HasCaller() const;

  // Starts symmd with the sockets and what is stored. It logs to `errors`, or else to log().
  void Spawn(std::vector<std::string> flags = {}, Environment environment = {}, int errors = -1);
  // The same, and waits for READY=1.
  void Start(std::vector<std::string> flags = {}, Environment environment = {}, int errors = -1);
  // Both return the exit code.
  int Wait();
  int Stop(int signal);

  std::string log() const;
  // How often the present daemon has sent a line such as "WATCHDOG=1".
  int Heard(const std::string& line);
  // Copies of the stored descriptors, by name.
  std::map<std::string, UniqueFd> Stored();
  void Store(const std::string& name, UniqueFd descriptor);
  void Unstore(const std::string& name);

 private:
  // Takes in every message that has been sent so far.
  void CatchUp() SYMM_REQUIRES(mutex_);

  TempDir root_;
  UniqueFd notify_;
  std::string notify_address_;
  std::vector<UniqueFd> sockets_;
  pid_t pid_ = 0;
  Mutex mutex_;
  std::map<std::string, int> heard_ SYMM_GUARDED_BY(mutex_);
  std::multimap<std::string, UniqueFd> store_ SYMM_GUARDED_BY(mutex_);
  std::jthread reader_;
};

}  // namespace symm::test
