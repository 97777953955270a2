// The C entry points for buffers.

#include "client/src/api/boundary.h"
#include "client/src/sharing/declarations.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {
namespace {

using NewBuffer = absl::StatusOr<std::shared_ptr<BufferObject>>;

// Kernels move 16 bytes at a time, and take a window's start to allow that.
constexpr uint64_t kRegisteredAlignment = 16;

absl::Status CheckRetainedName(const char* name) {
  SYMM_RETURN_IF_ERROR(CheckNotNull(name, "the name"));
  return CheckName("retained buffer's name", name);
}

// Checks what every way of getting a buffer has in common.
symm_result_t ProduceBuffer(symm_client_t* client, int device, uint64_t bytes,
                            symm_buffer_t** buffer,
                            absl::FunctionRef<absl::Status(Device&, BufferObject&)> fill,
                            const char* name = __builtin_FUNCTION()) {
  return Enter(
      [&] {
        return Produce(AllHandles().buffers, buffer, [&]() -> NewBuffer {
          auto object = std::make_shared<BufferObject>();
          SYMM_ASSIGN_OR_RETURN(object->session, AllHandles().clients.Find(client));
          SYMM_RETURN_IF_ERROR(CheckBytes(bytes));
          SYMM_ASSIGN_OR_RETURN(Device* const opened, Device::Open(device));
          SYMM_RETURN_IF_ERROR(fill(*opened, *object));
          return object;
        });
      },
      name);
}

}  // namespace

extern "C" {

SYMM_API symm_result_t symm_buffer_allocate(symm_client_t* client, int device, uint64_t bytes,
                                            uint32_t flags, symm_buffer_t** buffer) {
  return ProduceBuffer(client, device, bytes, buffer, [&](Device& opened, BufferObject& object) {
    SYMM_RETURN_IF_ERROR(
        CheckFlags(flags, SYMM_BUFFER_OWN_SEGMENT | SYMM_BUFFER_MULTICAST | SYMM_BUFFER_ZEROED));
    SYMM_ASSIGN_OR_RETURN(const Placement placement, PlacementOf(flags & ~SYMM_BUFFER_ZEROED));
    SYMM_ASSIGN_OR_RETURN(object.allocation, object.session->Allocate(opened, bytes, placement));
    // A new memfd is zeros already, and writing them would make it resident.
    const bool fresh = opened.is_host() && object.allocation->origin != Origin::kCarved;
    if ((flags & SYMM_BUFFER_ZEROED) == 0 || fresh || bytes == 0) return absl::OkStatus();
    return opened.memory->Zero(object.allocation->address(), bytes);
  });
}

SYMM_API symm_result_t symm_buffer_allocate_persistent(symm_client_t* client, int device,
                                                       uint64_t id, uint64_t bytes, uint32_t flags,
                                                       symm_buffer_t** buffer) {
  return ProduceBuffer(client, device, bytes, buffer, [&](Device& opened, BufferObject& object) {
    SYMM_ASSIGN_OR_RETURN(const Placement placement, PlacementOf(flags));
    Session& session = *object.session;
    const auto allocate = [&] { return session.Allocate(opened, bytes, placement); };
    SYMM_ASSIGN_OR_RETURN(auto claim,
                          session.persistent().Take(opened, id, bytes, placement, allocate));
    object.allocation = std::move(claim.allocation);
    object.claim = std::move(claim.token);
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_buffer_drop_persistent(symm_client_t* client, int device, uint64_t id) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto session, AllHandles().clients.Find(client));
    SYMM_ASSIGN_OR_RETURN(const Device* opened, Device::Open(device));
    SYMM_ASSIGN_OR_RETURN(auto allocation, session->persistent().Drop(*opened, id));
    session->reclaimer().Add({.until_passed = {std::move(allocation)}});
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_buffer_allocate_retained(symm_client_t* client, int device,
                                                     const char* name, uint64_t bytes,
                                                     uint32_t flags, uint64_t lifetime_ms,
                                                     symm_buffer_t** buffer) {
  return ProduceBuffer(client, device, bytes, buffer, [&](Device& opened, BufferObject& object) {
    SYMM_RETURN_IF_ERROR(CheckRetainedName(name));
    SYMM_ASSIGN_OR_RETURN(const Placement placement, PlacementOf(flags));
    if (lifetime_ms == 0) lifetime_ms = SYMM_DEFAULT_LIFETIME_MS;
    SYMM_RETURN_IF_ERROR(Annotate(CheckTimeout(lifetime_ms), "the lifetime"));
    Session& session = *object.session;
    session.reclaimer().Sweep();
    auto claim = session.retained().Take(
        {name, &opened, bytes, lifetime_ms, placement == Placement::kForMulticast});
    SYMM_RETURN_IF_ERROR(Annotate(claim.status(), "retained buffer " + Quote(name)));
    session.mappings().RememberOwn(claim->allocation->segment);
    object.allocation = std::move(claim->allocation);
    object.claim = std::move(claim->token);
    object.restored = claim->restored;
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_buffer_drop_retained(symm_client_t* client, const char* name) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto session, AllHandles().clients.Find(client));
    SYMM_RETURN_IF_ERROR(CheckRetainedName(name));
    auto allocation = session->retained().Drop(name);
    SYMM_RETURN_IF_ERROR(Annotate(allocation.status(), "drop retained buffer " + Quote(name)));
    session->reclaimer().Add({.until_passed = {*std::move(allocation)}});
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_buffer_register(symm_client_t* client, int device, void* data,
                                            uint64_t bytes, symm_buffer_t** buffer) {
  return ProduceBuffer(client, device, bytes, buffer, [&](Device& opened, BufferObject& object) {
    SYMM_RETURN_IF_ERROR(CheckNotNull(data, "the memory to register"));
    const auto address = reinterpret_cast<uint64_t>(data);
    if (address % kRegisteredAlignment != 0) {
      return Invalid("%p is misaligned: memory to register must start at a multiple of %d", data,
                     kRegisteredAlignment);
    }
    SYMM_ASSIGN_OR_RETURN(object.allocation, object.session->Register(opened, address, bytes));
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_buffer_unregister(symm_buffer_t* buffer, uint64_t timeout_ms) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().buffers.Find(buffer));
    SYMM_RETURN_IF_ERROR(CheckTimeout(timeout_ms));
    if (object->allocation->origin != Origin::kRegistered) {
      return Invalid("the buffer was allocated, not registered: use symm_buffer_free");
    }
    const absl::Duration timeout = absl::Milliseconds(timeout_ms);
    if (!object->session->AwaitSoleUse(object->allocation, timeout)) {
      return Error(absl::StatusCode::kDeadlineExceeded,
                   "after %s a window still has the registered memory; every rank must release "
                   "it, and `symmctl allocations` shows which have not",
                   HumanDuration(timeout));
    }
    return AllHandles().buffers.Take(buffer).status();
  });
}

SYMM_API symm_result_t symm_memory_declare(const void* data, uint64_t bytes) {
  return Enter([&] {
    SYMM_RETURN_IF_ERROR(CheckNotNull(data, "the memory to declare"));
    SYMM_RETURN_IF_ERROR(CheckBytes(bytes));
    Declarations::Get().Declare(reinterpret_cast<uint64_t>(data), bytes);
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_memory_withdraw(const void* data, uint64_t bytes, uint64_t timeout_ms) {
  return Enter([&] {
    if (timeout_ms != 0) SYMM_RETURN_IF_ERROR(CheckTimeout(timeout_ms));
    return Declarations::Get().Withdraw(reinterpret_cast<uint64_t>(data), bytes,
                                        absl::Milliseconds(timeout_ms));
  });
}

SYMM_API symm_result_t symm_buffer_free(symm_buffer_t* buffer, symm_stream_t stream) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().buffers.Find(buffer));
    SYMM_ASSIGN_OR_RETURN(auto fence,
                          FenceOrNone(object->allocation->device->executor->Mark(stream)));
    SYMM_RETURN_IF_ERROR(AllHandles().buffers.Take(buffer).status());
    object->session->reclaimer().Add(
        {.fence = std::move(fence), .until_passed = {object->allocation}});
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_client_synchronize(symm_client_t* client) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto session, AllHandles().clients.Find(client));
    session->reclaimer().Settle();
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_buffer_get_info(symm_buffer_t* buffer, symm_buffer_info_t* info) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().buffers.Find(buffer));
    const Allocation& allocation = *object->allocation;
    return WriteInfo<symm_buffer_info_t>(
        {.struct_size = 0,
         .data = reinterpret_cast<void*>(allocation.address()),
         .bytes = allocation.bytes,
         .device = allocation.device->ordinal,
         .handle = static_cast<symm_handle_kind_t>(allocation.segment.mapping->kind()),
         .restored = object->restored ? 1 : 0,
         .reserved = 0},
        info, 40);
  });
}

}  // extern "C"
}  // namespace symm::client
