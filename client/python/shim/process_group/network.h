#pragma once

#include <atomic>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "client/python/shim/failure/registry.h"
#include "platform/mutex.h"

namespace symm::shim {

using BackendPtr = c10::intrusive_ptr<c10d::Backend>;

// torch's own backends among some ranks: gloo, made at once, and NCCL, made on first use.
// Thread-safe.
class Network final : public Participant {
 public:
  struct Config {
    c10::intrusive_ptr<c10d::Store> store;
    std::string name;
    int rank;
    int size;
    milliseconds timeout;
  };

  // Returns when every rank has made its own.
  explicit Network(const Config& config);
  ~Network() override { Abort(); }

  BackendPtr For(c10::Device device);
  // Every rank calls it. NCCL lets some of them batch sends and receives only after a collective.
  void Connect(c10::Device device);
  void SetTimeout(milliseconds timeout);
  // Both close its connections, which fails the peers that still wait for this rank.
  void Abort() override { Close(/*orderly=*/false); }
  void Close(bool orderly) override;

 private:
  std::atomic<bool> connected_{false};
  Mutex mutex_;  // Never taken with the GIL.
  Config config_ SYMM_GUARDED_BY(mutex_);
  BackendPtr gloo_ SYMM_GUARDED_BY(mutex_);  // Null once it has ended.
  BackendPtr nccl_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::shim
