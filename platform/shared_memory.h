// Host memory that processes share by descriptor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm {

// A zeroed memfd whose size can never change. `label` shows in /proc/PID/maps.
absl::StatusOr<UniqueFd> CreateSealedMemory(const char* label, size_t bytes);

// Empty unless it is a memfd whose size can never change.
std::optional<uint64_t> SealedSize(int fd);

// Another descriptor of the same memory, host or GPU.
absl::StatusOr<UniqueFd> CopyDescriptor(int fd);

// Owns a read-write mapping of sealed memory.
class SharedMapping {
 public:
  // Refuses a descriptor that its sender could shrink, since that would crash the reader.
  static absl::StatusOr<SharedMapping> Map(int fd, size_t bytes);

  SharedMapping(SharedMapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), bytes_(other.bytes_) {}
  SharedMapping& operator=(SharedMapping&&) = delete;
  ~SharedMapping();

  void* data() const { return data_; }
  size_t bytes() const { return bytes_; }

 private:
  SharedMapping(void* data, size_t bytes) : data_(data), bytes_(bytes) {}

  void* data_;
  size_t bytes_;
};

}  // namespace symm
