#pragma once

#include <future>

#include "tests/support/api.h"
#include "tests/support/backends.h"
#include "tests/support/programs.h"

namespace symm::test {

using ::testing::HasSubstr;
using ::testing::Not;

// A daemon, and a client of it.
class WithDaemon {
 protected:
  Daemon daemon_;
  Client client_{daemon_.dir()};
};

class HostTest : public ::testing::Test, protected WithDaemon {
 protected:
  static GroupOptions Options(int size, int rank = 0) {
    return {.name = "tp", .rank = rank, .size = size, .device = kHost};
  }
};

class DeviceTest : public BackendTest, protected WithDaemon {
 protected:
  static GroupOptions Options(int size, const char* name = "tp") {
    return {.name = name, .size = size, .device = device()};
  }
};

inline std::string Verdict(const Team& team, int rank) {
  return Said([&] { team.groups[rank].Synchronize(team.streams[rank].get()); });
}

// What `call` says, on a thread of its own.
inline std::future<std::string> InBackground(std::function<void()> call) {
  return std::async(std::launch::async, [call = std::move(call)] { return Said(call); });
}

}  // namespace symm::test
