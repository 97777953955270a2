// Streams: symm's own, and those of frameworks.

#include <nanobind/stl/string.h>

#include <algorithm>

#include "client/python/native/blocking.h"
#include "client/python/native/objects.h"

namespace symm::python {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

void StreamObject::Synchronize() {
  Block([&] { stream_.Synchronize(); },
        [groups = std::exchange(groups_, {})] { std::ranges::for_each(groups, symm_group_abort); });
  DropPassed();
}

symm_stream_t CurrentStream(int device) {
  if (device == kHost) return nullptr;
  const nb::object stream = nb::module_::import_("symm._streams").attr("current_stream")(device);
  return reinterpret_cast<symm_stream_t>(nb::cast<uintptr_t>(stream));
}

symm_stream_t ReadStream(nb::handle stream, int device) {
  if (stream.is_none()) return CurrentStream(device);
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
                           "A queue of work. On the CPU it has a thread of its own.")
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
      .def("synchronize", &StreamObject::Synchronize,
           "Waits for its work, and raises a new failure of a group whose latest call was on it.");
}

}  // namespace symm::python
