// Finding and loading NVIDIA's NCCL, which symm neither links nor has a header for.
#pragma once

#include <absl/time/time.h>

#include <array>
#include <map>
#include <string>

#include "platform/status.h"

namespace symm::ctl::report {

// As in nccl.h, with handles as void* and enums as int. It stays loaded until the process ends.
struct NcclLibrary {
  struct UniqueId {
    std::array<char, 128> bytes;
  };
  using Reduce = int (*)(const void* input, void* output, size_t count, int type, int reduction,
                         void* comm, void* stream);

  static constexpr int kBfloat16 = 9;
  static constexpr int kSum = 0;
  static constexpr int kSymmetricWindow = 1;

  // Refuses symm's own libnccl, whatever its file is called.
  static absl::StatusOr<NcclLibrary> Load(const std::string& path);
  // The loader's libnccl.so.2, or else that of a wheel on python3's path. `timeout` is for python3.
  static absl::StatusOr<NcclLibrary> Find(absl::Duration timeout);

  std::string path = {};
  int version = 0;

  const char* (*get_error_string)(int result) = nullptr;
  int (*get_unique_id)(UniqueId* id) = nullptr;
  int (*comm_init_rank)(void** comm, int size, UniqueId id, int rank) = nullptr;
  int (*comm_destroy)(void* comm) = nullptr;
  Reduce all_reduce = nullptr;
  Reduce reduce_scatter = nullptr;
  int (*all_gather)(const void* input, void* output, size_t count, int type, void* comm,
                    void* stream) = nullptr;

  // Older releases lack these.
  const char* (*get_last_error)(void* comm) = nullptr;
  int (*mem_alloc)(void** data, size_t bytes) = nullptr;
  int (*mem_free)(void* data) = nullptr;
  int (*window_register)(void* comm, void* data, size_t bytes, void** window, int flags) = nullptr;
  int (*window_deregister)(void* comm, void* window) = nullptr;
};

// Variables for a child process, with which its loader passes over symm's own libnccl.
std::map<std::string, std::string> HideStandIn();
// Variables with which it starts with no NCCL at all, so that it can load the one that was chosen.
std::map<std::string, std::string> PreloadNoNccl();

// Such as "2.30.3".
std::string NcclVersionText(int version);

}  // namespace symm::ctl::report
