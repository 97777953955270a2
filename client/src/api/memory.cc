// The C entry points for buffers and windows.

#include "client/src/api/boundary.h"
#include "proto/rules.h"

namespace symm::client {
namespace {

using Offered = absl::StatusOr<std::shared_ptr<const Allocation>>;

absl::Status CheckBytes(uint64_t bytes) {
  if (bytes <= abi::kMaxBytes) return absl::OkStatus();
  return Invalid("size %d is out of range: use 0 to %d bytes", bytes, abi::kMaxBytes);
}

// Takes the rendezvous's number, so nothing after it may refuse the call.
absl::StatusOr<SetUp<WindowObject>> PrepareWindow(const std::shared_ptr<Member>& member,
                                                  const char* given_name,
                                                  std::function<Offered()> offer) {
  const std::string name = given_name != nullptr ? given_name : "window";
  SYMM_RETURN_IF_ERROR(CheckName("window name", name));
  return [member, name, offer = std::move(offer),
          number = member->NextWindowNumber()]() -> absl::StatusOr<std::shared_ptr<WindowObject>> {
    SYMM_ASSIGN_OR_RETURN(WindowView view, member->MakeWindow(number, name, offer()));
    return std::make_shared<WindowObject>(WindowObject{member, std::move(view)});
  };
}

absl::StatusOr<SetUp<WindowObject>> PrepareRendezvous(symm_group_t* group, symm_buffer_t* handle,
                                                      const char* name) {
  SYMM_ASSIGN_OR_RETURN(const auto member, AllHandles().groups.Find(group));
  SYMM_ASSIGN_OR_RETURN(const auto buffer, AllHandles().buffers.Find(handle));
  if (buffer->session != member->seat().session) {
    return Invalid("the buffer belongs to another client: allocate it from the group's");
  }
  if (buffer->allocation->device != member->seat().device) {
    return Invalid("the buffer is on %s: it must be on the group's device, %s",
                   buffer->allocation->device->Label(), member->seat().device->Label());
  }
  return PrepareWindow(member, name, [allocation = buffer->allocation] { return allocation; });
}

absl::StatusOr<SetUp<WindowObject>> PrepareAllocation(symm_group_t* group, uint64_t bytes,
                                                      const char* name) {
  SYMM_ASSIGN_OR_RETURN(const auto member, AllHandles().groups.Find(group));
  SYMM_RETURN_IF_ERROR(CheckBytes(bytes));
  return PrepareWindow(member, name, [&seat = member->seat(), bytes] {
    return seat.session->Allocate(*seat.device, bytes, /*own_segment=*/false);
  });
}

// A bad stream leaves the handle with the caller. After a device fault, though, nothing is running
// and no fence can be recorded: the memory is then given up without one.
absl::StatusOr<std::shared_ptr<Fence>> FenceOrNone(absl::StatusOr<std::shared_ptr<Fence>> fence) {
  if (absl::IsDataLoss(fence.status())) return nullptr;
  return fence;
}

}  // namespace

extern "C" {

SYMM_API symm_result_t symm_buffer_allocate(symm_client_t* client, int device, uint64_t bytes,
                                            uint32_t flags, symm_buffer_t** buffer) {
  return Enter([&] {
    return Produce(
        AllHandles().buffers, buffer, [&]() -> absl::StatusOr<std::shared_ptr<BufferObject>> {
          SYMM_ASSIGN_OR_RETURN(const auto session, AllHandles().clients.Find(client));
          SYMM_RETURN_IF_ERROR(CheckBytes(bytes));
          SYMM_RETURN_IF_ERROR(CheckFlags(flags, SYMM_BUFFER_OWN_SEGMENT));
          SYMM_ASSIGN_OR_RETURN(Device* const opened, Device::Open(device));
          SYMM_ASSIGN_OR_RETURN(
              auto allocation,
              session->Allocate(*opened, bytes, (flags & SYMM_BUFFER_OWN_SEGMENT) != 0));
          return std::make_shared<BufferObject>(BufferObject{session, std::move(allocation)});
        });
  });
}

SYMM_API symm_result_t symm_buffer_free(symm_buffer_t* buffer, symm_stream_t stream) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().buffers.Find(buffer));
    SYMM_ASSIGN_OR_RETURN(auto fence,
                          FenceOrNone(object->allocation->device->executor->Mark(stream)));
    SYMM_RETURN_IF_ERROR(AllHandles().buffers.Take(buffer).status());
    object->session->janitor().Add(
        {.fence = std::move(fence), .until_passed = {object->allocation}});
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_buffer_get_info(symm_buffer_t* buffer, symm_buffer_info_t* info) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().buffers.Find(buffer));
    const Allocation& allocation = *object->allocation;
    return WriteInfo<symm_buffer_info_t>({.struct_size = 0,
                                          .data = reinterpret_cast<void*>(allocation.address()),
                                          .bytes = allocation.bytes,
                                          .device = allocation.device->ordinal},
                                         info, 32);
  });
}

SYMM_API symm_result_t symm_window_rendezvous(symm_group_t* group, symm_buffer_t* buffer,
                                              const char* name, symm_window_t** window) {
  return Enter([&] {
    return Produce(AllHandles().windows, window,
                   [&] { return RunNow(PrepareRendezvous(group, buffer, name)); });
  });
}

SYMM_API symm_result_t symm_window_rendezvous_start(symm_group_t* group, symm_buffer_t* buffer,
                                                    const char* name,
                                                    symm_pending_window_t** pending) {
  return Enter([&] {
    return Produce(AllHandles().pending_windows, pending,
                   [&] { return Start(PrepareRendezvous(group, buffer, name)); });
  });
}

SYMM_API symm_result_t symm_window_rendezvous_finish(symm_pending_window_t* pending,
                                                     symm_window_t** window) {
  return Enter([&] {
    return Produce(AllHandles().windows, window,
                   [&] { return Finish(AllHandles().pending_windows, pending); });
  });
}

SYMM_API symm_result_t symm_window_allocate(symm_group_t* group, uint64_t bytes, const char* name,
                                            symm_window_t** window) {
  return Enter([&] {
    return Produce(AllHandles().windows, window,
                   [&] { return RunNow(PrepareAllocation(group, bytes, name)); });
  });
}

SYMM_API symm_result_t symm_window_release(symm_window_t* window, symm_stream_t stream) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().windows.Find(window));
    SYMM_ASSIGN_OR_RETURN(auto fence, FenceOrNone(object->member->Mark(stream)));
    SYMM_RETURN_IF_ERROR(AllHandles().windows.Take(window).status());
    Retire(object->member->seat(), object->view, std::move(fence));
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_window_get_info(symm_window_t* window, symm_window_info_t* info) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().windows.Find(window));
    const WindowView& view = object->view;
    return WriteInfo<symm_window_info_t>(
        {.struct_size = 0,
         .data = reinterpret_cast<void*>(view.buffer->address()),
         .bytes = view.buffer->bytes,
         .id = view.id,
         .number = view.number,
         .peers = view.peers.data(),
         .peers_on_device = reinterpret_cast<const uint64_t*>(view.peers_on_device()),
         .pad_bytes = kPadBytes,
         .pads = view.pads.data(),
         .pads_on_device = reinterpret_cast<const uint64_t*>(view.pads_on_device())},
        info, 80);
  });
}

}  // extern "C"
}  // namespace symm::client
