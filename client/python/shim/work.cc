#include "client/python/shim/work.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "client/python/shim/allocator.h"
#include "client/python/shim/callbacks.h"

namespace symm::shim {
namespace {

c10::intrusive_ptr<c10::ivalue::Future> NewFuture(std::vector<c10::Device> devices) {
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(devices));
}

class JointWork final : public c10d::Work {
 public:
  explicit JointWork(std::vector<WorkPtr> works)
      : Work(-1, c10d::OpType::COALESCED), works_(std::move(works)) {}

  bool wait(milliseconds timeout) override {
    return std::ranges::all_of(works_, [&](const WorkPtr& work) { return work->wait(timeout); });
  }
  bool isCompleted() override {
    return std::ranges::all_of(works_, [](const WorkPtr& work) { return work->isCompleted(); });
  }
  // A group's work on one device ends in order, but for messages between CPU tensors.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    c10::List<c10::intrusive_ptr<c10::ivalue::Future>> futures(
        c10::FutureType::create(c10::ListType::ofTensors()));
    for (const WorkPtr& work : works_) futures.push_back(work->getFuture());
    if (!futures.empty() && !futures.get(futures.size() - 1)->devices().empty())
      return futures.get(futures.size() - 1);
    return c10::collectAll(futures)->then(
        [](c10::ivalue::Future& all) {
          all.value();
          return c10::IValue(Tensors());
        },
        c10::ListType::ofTensors());
  }

 private:
  const std::vector<WorkPtr> works_;
};

}  // namespace

HostWork::HostWork(c10d::OpType type, Tensors outputs)
    : Work(-1, type), outputs_(std::move(outputs)) {}

void HostWork::LimitWaits(milliseconds patience, std::string what) {
  patience_ = patience;
  what_ = std::move(what);
}

void HostWork::Finish(const std::exception_ptr& error, int source) {
  source_ = source;
  std::unique_lock lock(mutex_);
  outcome_ = error;
  const auto future = future_;
  lock.unlock();
  if (future == nullptr) return finish(error);
  RunCallbacks([self = c10::intrusive_ptr<HostWork>::reclaim_copy(this), future, error] {
    self->Resolve(*future, error);
  });
}

void HostWork::Resolve(c10::ivalue::Future& future, const std::exception_ptr& error) const {
  if (error) {
    future.setError(error);
  } else {
    future.markCompleted(outputs_);
  }
}

c10::intrusive_ptr<c10::ivalue::Future> HostWork::getFuture() {
  const std::scoped_lock lock(mutex_);
  if (future_ != nullptr) return future_;
  future_ = NewFuture({});
  if (outcome_.has_value()) {
    Resolve(*future_, *outcome_);
  } else {
    // The first callback: a wait ends after the future has its value, and before any other runs.
    future_->addCallback([this](c10::ivalue::Future& done) { finish(done.exception_ptr()); });
  }
  return future_;
}

bool HostWork::wait(milliseconds timeout) {
  if (timeout == kNoTimeout) timeout = patience_;
  if (!isCompleted()) RefuseIfInert();
  if (timeout != kNoTimeout) {
    std::unique_lock lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, cv_.wait_for(lock, timeout, [&] { return completed_; }),
                     "symm: ", what_, " did not finish within ", timeout.count(), " ms");
  }
  return Work::wait(kNoTimeout);
}

GpuWork::GpuWork(c10d::OpType type, std::shared_ptr<const Group> group, c10::Stream side,
                 Tensors outputs, Tensors inputs, const std::function<void()>& launch)
    : Work(-1, type),
      group_(std::move(group)),
      side_(side),
      outputs_(std::move(outputs)),
      inputs_(std::move(inputs)) {
  done_.record(CurrentStream(side.device()));
  done_.block(side);
  const c10::StreamGuard guard(side);
  launch();
  done_.record(side);
}

// If nobody has waited, the allocator must, before it hands the tensors' memory out again.
GpuWork::~GpuWork() {
  if (Inert()) {
    std::ignore = new (std::nothrow) c10::Event(std::move(done_));
    return;
  }
  if (awaited_) return;
  try {
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    for (const Tensors* tensors : {&outputs_, &std::as_const(inputs_)}) {
      for (const at::Tensor& tensor : *tensors) {
        if (tensor.has_storage()) cuda.recordDataPtrOnStream(tensor.storage().data_ptr(), side_);
        if (const auto freeing = StreamThatFrees(tensor)) done_.block(*freeing);
      }
    }
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the context has failed.
  }
}

void GpuWork::synchronize() {
  done_.block(CurrentStream(side_.device()));
  Tensors released;
  {
    const std::scoped_lock lock(mutex_);
    awaited_ = true;
    released.swap(inputs_);
  }
  Work::synchronize();
}

bool GpuWork::wait(milliseconds timeout) {
  RefuseIfInert();
  synchronize();
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (timeout != kNoTimeout && !done_.query()) {
    TORCH_CHECK_WITH(DistBackendError, std::chrono::steady_clock::now() < deadline,
                     "symm: the collective did not finish within ", timeout.count(), " ms");
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  CheckGroup(*group_);
  return true;
}

std::exception_ptr GpuWork::exception() const {
  try {
    CheckGroup(*group_);
    return nullptr;
  } catch (const c10::Error&) {
    return std::current_exception();
  }
}

// A future is complete once it knows the stream to wait for.
c10::intrusive_ptr<c10::ivalue::Future> GpuWork::getFuture() {
  const std::scoped_lock lock(mutex_);
  if (future_ == nullptr) {
    const c10::StreamGuard guard(side_);
    future_ = NewFuture({side_.device()});
    future_->markCompleted(outputs_);
  }
  return future_;
}

WorkPtr AllOf(std::vector<WorkPtr> works) {
  if (works.size() == 1) return works.front();
  return c10::make_intrusive<JointWork>(std::move(works));
}

c10::Stream SideStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(c10::kCUDA)
      .getStreamFromGlobalPool(device, /*isHighPriority=*/true);
}

void CheckGroup(const Group& group) {
  const symm_result_t result = symm_group_check(group.get(), nullptr);
  if (result != SYMM_OK && result != SYMM_ERROR_INVALID_ARGUMENT)
    Rethrow(Exception(result, symm_last_error()));
}

}  // namespace symm::shim
