#include "client/python/native/launcher.h"

#include "client/python/native/blocking.h"

namespace symm::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using Imported = nb::ndarray<nb::ro>;

bool IsContiguous(const Imported& array) {
  int64_t stride = 1;
  for (size_t i = array.ndim(); i-- > 0; stride *= static_cast<int64_t>(array.shape(i))) {
    if (array.shape(i) > 1 && array.stride(i) != stride) return array.size() == 0;
  }
  return true;
}

void CheckDevice(const char* role, const std::string& found, int wanted) {
  if (found == DeviceName(wanted)) return;
  Refuse(std::string(role) + " is on " + found + ", and the group on " + DeviceName(wanted) +
         ": move it there");
}

std::string DeviceOf(nb::handle array) {
  const nb::object where = array.attr("__dlpack_device__")();
  // Some frameworks give an enumeration.
  const auto number = [&](int i) { return nb::cast<int>(where[i].attr("__int__")()); };
  switch (const int type = number(0)) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return DeviceName(kHost);
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return DeviceName(number(1));
    default:
      return "a device of DLPack type " + std::to_string(type);
  }
}

}  // namespace

Launcher::Launcher(const GroupObject& group, nb::handle stream)
    : group_(group), stream_(stream), handle_(ReadStream(stream, group.device())) {}

// The producer orders its own pending work ahead of our stream.
nb::object Launcher::Export(const char* role, nb::handle array) const {
  if (!nb::hasattr(array, "__dlpack__") || !nb::hasattr(array, "__dlpack_device__")) {
    throw nb::type_error((std::string(role) + " must be an array that supports DLPack, not " +
                          nb::inst_name(array).c_str())
                             .c_str());
  }
  CheckDevice(role, DeviceOf(array), group_.device());
  constexpr uintptr_t kLegacyDefaultStream = 1;
  const nb::object stream =
      group_.device() == kHost
          ? nb::none()
          : nb::cast(std::max(reinterpret_cast<uintptr_t>(handle_), kLegacyDefaultStream));
  try {
    return array.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 1));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return array.attr("__dlpack__")("stream"_a = stream);
}

Data Launcher::Read(const char* role, nb::handle array, bool used, bool writes) {
  if (!used && array.is_none()) return {role};
  if (nb::isinstance<Array>(array)) {
    const auto& own = nb::cast<const Array&>(array);
    CheckDevice(role, DeviceName(own.device), group_.device());
    own.CheckLive();
    // The release of one of the group's windows waits for the group's calls by itself.
    const bool ours = own.window != nullptr && own.window->group.get() == &group_;
    if (!ours) held_.push_back(own.owner);
    const bool direct =
        ours && own.location.area == SYMM_IN_BUFFER && own.location.rank == group_.rank();
    return {role,
            direct ? Operand(own.window->window, own.location.offset)
                   : OperandAt(own.data, own.bytes()),
            own.data, own.type, own.count()};
  }

  // A capsule can be consumed once, and only a request to write is refused a read-only array.
  const auto imported = std::make_shared<Imported>();
  if (nb::ndarray<> writable; writes && nb::try_cast(Export(role, array), writable, false)) {
    *imported = Imported(writable);
  } else if (writes) {
    Refuse(std::string(role) + " is read-only: pass an array that can be written");
  } else if (!nb::try_cast(Export(role, array), *imported, false)) {
    Refuse(std::string(role) + " gave a DLPack capsule that cannot be read");
  }
  if (!IsContiguous(*imported))
    Refuse(std::string(role) + " is not contiguous in C order: pass a contiguous copy");
  held_.push_back(imported);
  void* const data = const_cast<void*>(imported->data());
  const ElementType& type = ReadDlpackType(imported->dtype());
  return {role, OperandAt(data, imported->size() * type.bytes), data, &type, imported->size()};
}

Operand Launcher::OperandAt(void* data, uint64_t bytes) const {
  const auto* first = static_cast<const std::byte*>(data);
  const SharedWindow* around = group_.WindowAround(first, bytes);
  if (around == nullptr) return data;
  return {around->window,
          static_cast<uint64_t>(first - static_cast<std::byte*>(around->info.data))};
}

Location Launcher::Symmetric(const char* role, const Array& array) {
  if (array.window == nullptr || array.window->group.get() != &group_)
    Refuse(std::string(role) + " is not symmetric: take it from a window or heap of this group");
  array.CheckLive();
  return array.location;
}

void Launcher::Run(const std::function<void(symm_stream_t)>& launch) {
  if (group_.device() == kHost && handle_ == nullptr) {
    Block([&] { launch(nullptr); }, group_.Aborter());
    return;
  }
  {
    const WithoutGil released;
    launch(handle_);
  }
  if (nb::isinstance<StreamObject>(stream_)) nb::cast<StreamObject&>(stream_).NoteUsedBy(group_);
  // A framework that captures its own current stream keeps the graph's memory apart.
  if (!held_.empty() && !HoldUntilPassed(held_, group_.device(), handle_) &&
      handle_ != CurrentStream(group_.device())) {
    group_.HoldForReplays(held_);
  }
  DropPassed();
}

void Expect(const Data& data, const ElementType& type, uint64_t count, const char* why) {
  if (data.type == nullptr) return;
  if (data.type != &type) {
    Refuse(std::string(data.role) + " has dtype " + data.type->name + ": it must have " +
           type.name + ", as the other array has");
  }
  if (data.count != count) {
    Refuse(std::string(data.role) + " has " + std::to_string(data.count) +
           " elements: it must have " + std::to_string(count) + ", " + why);
  }
}

}  // namespace symm::python
