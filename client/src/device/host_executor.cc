#include <sys/mman.h>

#include <cstring>

#include "client/src/device/handle_table.h"
#include "client/src/device/host.h"
#include "client/src/device/host_stream.h"
#include "kernels/host/grid.h"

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
};

class HostFence final : public Fence {
 public:
  explicit HostFence(Milestone stream, Milestone queue = {})
      : stream_(std::move(stream)), queue_(std::move(queue)) {}

  bool Passed() override { return stream_.Reached() && queue_.Reached(); }
  void Wait() override {
    stream_.Wait();
    queue_.Wait();
  }

 private:
  Milestone stream_;
  Milestone queue_;
};

class HostQueue final : public Queue, public std::enable_shared_from_this<HostQueue> {
 public:
  HostQueue(const Streams& streams, std::shared_ptr<SharedMapping> status, uint32_t max_blocks)
      : streams_(streams), status_(std::move(status)), grid_(max_blocks) {}

  abi::StatusPage* status() const override {
    return static_cast<abi::StatusPage*>(status_->data());
  }

  absl::Status Launch(const kernels::Launch& launch, StreamHandle handle) override {
    SYMM_ASSIGN_OR_RETURN(const auto stream, streams_.Resolve(handle));
    std::unique_lock lock(mutex_);
    if (closed_) return Closed();
    const uint64_t turn = issued_;
    // Enqueued under the lock, so that no stream holds a later turn ahead of an earlier one.
    if (stream != nullptr) {
      stream->Enqueue([self = shared_from_this(), launch, turn] { self->Run(launch, turn); });
    }
    ++issued_;
    lock.unlock();
    if (stream == nullptr) Run(launch, turn);
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<Fence>> Mark(StreamHandle stream) override {
    SYMM_ASSIGN_OR_RETURN(Milestone end, streams_.End(stream));
    const std::scoped_lock lock(mutex_);
    return std::make_shared<HostFence>(std::move(end), Milestone{progress_, issued_});
  }

  void Close() override {
    std::unique_lock lock(mutex_);
    closed_ = true;
    const uint64_t issued = issued_;
    lock.unlock();
    progress_->WaitFor(issued);
  }

 private:
  void Run(const kernels::Launch& launch, uint64_t turn) {
    progress_->WaitFor(turn);
    grid_.Run(launch);
    progress_->Advance();
  }

  const Streams& streams_;
  const std::shared_ptr<SharedMapping> status_;
  const std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  kernels::HostGrid grid_;
  std::mutex mutex_;  // Guards the next two.
  uint64_t issued_ = 0;
  bool closed_ = false;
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
    SYMM_ASSIGN_OR_RETURN(const auto stream, streams_.Resolve(handle));
    const auto copy = [=] { std::memmove(to, from, bytes); };
    if (stream == nullptr) {
      copy();
    } else {
      stream->Enqueue(copy);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<Fence>> Mark(StreamHandle stream) override {
    SYMM_ASSIGN_OR_RETURN(Milestone end, streams_.End(stream));
    return std::make_shared<HostFence>(std::move(end));
  }

 private:
  Streams streams_;
};

}  // namespace

std::unique_ptr<Executor> NewHostExecutor() { return std::make_unique<HostExecutor>(); }

}  // namespace symm::client
