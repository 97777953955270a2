#pragma once

#include <iostream>
#include <string>

#include "platform/environment.h"

namespace symm::test {

// The `main` of a benchmark that `symmctl run` starts once for each rank.
inline int RunAsRank(const char* program, void (*run)(int rank, int size)) {
  try {
    run(std::stoi(env::Get(env::kRank).value_or("0")),
        std::stoi(env::Get(env::kWorldSize).value_or("1")));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << program << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace symm::test
