// The C entry points for devices, their topology, and streams.

#include "client/src/api/boundary.h"
#include "client/src/device/topology.h"
#include "client/src/session/failure/synchronize.h"

namespace symm::client {
namespace {

static_assert(Device::kHost == SYMM_DEVICE_HOST);
static_assert(static_cast<int>(HandleKind::kMemfd) == SYMM_HANDLE_MEMFD &&
              static_cast<int>(HandleKind::kPosixFd) == SYMM_HANDLE_POSIX_FD &&
              static_cast<int>(HandleKind::kFabric) == SYMM_HANDLE_FABRIC &&
              static_cast<int>(HandleKind::kLegacyIpc) == SYMM_HANDLE_LEGACY_IPC);

constexpr NvLinks kUnknownLinks{-1, -1};

symm_result_t WithExecutor(int ordinal, absl::FunctionRef<absl::Status(Executor&)> body,
                           const char* name = __builtin_FUNCTION()) {
  return Enter(
      [&] {
        SYMM_ASSIGN_OR_RETURN(const Device* device, Device::Open(ordinal));
        return body(*device->executor);
      },
      name);
}

}  // namespace

extern "C" {

SYMM_API int symm_gpu_count() {
  int count = 0;
  Enter([&] {
    SYMM_ASSIGN_OR_RETURN(count, Device::CountGpus());
    return absl::OkStatus();
  });
  return count;
}

SYMM_API symm_result_t symm_gpu_get_info(int gpu, symm_gpu_info_t* info) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const GpuFacts facts, DescribeGpu(gpu));
    symm_gpu_info_t filled{};
    facts.uuid.copy(filled.uuid, sizeof(filled.uuid) - 1);
    facts.name.copy(filled.name, sizeof(filled.name) - 1);
    filled.multicast = facts.multicast ? 1 : 0;
    filled.nvlinks = facts.nvlinks.value_or(kUnknownLinks).count;
    filled.switch_nvlinks = facts.nvlinks.value_or(kUnknownLinks).through_switch;
    return WriteInfo(filled, info, 200);
  });
}

SYMM_API symm_result_t symm_link_get_info(int from, int to, symm_link_info_t* info) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const LinkFacts facts, DescribeLink(from, to));
    const NvLinks links = facts.nvlinks.value_or(kUnknownLinks);
    return WriteInfo<symm_link_info_t>({0, facts.peer_access ? 1 : 0, links.count,
                                        links.through_switch, facts.native_atomics ? 1 : 0},
                                       info, 24);
  });
}

SYMM_API symm_result_t symm_gpu_probe_fabric(int gpu) {
  return Enter([&] { return ProbeFabricOn(gpu); });
}

SYMM_API symm_result_t symm_stream_create(int device, symm_stream_t* stream) {
  return WithExecutor(device, [&](Executor& executor) {
    SYMM_RETURN_IF_ERROR(CheckNotNull(static_cast<void*>(stream), "the pointer for the result"));
    SYMM_ASSIGN_OR_RETURN(*stream, executor.CreateStream());
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_stream_synchronize(int device, symm_stream_t stream) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const Device* opened, Device::Open(device));
    return SynchronizeAndReport(*opened, stream);
  });
}

SYMM_API symm_result_t symm_stream_destroy(int device, symm_stream_t stream) {
  return WithExecutor(device, [&](Executor& executor) { return executor.DestroyStream(stream); });
}

SYMM_API symm_result_t symm_copy(int device, void* to, const void* from, uint64_t bytes,
                                 symm_stream_t stream) {
  return WithExecutor(device, [&](Executor& executor) {
    if (bytes == 0) return absl::OkStatus();
    SYMM_RETURN_IF_ERROR(CheckNotNull(to, "the destination"));
    SYMM_RETURN_IF_ERROR(CheckNotNull(from, "the source"));
    return executor.Copy(to, from, bytes, stream);
  });
}

SYMM_API symm_result_t symm_event_record(int device, symm_stream_t stream, symm_event_t** event) {
  return WithExecutor(device, [&](Executor& executor) {
    return Produce(AllHandles().events, event, [&] { return executor.Mark(stream); });
  });
}

SYMM_API symm_result_t symm_event_query(symm_event_t* event, int32_t* passed) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto fence, AllHandles().events.Find(event));
    SYMM_RETURN_IF_ERROR(CheckNotNull(passed, "the pointer for the result"));
    *passed = fence->Passed() ? 1 : 0;
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_event_destroy(symm_event_t* event) {
  return Enter([&] { return AllHandles().events.Take(event).status(); });
}

SYMM_API symm_result_t symm_host_launch(void (*function)(void*), void* argument,
                                        symm_stream_t stream) {
  return WithExecutor(Device::kHost, [&](Executor& executor) {
    if (function == nullptr) return Invalid("the function is NULL");
    return executor.Call([=] { function(argument); }, stream);
  });
}

}  // extern "C"
}  // namespace symm::client
