#include "tools/symmctl/bench/stopwatch.h"

#include <absl/cleanup/cleanup.h>

#include <array>
#include <chrono>

#include "platform/gpu/cuda_driver.h"

namespace symm::ctl {
namespace {

void Repeat(int times, const std::function<void()>& call) {
  for (int i = 0; i < times; ++i) call();
}

// The time of `work` on the GPU, in microseconds.
absl::StatusOr<double> TimeOnGpu(const CudaDriver& cuda, const Group& group, CUstream stream,
                                 const std::function<absl::Status()>& work) {
  CUevent start = nullptr;
  CUevent stop = nullptr;
  const absl::Cleanup destroy = [&] {
    cuda.cuEventDestroy(start);
    cuda.cuEventDestroy(stop);
  };
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuEventCreate, &start, CU_EVENT_DEFAULT));
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuEventCreate, &stop, CU_EVENT_DEFAULT));
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuEventRecord, start, stream));
  SYMM_RETURN_IF_ERROR(work());
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuEventRecord, stop, stream));
  group.Synchronize(stream);
  float milliseconds = 0;
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuEventElapsedTime, &milliseconds, start, stop));
  return milliseconds * 1000.0;
}

// Captures what `record` does, and gives `use` a way to replay it some number of times.
using Replay = std::function<absl::Status(int times)>;
absl::Status WithGraph(const CudaDriver& cuda, CUstream stream, const std::function<void()>& record,
                       const std::function<absl::Status(const Replay&)>& use) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  const absl::Cleanup destroy = [&] {
    cuda.cuGraphExecDestroy(executable);
    cuda.cuGraphDestroy(graph);
  };
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  record();
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuStreamEndCapture, stream, &graph));
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuGraphInstantiateWithFlags, &executable, graph, 0));
  return use([&](int times) {
    absl::Status status;
    Repeat(times, [&] { status.Update(SYMM_CU(cuda, cuGraphLaunch, executable, stream)); });
    return status;
  });
}

absl::StatusOr<double> TimeReplays(const CudaDriver& cuda, const BenchOptions& options,
                                   const Group& group, CUstream stream,
                                   const std::function<void()>& call) {
  double total = 0;
  const auto time = [&](const Replay& replay) {
    // The first replays upload the graph and bring the ranks into step.
    SYMM_RETURN_IF_ERROR(replay(2));
    SYMM_ASSIGN_OR_RETURN(
        total, TimeOnGpu(cuda, group, stream, [&] { return replay(options.graph_launches); }));
    return absl::OkStatus();
  };
  SYMM_RETURN_IF_ERROR(WithGraph(cuda, stream, [&] { Repeat(options.iterations, call); }, time));
  return total / options.graph_launches;
}

absl::StatusOr<double> TimeIterations(const BenchOptions& options, const Group& group,
                                      const Stream& stream, const std::function<void()>& call) {
  if (group.info().device == kHost) {
    group.Synchronize(stream.get());
    const auto start = std::chrono::steady_clock::now();
    Repeat(options.iterations, call);
    group.Synchronize(stream.get());
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
        .count();
  }
  SYMM_ASSIGN_OR_RETURN(const CudaDriver* cuda, CudaDriver::Load());
  auto* handle = static_cast<CUstream>(stream.get());
  if (options.graph_launches > 0) return TimeReplays(*cuda, options, group, handle, call);
  return TimeOnGpu(*cuda, group, handle, [&] {
    Repeat(options.iterations, call);
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<std::string> SelectDevice(int device) {
  if (device == kHost) return "the host back end";
  SYMM_ASSIGN_OR_RETURN(const CudaDriver* cuda, CudaDriver::Load());
  CUcontext context = nullptr;
  std::array<char, 256> name{};
  int mps = 0;
  SYMM_RETURN_IF_ERROR(SYMM_CU(*cuda, cuDevicePrimaryCtxRetain, &context, device));
  SYMM_RETURN_IF_ERROR(SYMM_CU(*cuda, cuCtxSetCurrent, context));
  SYMM_RETURN_IF_ERROR(SYMM_CU(*cuda, cuDeviceGetName, name.data(), name.size() - 1, device));
  SYMM_RETURN_IF_ERROR(
      SYMM_CU(*cuda, cuDeviceGetAttribute, &mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device));
  return absl::StrFormat("%s, %s MPS", name.data(), mps != 0 ? "under" : "without");
}

absl::Status CallOnce(const BenchOptions& options, const Stream& stream,
                      const std::function<void()>& call) {
  if (options.graph_launches == 0) {
    call();
    return absl::OkStatus();
  }
  SYMM_ASSIGN_OR_RETURN(const CudaDriver* cuda, CudaDriver::Load());
  return WithGraph(*cuda, static_cast<CUstream>(stream.get()), call,
                   [](const Replay& replay) { return replay(1); });
}

absl::StatusOr<double> TimeCalls(const BenchOptions& options, const Group& group,
                                 const Stream& stream, const std::function<void()>& call) {
  Repeat(options.warmups, call);
  group.Barrier(stream.get());
  SYMM_ASSIGN_OR_RETURN(const double total, TimeIterations(options, group, stream, call));
  return total / options.iterations;
}

}  // namespace symm::ctl
