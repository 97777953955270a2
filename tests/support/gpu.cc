#include "tests/support/gpu.h"

#include <map>
#include <vector>

#include "tests/support/matchers.h"

extern "C" const char symm_probe_image[];

namespace symm::test {
namespace {

struct Probes {
  CUfunction put_to_all = nullptr;
  CUfunction nothing = nullptr;
  CUfunction delay = nullptr;
  CUfunction play_scenario = nullptr;
};

const Probes& LoadedProbes() {
  static const Probes probes = [] {
    Probes loaded;
    CUmodule module = nullptr;
    Must(SYMM_CU(Cuda(), cuModuleLoadData, &module, symm_probe_image));
    for (const auto& [kernel, name] : {std::pair{&loaded.put_to_all, "put_to_all"},
                                       {&loaded.nothing, "nothing"},
                                       {&loaded.delay, "delay"},
                                       {&loaded.play_scenario, "play_scenario"}}) {
      Must(SYMM_CU(Cuda(), cuModuleGetFunction, kernel, module, name));
      Must(SYMM_CU(Cuda(), cuFuncLoad, *kernel));
    }
    return loaded;
  }();
  return probes;
}

template <typename... Arguments>
void LaunchProbe(CUfunction kernel, int blocks, int threads, symm_stream_t stream,
                 Arguments... arguments) {
  CUlaunchConfig config{};
  config.gridDimX = blocks;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.blockDimX = threads;
  config.hStream = static_cast<CUstream>(stream);
  void* pointers[] = {static_cast<void*>(&arguments)...};
  Must(SYMM_CU(Cuda(), cuLaunchKernelEx, &config, kernel, pointers, nullptr));
}

}  // namespace

const CudaDriver& Cuda() {
  const CudaDriver& cuda = *Must(CudaDriver::Load());
  static CUcontext context = [&] {
    CUcontext retained = nullptr;
    Must(SYMM_CU(cuda, cuDevicePrimaryCtxRetain, &retained, 0));
    return retained;
  }();
  Must(SYMM_CU(cuda, cuCtxSetCurrent, context));
  return cuda;
}

void LoadProbes() { LoadedProbes(); }

CUfunction EmptyKernel() { return LoadedProbes().nothing; }

void PutToAll(const uint64_t* table, int rank, int ranks, uint32_t value, symm_stream_t stream) {
  LaunchProbe(LoadedProbes().put_to_all, 1, ranks, stream, table, rank, value);
}

void PlayScenario(const symm_device_window_t& a, const symm_device_window_t& b, int scenario,
                  int scope, int blocks, int* verdicts, symm_stream_t stream) {
  // The last warp is short.
  LaunchProbe(LoadedProbes().play_scenario, blocks, 150, stream, a, b, scenario, scope, verdicts);
}

void Delay(int device, uint32_t microseconds, symm_stream_t stream) {
  if (device != kHost) {
    LaunchProbe(LoadedProbes().delay, 1, 1, stream, microseconds);
    return;
  }
  // About 100 us of copying at a time, in memory that outlives the stream.
  constexpr size_t kBytes = 512 << 10;
  static auto* const kept = new std::map<symm_stream_t, std::vector<char>>;
  char* data = kept->try_emplace(stream, 2 * kBytes).first->second.data();
  for (uint32_t done = 0; done < microseconds; done += 100) {
    ThrowIfFailed(symm_copy(kHost, data, data + kBytes, kBytes, stream));
  }
}

Graph::Graph(symm_stream_t stream, const std::function<void()>& record) {
  CUgraph graph = nullptr;
  auto* handle = static_cast<CUstream>(stream);
  Must(SYMM_CU(Cuda(), cuStreamBeginCapture, handle, CU_STREAM_CAPTURE_MODE_GLOBAL));
  record();
  Must(SYMM_CU(Cuda(), cuStreamEndCapture, handle, &graph));
  Must(SYMM_CU(Cuda(), cuGraphInstantiateWithFlags, &executable_, graph, 0));
  Cuda().cuGraphDestroy(graph);
}

Graph::~Graph() { (*CudaDriver::Load())->cuGraphExecDestroy(executable_); }

void Graph::Replay(symm_stream_t stream) const {
  Must(SYMM_CU(Cuda(), cuGraphLaunch, executable_, static_cast<CUstream>(stream)));
}

void WaitFor(symm_stream_t stream, symm_stream_t waiter) {
  CUevent event = nullptr;
  Must(SYMM_CU(Cuda(), cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  Must(SYMM_CU(Cuda(), cuEventRecord, event, static_cast<CUstream>(stream)));
  Must(SYMM_CU(Cuda(), cuStreamWaitEvent, static_cast<CUstream>(waiter), event, 0));
  Cuda().cuEventDestroy(event);
}

}  // namespace symm::test
