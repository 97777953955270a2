#include "tests/nccl/program.h"

#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <thread>

#include "platform/environment.h"

namespace symm::test {

const CudaDriver& Cuda() {
  const absl::StatusOr<const CudaDriver*> driver = CudaDriver::Load();
  if (!driver.ok()) throw std::runtime_error(driver.status().ToString());
  return **driver;
}

void Check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(Cuda().Describe(result, "CUDA").ToString());
}

void Check(ncclResult_t result) {
  if (result != ncclSuccess)
    throw std::runtime_error(std::string(ncclGetErrorString(result)) + ": " +
                             ncclGetLastError(nullptr));
}

void SetDevice(int device) {
  CUcontext context = nullptr;
  Check(Cuda().cuDevicePrimaryCtxRetain(&context, device));
  Check(Cuda().cuCtxSetCurrent(context));
}

char* NewMemory(size_t bytes) {
  CUdeviceptr address = 0;
  Check(Cuda().cuMemAlloc(&address, bytes));
  return reinterpret_cast<char*>(address);
}

cudaStream_t NewStream() {
  CUstream stream = nullptr;
  Check(Cuda().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

Replay::Replay(cudaStream_t stream, const std::function<void()>& captured) {
  CUgraph graph = nullptr;
  Check(Cuda().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  captured();
  Check(Cuda().cuStreamEndCapture(stream, &graph));
  Check(Cuda().cuGraphInstantiateWithFlags(&graph_, graph, 0));
  Check(Cuda().cuGraphDestroy(graph));
}

Rank::Rank(const char* id_file)
    : rank(std::stoi(env::Get(env::kRank).value_or("0"))),
      size(std::stoi(env::Get(env::kWorldSize).value_or("1"))) {
  int gpus = 0;
  Check(Cuda().cuDeviceGetCount(&gpus));
  SetDevice(rank % gpus);
  ncclUniqueId id{};
  if (rank == 0) {
    Check(ncclGetUniqueId(&id));
    const std::string draft = std::string(id_file) + ".new";
    std::ofstream(draft).write(id.internal, sizeof(id));
    std::filesystem::rename(draft, id_file);
  }
  while (!std::ifstream(id_file).read(id.internal, sizeof(id)))
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  Check(ncclCommInitRank(&comm, size, id, rank));
  stream = NewStream();
}

}  // namespace symm::test
