// The C entry points for heaps.

#include "client/src/api/boundary.h"
#include "client/src/session/memory/heap.h"
#include "platform/mutex.h"

namespace symm::client {

extern "C" {

SYMM_API symm_result_t symm_heap_create(symm_window_t* window, symm_heap_t** heap) {
  return With(window, [&](WindowObject& object) {
    return Produce(heap, [&]() -> absl::StatusOr<std::shared_ptr<Heap>> {
      static Mutex creating;  // Guards every window's `heap`.
      const MutexLock lock(creating);
      if (!object.heap.expired())
        return Invalid("the window has a heap already: use that one, or destroy it first");
      auto made = std::make_shared<Heap>(window, object.view.buffer->bytes);
      object.heap = made;
      return made;
    });
  });
}

SYMM_API symm_result_t symm_heap_destroy(symm_heap_t* heap) {
  return Enter([&] { return Forget(heap); });
}

SYMM_API symm_result_t symm_heap_allocate(symm_heap_t* heap, uint64_t bytes, uint64_t* offset) {
  return With(heap, [&](Heap& object) {
    SYMM_RETURN_IF_ERROR(CheckBytes(bytes));
    if (!Find(object.window()).ok()) return Invalid("the heap's window has been released");
    return Give(offset, [&] { return object.Allocate(bytes); });
  });
}

SYMM_API symm_result_t symm_heap_free(symm_heap_t* heap, uint64_t offset) {
  return With(heap, [&](Heap& object) { return object.Free(offset); });
}

SYMM_API symm_result_t symm_heap_get_info(symm_heap_t* heap, symm_heap_info_t* info) {
  return With(heap, [&](const Heap& object) { return WriteInfo(object.info(), info, 48); });
}

}  // extern "C"
}  // namespace symm::client
