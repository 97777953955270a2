// A job of member_program processes.
#pragma once

#include <csignal>
#include <list>

#include "tests/client/fixture.h"

namespace symm::test {

class JobTest : public DeviceTest {
 protected:
  Child& Start(int rank, int size, std::vector<std::string> steps) {
    Environment environment = daemon_.environment();
    environment.insert({{"RANK", std::to_string(rank)},
                        {"WORLD_SIZE", std::to_string(size)},
                        {"SYMM_GROUP", "tp"},
                        {"SYMM_TIMEOUT", "60s"}});
    steps.insert(steps.begin(), {Program("member_program"), std::to_string(device())});
    return children_.emplace_back(std::move(steps), std::move(environment));
  }

  // Waits until symmctl's output matches.
  ::testing::AssertionResult Shows(const std::vector<std::string>& command,
                                   const std::string& pattern) const {
    std::string output;
    if (Eventually([&] {
          return ::testing::Value(output = daemon_.Ctl(command).output,
                                  ::testing::ContainsRegex(pattern));
        })) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << output;
  }

  std::list<Child> children_;
};

inline ::testing::AssertionResult Prints(const Child& child, const std::string& text) {
  if (child.Prints(text)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << child.output() << child.errors();
}

}  // namespace symm::test
