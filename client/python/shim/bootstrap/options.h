#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "client/python/shim/failure/failure_domain.h"

namespace symm::shim {

// How the groups behind a process group behave. The environment gives the defaults, which are all
// that symmetric memory has in a process group of another backend.
struct Settings {
  uint32_t max_blocks = 0;
  bool deterministic = false;
  bool trap_on_failure = EnvironmentFlag("SYMM_TORCH_TRAP");
  bool continue_on_failure = EnvironmentFlag("SYMM_TORCH_CONTINUE");
  bool unordered_replays = EnvironmentFlag("SYMM_TORCH_UNORDERED_REPLAYS");

  void Validate() const {
    TORCH_CHECK_VALUE(!trap_on_failure || !continue_on_failure,
                      "symm: trap_on_failure (SYMM_TORCH_TRAP) and continue_on_failure "
                      "(SYMM_TORCH_CONTINUE) are both set: choose one");
  }

  // All but the name.
  GroupOptions ForGroup(int rank, int size, int device, milliseconds timeout) const {
    GroupOptions options{{}, rank, size, device, timeout, max_blocks};
    if (deterministic) options.flags |= SYMM_GROUP_DETERMINISTIC;
    if (continue_on_failure) options.flags |= SYMM_GROUP_CONTINUE_ON_FAILURE;
    if (trap_on_failure && device != kHost) options.flags |= SYMM_GROUP_TRAP_ON_FAILURE;
    if (unordered_replays) options.flags |= SYMM_GROUP_UNORDERED_REPLAYS;
    return options;
  }
};

// torch passes these on even where it wraps the backend, so symmetric memory finds its way by them.
struct Options : c10d::Backend::Options, Settings {
  Options() : c10d::Backend::Options("symm") {}
#ifdef C10D_BACKEND_HAS_WINDOW  // As new as Options::clone.
  c10::intrusive_ptr<c10d::Backend::Options> clone() const override {
    return c10::make_intrusive<shim::Options>(*this);
  }
#endif

  DomainPtr domain;  // Of the backend that has them.
};

}  // namespace symm::shim
