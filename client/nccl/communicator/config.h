// NCCL's configurations. Their other fields tune what only the real NCCL has.
#pragma once

#include <cstdint>
#include <memory>

namespace symm::nccl {

struct Config {
  bool blocking = true;
  uint32_t max_blocks = 0;
  uint32_t flags = 0;  // SYMM_GROUP_ ones.
  std::shared_ptr<const void> copy = nullptr;

  // The whole ncclConfig_t, for the real NCCL. May be null.
  const void* original() const { return copy.get(); }
};

// Of an ncclConfig_t, or `otherwise` for NULL. The environment overrides both, as in NCCL.
Config ReadConfig(const void* given, Config otherwise = {});

struct CallConfig {
  uint32_t max_blocks = 0;
  bool symmetric = true;  // Whether NCCL could use its symmetric kernels.
  void* launch_event = nullptr;
};

// Of an ncclCollConfig_t, which may be NULL.
CallConfig ReadCallConfig(const void* given);

}  // namespace symm::nccl
