#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "client/src/device/host.h"
#include "client/src/device/host_stream.h"
#include "kernels/host/grid.h"
#include "platform/handle_table.h"
#include "platform/mutex.h"

namespace symm::client {
namespace {

class Streams : public HandleTable<HostStream> {
 public:
  Streams() : HandleTable("host stream") {}

  // Null for the null stream.
  absl::StatusOr<std::shared_ptr<HostStream>> Resolve(StreamHandle handle) const {
    if (handle == nullptr) return nullptr;
    return Find(handle);
  }

  absl::StatusOr<Milestone> End(StreamHandle handle) const {
    SYMM_ASSIGN_OR_RETURN(const auto stream, Resolve(handle));
    return stream == nullptr ? Milestone() : stream->End();
  }

  absl::Status Run(const std::function<void()>& task, StreamHandle handle) const {
    SYMM_ASSIGN_OR_RETURN(const auto stream, Resolve(handle));
    if (stream == nullptr) {
      task();
    } else {
      stream->Enqueue(task);
    }
    return absl::OkStatus();
  }
};

class HostFence final : public Fence {
 public:
  explicit HostFence(std::vector<Milestone> milestones) : milestones_(std::move(milestones)) {}

  bool Passed() override { return std::ranges::all_of(milestones_, &Milestone::Reached); }
  void Wait() override { std::ranges::for_each(milestones_, &Milestone::Wait); }

 private:
  std::vector<Milestone> milestones_;
};

class HostQueue final : public Queue, public std::enable_shared_from_this<HostQueue> {
 public:
  HostQueue(const Streams& streams, std::shared_ptr<SharedMapping> status, uint32_t max_blocks)
      : streams_(streams), status_(std::move(status)), grid_(max_blocks) {}

  abi::StatusPage* status() const override {
    return static_cast<abi::StatusPage*>(status_->data());
  }

  absl::Status Launch(const kernels::Launch& launch, StreamHandle handle) override {
    const kernels::Step step = launch;
    return Run({&step, 1}, Order::kInGroup, handle);
  }

  absl::Status Run(std::span<const kernels::Step> steps, Order order,
                   StreamHandle handle) override {
    SYMM_ASSIGN_OR_RETURN(const auto stream, streams_.Resolve(handle));
    MutexLock lock(mutex_);
    if (closed_) return Closed();
    NoteUsed(handle);
    const bool in_group = order == Order::kInGroup;
    const auto done = std::make_shared<std::promise<void>>();
    const Milestone end{done->get_future()};
    std::function<void()> task =
        [self = shared_from_this(), kept = std::vector(steps.begin(), steps.end()), done,
         earlier = in_group ? last_ : Milestone(), order, queued = stream != nullptr] {
          earlier.Wait();
          if (queued) --self->queued_;
          for (const kernels::Step& step : kept) self->Perform(step, order);
          done->set_value();
        };
    if (!in_group) {
      while (!unordered_.empty() && unordered_.front().Reached()) unordered_.pop_front();
      unordered_.push_back(end);
    }
    // Enqueued under the lock, so that no stream holds a later turn ahead of an earlier one.
    if (stream != nullptr) {
      ++queued_;
      stream->Enqueue(std::exchange(task, nullptr));
    }
    if (in_group) last_ = end;
    lock.Unlock();
    if (task) task();
    return absl::OkStatus();
  }

  absl::Status Follow(StreamHandle follower, StreamHandle leader) override {
    SYMM_ASSIGN_OR_RETURN(const Milestone end, streams_.End(leader));
    return streams_.Run([end] { end.Wait(); }, follower);
  }

  absl::StatusOr<std::shared_ptr<Fence>> Mark(StreamHandle stream) override {
    SYMM_ASSIGN_OR_RETURN(Milestone end, streams_.End(stream));
    const MutexLock lock(mutex_);
    std::vector<Milestone> milestones = Outstanding();
    milestones.push_back(std::move(end));
    return std::make_shared<HostFence>(std::move(milestones));
  }

  bool Idle() override {
    const MutexLock lock(mutex_);
    return HostFence(Outstanding()).Passed();
  }

  bool MayHaveQueued() override { return queued_ > 0; }

  absl::Status WriteWhenIdle(const kernels::WriteValue& write) override {
    const MutexLock lock(mutex_);
    if (closed_) return Closed();
    HostStream stream;
    stream.Enqueue([self = shared_from_this(), earlier = Outstanding(), write] {
      HostFence(earlier).Wait();
      self->Perform(write, Order::kInGroup);
    });
    last_ = stream.End();
    return absl::OkStatus();
  }

  void Close() override {
    MutexLock lock(mutex_);
    closed_ = true;
    HostFence fence(Outstanding());
    lock.Unlock();
    fence.Wait();
  }

 private:
  std::vector<Milestone> Outstanding() const SYMM_REQUIRES(mutex_) {
    std::vector<Milestone> milestones(unordered_.begin(), unordered_.end());
    milestones.push_back(last_);
    return milestones;
  }

  void Perform(const kernels::Step& step, Order order) {
    if (const auto* copy = std::get_if<kernels::EngineCopy>(&step)) {
      std::memcpy(copy->to, copy->from, copy->bytes);
    } else if (const auto* write = std::get_if<kernels::WriteValue>(&step)) {
      __atomic_store_n(write->word, write->value, __ATOMIC_RELEASE);
    } else if (order == Order::kInGroup) {
      grid_.Run(std::get<kernels::Launch>(step));
    } else {
      grid_.RunInTurn(std::get<kernels::Launch>(step));
    }
  }

  const Streams& streams_;
  const std::shared_ptr<SharedMapping> status_;
  kernels::HostGrid grid_;
  std::atomic<uint64_t> queued_{0};  // On streams, and not yet begun.
  Mutex mutex_;
  std::deque<Milestone> unordered_ SYMM_GUARDED_BY(mutex_);
  Milestone last_ SYMM_GUARDED_BY(mutex_);  // Of the latest work in the group's order.
  bool closed_ SYMM_GUARDED_BY(mutex_) = false;
};

class HostExecutor final : public Executor {
 public:
  absl::StatusOr<std::shared_ptr<Queue>> OpenQueue(std::shared_ptr<SharedMapping> status,
                                                   uint32_t max_blocks) override {
    return std::make_shared<HostQueue>(streams_, std::move(status), max_blocks);
  }

  // MS_ASYNC does nothing but check that the pages are mapped.
  bool CanReach(const void* address, uint64_t bytes, StreamHandle /*stream*/) override {
    static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    const auto start = reinterpret_cast<uintptr_t>(address);
    return msync(reinterpret_cast<void*>(start / page * page), (start % page) + bytes, MS_ASYNC) ==
           0;
  }

  absl::StatusOr<StreamHandle> CreateStream() override {
    return streams_.Add(std::make_shared<HostStream>());
  }

  absl::Status DestroyStream(StreamHandle stream) override {
    return streams_.Take(stream).status();
  }

  absl::Status Synchronize(StreamHandle stream) override {
    SYMM_ASSIGN_OR_RETURN(const Milestone end, streams_.End(stream));
    end.Wait();
    return absl::OkStatus();
  }

  absl::Status Copy(void* to, const void* from, uint64_t bytes, StreamHandle handle) override {
    return streams_.Run([=] { std::memmove(to, from, bytes); }, handle);
  }

  absl::StatusOr<std::shared_ptr<std::byte>> AllocateOnStream(uint64_t bytes,
                                                              StreamHandle stream) override {
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
    return std::shared_ptr<std::byte>(memory->data(), [this, memory, stream](std::byte*) {
      streams_.Run([memory] {}, stream).IgnoreError();
    });
  }

  absl::Status Call(const std::function<void()>& task, StreamHandle stream) override {
    return streams_.Run(task, stream);
  }

  absl::StatusOr<std::shared_ptr<Fence>> Mark(StreamHandle stream) override {
    SYMM_ASSIGN_OR_RETURN(Milestone end, streams_.End(stream));
    return std::make_shared<HostFence>(std::vector{std::move(end)});
  }

 private:
  Streams streams_;
};

}  // namespace

std::unique_ptr<Executor> NewHostExecutor() { return std::make_unique<HostExecutor>(); }

}  // namespace symm::client
