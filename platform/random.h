// Values that nobody can guess.
#pragma once

#include <sys/random.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>

namespace symm {

// At most 256. Throws on a kernel without getrandom.
inline void FillRandomly(void* data, size_t bytes) {
  if (getentropy(data, bytes) != 0)
    throw std::system_error(errno, std::generic_category(), "getentropy");
}

inline std::string RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  FillRandomly(bytes.data(), count);
  return bytes;
}

// Never 0.
inline uint64_t RandomKey() {
  uint64_t key = 0;
  while (key == 0) FillRandomly(&key, sizeof(key));
  return key;
}

}  // namespace symm
