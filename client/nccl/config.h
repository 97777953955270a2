// NCCL's configurations. Their other fields tune what symm does not have.
#pragma once

#include <cstdint>

namespace symm::nccl {

struct Config {
  bool blocking = true;
  uint32_t max_blocks = 0;
  bool traps = false;
};

// Of an ncclConfig_t, or `otherwise` for NULL. The environment overrides both, as in NCCL.
Config ReadConfig(const void* given, Config otherwise = {});

// The cap on blocks in an ncclCollConfig_t, or 0.
uint32_t ReadCallConfig(const void* given);

}  // namespace symm::nccl
