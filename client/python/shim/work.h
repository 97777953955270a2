// What an asynchronous call returns.
#pragma once

#include <c10/core/Event.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "client/python/shim/process.h"

namespace symm::shim {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// Work that a thread finishes.
class HostWork final : public c10d::Work {
 public:
  HostWork(c10d::OpType type, Tensors outputs);

  // For work with no deadline of its own: a wait gives up after `patience`, and says `what`.
  void LimitWaits(milliseconds patience, std::string what);
  void Finish(const std::exception_ptr& error, int source = -1);

  bool wait(milliseconds timeout) override;
  int sourceRank() const override { return source_; }
  Tensors result() override { return outputs_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

 private:
  void Resolve(c10::ivalue::Future& future, const std::exception_ptr& error) const;

  const Tensors outputs_;
  // Guarded by the base's mutex. Without a future, there is no callback to find a thread for.
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  std::optional<std::exception_ptr> outcome_;
  milliseconds patience_ = kNoTimeout;
  std::string what_ = "the collective";
  std::atomic<int> source_{-1};
};

// Launches made on a side stream, behind the current one's work.
class GpuWork final : public c10d::Work {
 public:
  // Calls `launch` with `side` as the current stream.
  GpuWork(c10d::OpType type, std::shared_ptr<const Group> group, c10::Stream side, Tensors outputs,
          Tensors inputs, const std::function<void()>& launch);
  ~GpuWork() override;

  // Makes the current stream wait, and the host only if there is a timeout.
  bool wait(milliseconds timeout) override;
  void synchronize() override;
  bool isCompleted() override { return done_.query(); }
  bool isSuccess() const override { return exception() == nullptr; }
  std::exception_ptr exception() const override;
  void abort() override { symm_group_abort(group_->get()); }
  Tensors result() override { return outputs_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

 private:
  const std::shared_ptr<const Group> group_;
  const c10::Stream side_;
  const Tensors outputs_;
  c10::Event done_{c10::kCUDA};
  // Guarded by the base's mutex.
  Tensors inputs_;
  bool awaited_ = false;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

WorkPtr AllOf(std::vector<WorkPtr> works);

// From torch's pool.
c10::Stream SideStream(c10::Device device);
// Raises the group's failure, if it has one. One that has been left has none.
void CheckGroup(const Group& group);

}  // namespace symm::shim
