#include "client/src/device/gpu_queue.h"

#include <algorithm>
#include <span>

namespace symm::client {
namespace {

class EventFence final : public Fence {
 public:
  EventFence(const Gpu& gpu, CUevent event) : gpu_(gpu), event_(event) {}
  EventFence(const EventFence&) = delete;
  EventFence& operator=(const EventFence&) = delete;
  ~EventFence() override {
    const ScopedSetUp scope(gpu_.cuda, gpu_.context);
    gpu_.cuda.cuEventDestroy(event_);
  }

  bool Passed() override {
    const ScopedSetUp scope(gpu_.cuda, gpu_.context);
    return gpu_.cuda.cuEventQuery(event_) != CUDA_ERROR_NOT_READY;
  }
  void Wait() override {
    const ScopedSetUp scope(gpu_.cuda, gpu_.context);
    gpu_.cuda.cuEventSynchronize(event_);
  }

 private:
  const Gpu gpu_;
  CUevent event_;
};

struct CaptureState {
  bool active = false;
  cuuint64_t id = 0;
  std::span<const CUgraphNode> frontier = {};  // What the stream's next node will depend on.
};

absl::StatusOr<CaptureState> CaptureOf(const CudaDriver& cuda, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  SYMM_RETURN_IF_ERROR(
      SYMM_CU(cuda, cuStreamGetCaptureInfo, stream, &status, &id, nullptr, &nodes, &edges, &count));
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    return Invalid("the stream's graph capture has been invalidated");
  }
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CaptureState();
  return CaptureState{true, id, {nodes, count}};
}

}  // namespace

absl::StatusOr<std::shared_ptr<Fence>> RecordFence(const Gpu& gpu, CUstream stream, CUevent also) {
  const ScopedSetUp scope(gpu.cuda, gpu.context);
  const absl::StatusOr<CaptureState> capture = CaptureOf(gpu.cuda, stream);
  if (absl::IsInvalidArgument(capture.status())) return capture.status();
  if (capture.ok() && capture->active) {
    return Invalid("the stream is being captured: give up memory outside a graph");
  }
  CUevent event = nullptr;
  SYMM_RETURN_IF_ERROR(
      SYMM_CU(gpu.cuda, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC));
  auto fence = std::make_shared<EventFence>(gpu, event);
  if (also != nullptr) SYMM_RETURN_IF_ERROR(SYMM_CU(gpu.cuda, cuStreamWaitEvent, stream, also, 0));
  SYMM_RETURN_IF_ERROR(SYMM_CU(gpu.cuda, cuEventRecord, event, stream));
  return fence;
}

absl::StatusOr<std::shared_ptr<Queue>> GpuQueue::Open(const Gpu& gpu, const KernelTable& kernels,
                                                      std::shared_ptr<SharedMapping> status) {
  const ScopedSetUp scope(gpu.cuda, gpu.context);
  std::shared_ptr<GpuQueue> queue(new GpuQueue(gpu, kernels));
  SYMM_RETURN_IF_ERROR(
      SYMM_CU(gpu.cuda, cuEventCreate, &queue->last_launch_, CU_EVENT_DISABLE_TIMING));
  SYMM_RETURN_IF_ERROR(SYMM_CU(gpu.cuda, cuMemHostRegister, status->data(), status->bytes(),
                               CU_MEMHOSTREGISTER_DEVICEMAP));
  queue->status_ = std::move(status);
  CUdeviceptr address = 0;
  SYMM_RETURN_IF_ERROR(
      SYMM_CU(gpu.cuda, cuMemHostGetDevicePointer, &address, queue->status_->data(), 0));
  queue->status_on_device_ = reinterpret_cast<abi::StatusPage*>(address);
  return queue;
}

GpuQueue::~GpuQueue() {
  const ScopedSetUp scope(gpu_.cuda, gpu_.context);
  if (status_ != nullptr) gpu_.cuda.cuMemHostUnregister(status_->data());
  if (last_launch_ != nullptr) gpu_.cuda.cuEventDestroy(last_launch_);
}

absl::Status GpuQueue::Launch(const kernels::Launch& launch, StreamHandle handle) {
  auto* stream = static_cast<CUstream>(handle);
  const ScopedContext context(gpu_.cuda, gpu_.context);
  const std::scoped_lock lock(mutex_);
  if (closed_) return Closed();
  SYMM_ASSIGN_OR_RETURN(const CaptureState capture, CaptureOf(gpu_.cuda, stream));
  return capture.active ? LaunchInCapture(launch, stream) : LaunchEagerly(launch, stream);
}

absl::Status GpuQueue::Start(const kernels::Launch& launch, CUstream stream) const {
  // The kernel may be placed while its predecessor ends; it waits for that before its first read.
  CUlaunchAttribute overlap{};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = launch.blocks,
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = launch.threads,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = 0,
                              .hStream = stream,
                              .attrs = &overlap,
                              .numAttrs = gpu_.architecture >= 9 ? 1U : 0U};
  void* arguments = const_cast<kernels::WindowArguments*>(&launch.arguments);
  return SYMM_CU(gpu_.cuda, cuLaunchKernelEx, &config, kernels_[launch.kernel], &arguments,
                 nullptr);
}

absl::Status GpuQueue::LaunchEagerly(const kernels::Launch& launch, CUstream stream) {
  // A handle can be reused, or mean another stream on another thread; an ID cannot.
  auto stream_id = last_stream_id_;
  SYMM_RETURN_IF_ERROR(SYMM_CU(gpu_.cuda, cuStreamGetId, stream, &stream_id));
  if (stream_id != last_stream_id_) {
    SYMM_RETURN_IF_ERROR(SYMM_CU(gpu_.cuda, cuStreamWaitEvent, stream, last_launch_, 0));
  }
  SYMM_RETURN_IF_ERROR(Start(launch, stream));
  last_stream_id_ = stream_id;
  return SYMM_CU(gpu_.cuda, cuEventRecord, last_launch_, stream);
}

absl::Status GpuQueue::LaunchInCapture(const kernels::Launch& launch, CUstream stream) {
  SYMM_ASSIGN_OR_RETURN(const CaptureState before, CaptureOf(gpu_.cuda, stream));
  const auto slot =
      std::ranges::find(captures_.begin(), captures_.end() - 1, before.id, &Capture::id);
  std::rotate(captures_.begin(), slot, slot + 1);
  Capture& capture = captures_.front();
  if (capture.id != before.id) capture = {before.id};
  if (capture.last != nullptr && std::ranges::count(before.frontier, capture.last) == 0) {
    SYMM_RETURN_IF_ERROR(SYMM_CU(gpu_.cuda, cuStreamUpdateCaptureDependencies, stream,
                                 &capture.last, nullptr, 1, CU_STREAM_ADD_CAPTURE_DEPENDENCIES));
  }
  SYMM_RETURN_IF_ERROR(Start(launch, stream));
  SYMM_ASSIGN_OR_RETURN(const CaptureState after, CaptureOf(gpu_.cuda, stream));
  if (!after.frontier.empty()) capture.last = after.frontier.back();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Fence>> GpuQueue::Mark(StreamHandle stream) {
  const std::scoped_lock lock(mutex_);
  return RecordFence(gpu_, static_cast<CUstream>(stream), last_launch_);
}

void GpuQueue::Close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  const ScopedSetUp scope(gpu_.cuda, gpu_.context);
  gpu_.cuda.cuEventSynchronize(last_launch_);
}

}  // namespace symm::client
