// NVIDIA's libnccl.so.2, which is loaded when a communicator is first handed over.
//
// It calls some of its own exports by name, and those calls reach symm's libnccl, which passes on
// whatever handle is not its own. RTLD_DEEPBIND would not prevent that: PyTorch may have loaded the
// library already. It would also part the library from a preloaded malloc.
#pragma once

#include <atomic>
#include <string>

#include "client/nccl/abi.h"

namespace symm::nccl {

class RealNccl {
 public:
  // Throws, saying what to fix, if there is none.
  static const RealNccl& Load();
  // Null until Load has succeeded.
  static const RealNccl* IfLoaded() { return loaded_.load(std::memory_order_acquire); }

  const std::string& path() const { return path_; }
  // Throws if it has no such function.
  template <typename Function>
  Function Find(const char* name) const {
    return reinterpret_cast<Function>(FindAddress(name));
  }
  // Throws an error that it has returned, with its own text. Gives any other result.
  NcclResult Check(NcclResult result) const;

 private:
  RealNccl(void* library, std::string path) : library_(library), path_(std::move(path)) {}
  void* FindAddress(const char* name) const;

  static inline std::atomic<const RealNccl*> loaded_{nullptr};
  void* library_;
  std::string path_;
};

// Whether a communicator or a window is the real NCCL's own, and not a handle of symm's.
bool IsRealHandle(const void* handle);

}  // namespace symm::nccl

// The real NCCL's function, with that type or with that of the adapter's. It is looked up once.
#define SYMM_REAL_AS(Function, symbol)                                               \
  ([] {                                                                              \
    static const auto found = ::symm::nccl::RealNccl::Load().Find<Function>(symbol); \
    return found;                                                                    \
  }())
#define SYMM_REAL(name) SYMM_REAL_AS(decltype(NcclAdapter::name), "nccl" #name)
// Calls it, and throws its error.
#define SYMM_CALL_REAL(name, ...) ::symm::nccl::RealNccl::Load().Check(SYMM_REAL(name)(__VA_ARGS__))
