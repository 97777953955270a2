// What a descriptor from a client is. None of these calls into its file system, which could block.
#pragma once

#include <optional>

namespace symm::daemon {

// A memfd or another file in memory, or a handle of NVIDIA's driver. The registry checks seals and
// sizes once a request says what the descriptor is for.
bool IsMemory(int fd);

// Empty where the kernel cannot tell.
std::optional<bool> IsPidFd(int fd);

}  // namespace symm::daemon
