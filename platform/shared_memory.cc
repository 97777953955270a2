#include "platform/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <cerrno>

#include "platform/text.h"

namespace symm {

absl::StatusOr<UniqueFd> CreateSealedMemory(const char* label, size_t bytes) {
  // A memfd is sparse, so the kernel would accept any size and kill the process that fills it.
  if (struct sysinfo machine{}; sysinfo(&machine) == 0) {
    const uint64_t total = (uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
    if (bytes > total) {
      return Error(absl::StatusCode::kResourceExhausted, "this machine has only %s of memory",
                   HumanBytes(total));
    }
  }
  // It also counts as a file, and the penalty for one that is too large is SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "%s of shared memory is over this process's limit of %s on a file; raise it "
                 "(ulimit -f)",
                 HumanBytes(bytes), HumanBytes(limit.rlim_cur));
  }
  UniqueFd fd(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    const int error = errno;
    return SystemError(error, "create " + HumanBytes(bytes) + " of shared memory");
  }
  return fd;
}

std::optional<uint64_t> SealedSize(int fd) {
  constexpr int kFixed = F_SEAL_SHRINK | F_SEAL_GROW;
  const int seals = fcntl(fd, F_GET_SEALS);
  struct stat file{};
  if (seals < 0 || (seals & kFixed) != kFixed || fstat(fd, &file) != 0) return std::nullopt;
  return file.st_size;
}

absl::StatusOr<UniqueFd> CopyDescriptor(int fd) {
  UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy.valid()) return SystemError(errno, "copy a descriptor");
  return copy;
}

absl::StatusOr<SharedMapping> SharedMapping::Map(int fd, size_t bytes) {
  if (const auto size = SealedSize(fd); !size.has_value() || *size < bytes) {
    return Invalid("the descriptor is not a sealed memfd of at least %d bytes", bytes);
  }
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (data == MAP_FAILED) {
    const int error = errno;
    return SystemError(error, "map " + HumanBytes(bytes) + " of shared memory");
  }
  return SharedMapping(data, bytes);
}

SharedMapping::~SharedMapping() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

}  // namespace symm
