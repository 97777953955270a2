#pragma once

#include <gmock/gmock.h>

#include "tests/cluster/rack.h"

namespace symm::test {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;

// Whether what `text` gives comes to contain `part`.
inline ::testing::AssertionResult ComesToSay(const std::function<std::string()>& text,
                                             const std::string& part) {
  std::string said;
  if (Eventually([&] { return (said = text()).find(part) != std::string::npos; }))
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "\"" << part << "\" is not in: " << said;
}

inline ::testing::AssertionResult ComesToList(const Rack& rack, int node,
                                              const std::vector<std::string>& arguments,
                                              const std::string& part) {
  const auto listing = [&] {
    const Outcome outcome = rack.Ctl(node, arguments);
    return outcome.output + outcome.errors;
  };
  return ComesToSay(listing, part);
}

}  // namespace symm::test
