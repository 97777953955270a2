// Reads the variables that a launcher, such as `symmctl run`, gives each rank.
#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace example {

inline const char* Variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) {
    throw std::runtime_error(std::string(name) + " is not set: use `symmctl run -n N --`");
  }
  return value;
}

inline int Number(const char* name) { return std::stoi(Variable(name)); }

}  // namespace example
