// Makes one launch: its stream, the arrays that it is given, and how it waits.
#pragma once

#include "client/python/native/objects.h"

namespace symm::python {

// An argument's memory.
struct Data {
  const char* role;
  Operand operand = nullptr;
  void* address = nullptr;
  const ElementType* type = nullptr;  // Null if the argument was None.
  uint64_t count = 0;

  uint64_t carriers() const { return count * type->carriers; }
  uint64_t bytes() const { return count * type->bytes; }
};

class Launcher {
 public:
  Launcher(const GroupObject& group, nb::handle stream);

  // From a symm.Array or any DLPack array, which must be contiguous and on the group's device.
  // An argument that this rank does not use may be None.
  Data Input(const char* role, nb::handle array, bool used = true) {
    return Read(role, array, used, /*writes=*/false);
  }
  Data Output(const char* role, nb::handle array, bool used = true) {
    return Read(role, array, used, /*writes=*/used);
  }
  // From an Array in one of the group's windows, on any rank.
  Location Symmetric(const char* role, const Array& array);

  void Run(const std::function<void(symm_stream_t)>& launch);
  // Runs a function of <symm/collectives.hpp>. `rest` is what it takes before the stream.
  template <typename... Parameters, typename... Rest>
  void Run(void (*collective)(const Group&, Operand, Operand, Parameters...), const Data& input,
           const Data& output, const CallOptions& options, const Rest&... rest) {
    Run([&](symm_stream_t on) {
      collective(group_.get(), input.operand, output.operand, rest..., on, options);
    });
  }

 private:
  Data Read(const char* role, nb::handle array, bool used, bool writes);
  Operand OperandAt(void* data, uint64_t bytes) const;
  nb::object Export(const char* role, nb::handle array) const;

  const GroupObject& group_;
  const nb::handle stream_;
  const symm_stream_t handle_;
  Held held_;
};

// Refuses unless `data` has that type and that many elements, or is None.
void Expect(const Data& data, const ElementType& type, uint64_t count, const char* why);

}  // namespace symm::python
