// Streams: symm's own, and those of frameworks.

#include <nanobind/stl/string.h>

#include "client/python/native/blocking.h"
#include "client/python/native/objects.h"

namespace symm::python {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

StreamObject::~StreamObject() {
  if (held_.empty()) return;
  const WithoutGil released;
  symm_stream_synchronize(device_, get());
}

void StreamObject::Synchronize(const std::function<void()>& cancel) {
  std::vector<std::shared_ptr<const void>> passing = std::exchange(held_, {});
  try {
    Block([stream = stream_] { stream->Synchronize(); }, cancel);
  } catch (...) {
    held_.insert(held_.end(), passing.begin(), passing.end());
    throw;
  }
}

symm_stream_t ReadStream(nb::handle stream, int device) {
  if (stream.is_none()) return nullptr;
  if (nb::isinstance<StreamObject>(stream)) {
    const auto& own = nb::cast<const StreamObject&>(stream);
    if (own.device() == device) return own.get();
    Refuse("the stream is of " + DeviceName(own.device()) + ": pass one of " + DeviceName(device));
  }
  if (device == kHost) Refuse("on the CPU, stream must be None or a symm.Stream");
  const nb::object handle =
      nb::hasattr(stream, "__cuda_stream__")
          ? nb::object(stream.attr("__cuda_stream__")()[1])
          : nb::getattr(stream, "cuda_stream", nb::getattr(stream, "ptr", stream));
  uintptr_t value = 0;
  if (!nb::try_cast(handle, value, /*convert=*/false)) {
    throw nb::type_error("stream must be None, a symm.Stream, a CUDA stream or its handle");
  }
  return reinterpret_cast<symm_stream_t>(value);
}

void BindStream(nb::module_& module) {
  nb::class_<StreamObject>(module, "Stream",
                           "A queue of work. On the CPU it has a thread of its own, and keeps the "
                           "arrays of its calls alive until it is synchronized.")
      .def(
          "__init__",
          [](StreamObject* self, nb::handle device) {
            new (self) StreamObject(ReadDevice(device));
          },
          "device"_a = "cpu")
      .def_prop_ro("device", [](const StreamObject& self) { return DeviceName(self.device()); })
      .def_prop_ro(
          "handle",
          [](const StreamObject& self) { return reinterpret_cast<uintptr_t>(self.get()); },
          "On a GPU, the cudaStream_t.")
      .def(
          "synchronize", [](StreamObject& self) { self.Synchronize(nullptr); },
          "Waits for its work. Group.synchronize also says whether that work failed.");
}

}  // namespace symm::python
