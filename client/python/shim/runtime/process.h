// What the whole shim shares: the client, errors, and whether the process can still use them.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#include <chrono>
#include <functional>
#include <memory>
#include <symm/symm.hpp>

#include "client/python/common/gil.h"
#include "platform/process_wide.h"

namespace symm::shim {

using python::WithoutGil;
using std::chrono::microseconds;
using std::chrono::milliseconds;

// Says, without waiting, whether something has ended.
using Condition = std::function<bool()>;

// Connects on first use.
const Client& ProcessClient();

// After exit or fork, nothing may be waited for or freed: its threads and its driver are gone.
bool Inert();
void RefuseIfInert();
void NoteExited();

// Shares an object of the library's. Its last owner drops it, unless the process is inert by then.
template <typename Object>
std::shared_ptr<Object> Own(Object* object) {
  return {object, [](Object* owned) {
            if (Inert()) return;
            const WithoutGil released;
            delete owned;
          }};
}

// Asking CUDA would start it, after which a forked child could not.
void NoteCudaInUse();
bool CudaInUse();

int OrdinalOf(c10::Device device);
bool EnvironmentFlag(const char* name);
// Within what symm allows.
milliseconds UsableTimeout(milliseconds timeout);

[[noreturn]] void Rethrow(const Exception& error);

// What `body` throws, or null.
template <typename Body>
std::exception_ptr Caught(Body&& body) {
  try {
    body();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

// Raises symm's errors as torch's. Calls on a group need FailureDomain::Run instead.
template <typename Body>
decltype(auto) Translated(Body&& body) {
  try {
    return body();
  } catch (const Exception& error) {
    Rethrow(error);
  }
}

}  // namespace symm::shim
