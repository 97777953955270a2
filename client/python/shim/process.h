// What the whole shim shares: the client, torch's streams, errors, and the process's end.
#pragma once

#include <c10/core/Stream.h>
#include <c10/util/Exception.h>

#include <chrono>
#include <memory>
#include <symm/symm.hpp>

#include "client/python/common/gil.h"

namespace symm::shim {

using python::WithoutGil;
using std::chrono::milliseconds;

// How long work may go on once its owner is being dropped, or the process is exiting.
inline constexpr milliseconds kGrace(5000);

// Connects on first use.
const Client& ProcessClient();

// After exit or fork, nothing may be waited for or freed: its threads and its driver are gone.
bool Inert();
void RefuseIfInert();

// A member of groups, to be closed when the process exits.
class Participant {
 public:
  virtual ~Participant() = default;
  virtual void Abort() = 0;
  // Aborts what outlasts `grace`.
  virtual void Close(milliseconds grace) = 0;
};
void CloseAtExit(const std::shared_ptr<Participant>& participant);
// For Python's atexit.
void CloseAll();

// Takes a group, and leaves it when the last owner goes, unless the process is inert by then.
std::shared_ptr<const Group> Own(Group group);
void Leave(const Group& group, milliseconds grace);

// Asking CUDA would start it, after which a forked child could not.
void NoteCudaInUse();
bool CudaInUse();

int OrdinalOf(c10::Device device);
c10::Stream CurrentStream(c10::Device device);
// Null on the CPU, where calls run before they return.
symm_stream_t CurrentHandle(c10::Device device);
bool IsCapturing(c10::Stream stream);

bool EnvironmentFlag(const char* name);

[[noreturn]] void Rethrow(const Exception& error);

// Raises symm's errors as torch's.
template <typename Body>
decltype(auto) Translated(Body&& body) {
  try {
    return body();
  } catch (const Exception& error) {
    Rethrow(error);
  }
}

}  // namespace symm::shim
