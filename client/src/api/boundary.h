// What every C entry point needs: handles, options structs, and turning errors into results.
#pragma once

#include <absl/functional/function_ref.h>
#include <symm/symm.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "client/src/member/member.h"
#include "client/src/session/memory/heap.h"
#include "platform/handle_table.h"

namespace symm::client {

struct BufferObject {
  std::shared_ptr<Session> session;
  std::shared_ptr<const Allocation> allocation;
  std::shared_ptr<const void> claim;  // Of a persistent ID or a retained name.
  bool restored = false;
};

struct WindowObject {
  std::shared_ptr<Member> member;
  WindowView view;
  std::weak_ptr<struct HeapObject> heap = {};
};

struct HeapObject {
  HeapObject(symm_window_t* handle, uint64_t bytes) : window(handle), heap(bytes) {}

  symm_window_t* const window;
  Heap heap;
};

class Pipeline;

template <typename Object>
class Pending;

struct Handles {
  HandleTable<Session> clients{"client"};
  HandleTable<Member> groups{"group"};
  HandleTable<BufferObject> buffers{"buffer"};
  HandleTable<WindowObject> windows{"window"};
  HandleTable<HeapObject> heaps{"heap"};
  HandleTable<Fence> events{"event"};
  HandleTable<Pipeline> pipelines{"pipeline"};
  HandleTable<Pending<Member>> pending_groups{"pending join"};
  HandleTable<Pending<WindowObject>> pending_windows{"pending window"};
};

// Never destroyed, so that a process may exit without cleaning up.
Handles& AllHandles();

// Runs an entry point's body. Nothing is thrown past it. `name` labels its NVTX range.
symm_result_t Enter(absl::FunctionRef<absl::Status()> body,
                    const char* name = __builtin_FUNCTION()) noexcept;

inline absl::Status CheckNotNull(const void* pointer, const char* name) {
  return pointer != nullptr ? absl::OkStatus() : Invalid("%s is NULL", name);
}
absl::Status CheckFlags(uint32_t flags, uint32_t known);
// Of a buffer.
absl::Status CheckBytes(uint64_t bytes);
absl::StatusOr<Placement> PlacementOf(uint32_t buffer_flags);

// A bad stream leaves the handle with the caller. After a device fault, though, nothing is running
// and no fence can be recorded: the memory is then given up without one.
absl::StatusOr<std::shared_ptr<Fence>> FenceOrNone(absl::StatusOr<std::shared_ptr<Fence>> fence);

// Checks that `out` can take the handle before making the object. No object gives a null handle.
template <typename Object, typename Handle, typename Make>
absl::Status Produce(HandleTable<Object>& table, Handle** out, Make make) {
  SYMM_RETURN_IF_ERROR(CheckNotNull(static_cast<void*>(out), "the pointer for the result"));
  SYMM_ASSIGN_OR_RETURN(std::shared_ptr<Object> object, make());
  *out = object == nullptr ? nullptr : static_cast<Handle*>(table.Add(std::move(object)));
  return absl::OkStatus();
}

// Structs only ever grow at the end. `first_size` is a struct's size in the release that added it.
absl::Status CheckStructSize(const void* user, const char* name, size_t first_size);
absl::Status CheckNoUnknownFields(const void* user, const char* name, size_t known_size);

template <typename Options>
absl::StatusOr<Options> ReadOptions(const Options* user, size_t first_size,
                                    const char* name = "options") {
  Options options{};
  if (user == nullptr) return options;
  if (user->struct_size == sizeof(Options)) return *user;
  SYMM_RETURN_IF_ERROR(CheckStructSize(user, name, first_size));
  SYMM_RETURN_IF_ERROR(CheckNoUnknownFields(user, name, sizeof(Options)));
  std::memcpy(&options, user, std::min(user->struct_size, sizeof(Options)));
  return options;
}

template <typename Call>
absl::StatusOr<Call> ReadCall(const Call* user, size_t first_size) {
  SYMM_RETURN_IF_ERROR(CheckNotNull(user, "the call"));
  return ReadOptions(user, first_size, "call");
}

template <typename Info>
absl::Status WriteInfo(Info info, Info* user, size_t first_size) {
  SYMM_RETURN_IF_ERROR(CheckStructSize(user, "info", first_size));
  info.struct_size = user->struct_size;
  std::memcpy(user, &info, std::min(user->struct_size, sizeof(Info)));
  return absl::OkStatus();
}

}  // namespace symm::client
