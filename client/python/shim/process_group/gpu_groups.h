#pragma once

#include <map>

#include "client/python/shim/bootstrap/bootstrap.h"
#include "client/python/shim/bootstrap/options.h"
#include "client/python/shim/runtime/streams.h"
#include "platform/mutex.h"

namespace symm::shim {

struct GpuGroup {
  std::shared_ptr<const Group> group;
  c10::Stream side;  // For asynchronous calls.
};

// A process group's groups on its GPU, each joined on first use: one of every rank, and those of
// two ranks for sends and receives. Thread-safe.
class GpuGroups {
 public:
  GpuGroups(DomainPtr domain, Bootstrap bootstrap, const Settings& settings, milliseconds timeout);

  // In a group of two, the lower rank is rank 0.
  GpuGroup Join(c10::Device device, int peer);
  std::optional<GpuGroup> Find(int peer);
  std::vector<GpuGroup> All();
  // Once it has any.
  std::optional<c10::Device> device();
  void SetTimeout(milliseconds timeout);

 private:
  const DomainPtr domain_;
  const Bootstrap bootstrap_;
  const Settings settings_;
  std::atomic<milliseconds> timeout_;
  std::recursive_mutex joining_;  // A signal handler may run during a join.
  Mutex mutex_;
  std::map<int, GpuGroup> groups_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::shim
