// The seam to where shareable memory comes from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::client {

enum class MemoryKind : uint8_t { kMemfd, kCudaVmm };

// One segment, ours or a peer's, mapped into this process. The memory lasts while any process maps
// it. Destroying a mapping may wait for running kernels.
class Mapping {
 public:
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  virtual ~Mapping() = default;

  virtual uint64_t address() const = 0;
  virtual uint64_t bytes() const = 0;
  // Only for a segment that this process created.
  virtual absl::StatusOr<UniqueFd> Export() const = 0;

 protected:
  Mapping() = default;
};

// One device's. Thread-safe.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual MemoryKind kind() const = 0;
  // Rounds `bytes` up to the driver's unit. The device can access the result.
  virtual absl::StatusOr<std::shared_ptr<Mapping>> Create(uint64_t bytes) = 0;
  virtual absl::StatusOr<std::shared_ptr<Mapping>> Import(int fd, uint64_t bytes) = 0;
  // Lets this device access a mapping of the same kind. A repeat is cheap.
  virtual absl::Status Grant(Mapping& mapping) = 0;

  // Both are done when they return, and wait for no stream of the caller's.
  virtual absl::Status Zero(uint64_t address, uint64_t bytes) = 0;
  virtual absl::Status Write(uint64_t address, std::span<const std::byte> data) = 0;
};

}  // namespace symm::client
