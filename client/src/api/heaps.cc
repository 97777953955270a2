// The C entry points for heaps.

#include "client/src/api/boundary.h"
#include "platform/mutex.h"

namespace symm::client {
namespace {

static_assert(Heap::kAlignment == SYMM_HEAP_ALIGNMENT);

symm_result_t WithHeap(symm_heap_t* heap, absl::FunctionRef<absl::Status(HeapObject&)> body,
                       const char* name = __builtin_FUNCTION()) {
  return Enter(
      [&] {
        SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().heaps.Find(heap));
        return body(*object);
      },
      name);
}

}  // namespace

extern "C" {

SYMM_API symm_result_t symm_heap_create(symm_window_t* window, symm_heap_t** heap) {
  return Enter([&] {
    return Produce(AllHandles().heaps, heap, [&]() -> absl::StatusOr<std::shared_ptr<HeapObject>> {
      SYMM_ASSIGN_OR_RETURN(const auto object, AllHandles().windows.Find(window));
      static Mutex creating;  // Guards every window's `heap`.
      const MutexLock lock(creating);
      if (!object->heap.expired())
        return Invalid("the window has a heap already: use that one, or destroy it first");
      auto made = std::make_shared<HeapObject>(window, object->view.buffer->bytes);
      object->heap = made;
      return made;
    });
  });
}

SYMM_API symm_result_t symm_heap_destroy(symm_heap_t* heap) {
  return Enter([&] { return AllHandles().heaps.Take(heap).status(); });
}

SYMM_API symm_result_t symm_heap_allocate(symm_heap_t* heap, uint64_t bytes, uint64_t* offset) {
  return WithHeap(heap, [&](HeapObject& object) {
    SYMM_RETURN_IF_ERROR(CheckNotNull(offset, "the pointer for the result"));
    SYMM_RETURN_IF_ERROR(CheckBytes(bytes));
    if (!AllHandles().windows.Find(object.window).ok()) {
      return Invalid("the heap's window has been released");
    }
    SYMM_ASSIGN_OR_RETURN(*offset, object.heap.Allocate(bytes));
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_heap_free(symm_heap_t* heap, uint64_t offset) {
  return WithHeap(heap, [&](HeapObject& object) { return object.heap.Free(offset); });
}

SYMM_API symm_result_t symm_heap_get_info(symm_heap_t* heap, symm_heap_info_t* info) {
  return WithHeap(heap, [&](const HeapObject& object) {
    const Heap::Usage usage = object.heap.usage();
    return WriteInfo<symm_heap_info_t>({.struct_size = 0,
                                        .window = object.window,
                                        .capacity = usage.capacity,
                                        .used = usage.used,
                                        .largest_free = usage.largest_free,
                                        .allocations = usage.allocations},
                                       info, 48);
  });
}

}  // extern "C"
}  // namespace symm::client
