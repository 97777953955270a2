#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <symm/symm.hpp>
#include <vector>

#include "client/nccl/communicator/config.h"
#include "client/nccl/communicator/errors.h"
#include "client/nccl/communicator/gpu_context.h"
#include "client/nccl/handover/real_communicator.h"
#include "platform/mutex.h"

namespace symm::nccl {

// The factor of a pre-multiplied sum.
struct Weight {
  symm_dtype_t type;
  const void* on_device;  // Null if it is in `bits`.
  uint64_t bits;
};

struct Registration {
  std::byte* data = nullptr;
  size_t bytes = 0;
  bool symmetric = false;  // Whether the program promises the same offsets on every rank.
  std::shared_ptr<const Declaration> declaration = nullptr;  // Unless it is a window.
  // These are a window's. The first is from ncclMemAlloc; the second is for any other range.
  std::shared_ptr<const Buffer> allocation = nullptr;
  std::shared_ptr<Buffer> registered = nullptr;
  std::shared_ptr<Window> window = nullptr;  // Null if calls on the range are staged.
};

// One rank of a group, or of a communicator that was handed over to the real NCCL. It exists before
// either does, so that a program can ask how its creation is going, or abort it. Thread-safe.
class Communicator {
 public:
  Communicator(int device, Config config) : device_(device), config_(std::move(config)) {}

  int device() const { return device_; }
  const Config& config() const { return config_; }

  // Set-up is under way between these two. A failure given to the second sticks.
  void BeginSetUp() { ++set_ups_; }
  void EndSetUp(const std::optional<Failure>& failure);
  // Leaving withdraws from it, so that the other ranks hear at once.
  void SetPendingJoin(const std::shared_ptr<PendingGroup>& pending);
  // Throws once it has been aborted or destroyed.
  void CheckWanted() const;
  void Adopt(Group group);
  void Adopt(const std::shared_ptr<RealCommunicator>& real);
  // Null unless it has been handed over. If it has, it has no group, and never counts as created.
  RealCommunicator* real() const { return handed_over_ ? real_.get() : nullptr; }

  // For ncclCommGetAsyncError. A failure becomes the last error. A rank that has gone is one only
  // once a call needs it: it may have finished.
  NcclResult State() const;
  // Throws unless it has been created. The next four need that.
  void CheckCreated() const;
  const symm_group_info_t& info() const { return info_; }
  symm_group_t* group() const { return group_; }
  const GpuContext& context() const { return *context_; }
  // For when ranks that share a GPU must not share a stream.
  symm_stream_t own_stream() const { return own_stream_; }
  // Also throws once it has been finalised or revoked.
  void CheckOpen() const;

  // Refuses new calls, and waits for those issued, or for one to fail. If the communicator blocks,
  // that failure is thrown.
  void Finalize();
  // Refuses new calls, and ends those issued. Their failure is no longer reported.
  void Revoke();
  bool Idle() const;
  // Unlike State, this does not count as telling the program.
  bool HasFailed() const;
  // Ends its waits at once, and lets the stream of a failed call go on. That fails the group, so it
  // is not done to an idle rank: many programs abort where others would destroy.
  void Interrupt();
  // Waits for its calls, and gives up the rank and its windows. Gives a failure that the program
  // has not heard of.
  std::optional<Failure> Leave();

  // A name on which the ranks agree if they have made as many communicators for that purpose.
  std::string NameOfNext(const std::string& purpose) const;
  std::string TakeName(const std::string& purpose);

  int AddWeight(const Weight& weight);
  Weight FindWeight(int op) const;
  void RemoveWeight(int op);

  void* Add(Registration registration);
  std::shared_ptr<Registration> Find(const void* handle) const;
  void SetWindow(const void* handle, std::shared_ptr<Window> window);
  // Null if there is none.
  std::shared_ptr<Registration> Take(const void* handle);
  // The range's place in a symmetric window, if it is within one.
  std::optional<symm_operand_t> InWindow(const void* data, size_t bytes) const;

 private:
  bool MayBeRunning() const;

  const int device_;
  const Config config_;
  // Constant once created_. Leave gives up the two handles, whoever still holds this object.
  symm_group_info_t info_{};
  symm_group_t* group_ = nullptr;
  symm_stream_t own_stream_ = nullptr;
  std::unique_ptr<const GpuContext> context_;
  std::shared_ptr<RealCommunicator> real_;  // Constant once handed_over_.

  std::atomic<bool> created_{false};
  std::atomic<bool> handed_over_{false};
  std::atomic<bool> closed_{false};
  std::atomic<bool> revoked_{false};
  std::atomic<int> set_ups_{0};

  mutable Mutex mutex_;
  bool left_ SYMM_GUARDED_BY(mutex_) = false;
  std::weak_ptr<PendingGroup> pending_join_ SYMM_GUARDED_BY(mutex_);
  std::optional<Failure> failure_ SYMM_GUARDED_BY(mutex_);
  std::map<std::string, int> successors_ SYMM_GUARDED_BY(mutex_);
  std::map<int, Weight> weights_ SYMM_GUARDED_BY(mutex_);
  std::map<const void*, std::shared_ptr<Registration>> registrations_ SYMM_GUARDED_BY(mutex_);
  std::vector<const Registration*> symmetric_windows_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::nccl
