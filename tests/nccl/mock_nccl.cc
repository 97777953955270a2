// Stands in for the real NCCL. Its ranks meet through files in $MOCK_NCCL_DIR, and it sums floats
// in host memory, which symm's communicators do not.

#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "platform/gpu/cuda_driver.h"
#include "platform/random.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  std::string path;
  int rank;
  int size;
  int device;
  bool blocking;
  int exchanges = 0;
  void* registered = nullptr;
  float weight = 0;
  std::atomic<bool> aborted = false;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::future<void> job = {};
};

namespace {

using Values = std::vector<float>;

std::atomic<int> live{0};
thread_local int depth = 0;
thread_local std::vector<std::function<void()>> grouped;

std::vector<Values> Exchange(ncclComm& comm, const Values& own) {
  const std::string stem = comm.path + "." + std::to_string(comm.exchanges++) + ".";
  const auto bytes = static_cast<std::streamsize>(own.size() * sizeof(float));
  const std::string file = stem + std::to_string(comm.rank);
  std::ofstream(file + ".new").write(reinterpret_cast<const char*>(own.data()), bytes);
  std::filesystem::rename(file + ".new", file);
  std::vector<Values> all(comm.size, own);
  for (int rank = 0; rank < comm.size; ++rank) {
    while (!comm.aborted && !std::ifstream(stem + std::to_string(rank))
                                 .read(reinterpret_cast<char*>(all[rank].data()), bytes)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return all;
}

ncclComm* NewComm(const std::string& path, int rank, int size, const ncclConfig_t* config) {
  CUdevice device = -1;
  (*symm::CudaDriver::Load())->cuCtxGetDevice(&device);
  ++live;
  return new ncclComm{path, rank, size, device, config == nullptr || config->blocking != 0};
}

ncclResult_t Run(ncclComm* comm, const std::function<void()>& work) {
  comm->state = comm->blocking ? ncclSuccess : ncclInProgress;
  comm->job = std::async(std::launch::async, [=] {
    work();
    comm->state = ncclSuccess;
  });
  if (comm->blocking) comm->job.wait();
  // As in NCCL, this call goes by name, and so to symm's library.
  ncclResult_t state = ncclInternalError;
  ncclCommGetAsyncError(comm, &state);
  return state;
}

}  // namespace

extern "C" {

int mock_nccl_live() { return live; }

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "the mock's result"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return "the mock's cause"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::to_string(symm::RandomKey()).copy(id->internal, sizeof(*id));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const std::string folder = std::getenv("MOCK_NCCL_DIR");
  ncclComm* comm = *made = NewComm(folder + "/" + id.internal, rank, size, config);
  if (std::getenv("MOCK_NCCL_STALLS") != nullptr) comm->size++;
  return Run(comm, [=] { Exchange(*comm, {0}); });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made,
                           ncclConfig_t* config) {
  *made = nullptr;
  return Run(comm, [=] {
    const Values own = {static_cast<float>(color), static_cast<float>(key),
                        static_cast<float>(comm->rank)};
    std::vector<Values> all = Exchange(*comm, own);
    if (color == NCCL_SPLIT_NOCOLOR) return;
    std::erase_if(all, [&](const Values& each) { return each[0] != own[0]; });
    const auto rank = std::ranges::count_if(all, [&](const Values& each) { return each < own; });
    *made =
        NewComm(comm->path + "-" + std::to_string(comm->exchanges) + "-" + std::to_string(color),
                static_cast<int>(rank), static_cast<int>(all.size()), config);
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* ranks, int count, ncclComm_t* made,
                            ncclConfig_t* config, int /*flags*/) {
  const auto before = std::count_if(ranks, ranks + count, [&](int r) { return r < comm->rank; });
  *made = NewComm(comm->path + "-shrunk", comm->rank - static_cast<int>(before), comm->size - count,
                  config);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->aborted = true;
  if (comm->job.valid()) comm->job.wait();
  delete comm;
  --live;
  return ncclSuccess;
}
[[gnu::alias("ncclCommAbort")]] ncclResult_t ncclCommDestroy(ncclComm_t comm);

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  *size = comm->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  *device = comm->device;
  return ncclSuccess;
}

// For a test to fail a communicator with.
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  comm->state = static_cast<ncclResult_t>(flags);
  return ncclSuccess;
}

struct Team {
  int size;
  int rank;
  int stride;
};
Team ncclTeamWorld(ncclComm_t comm) { return {comm->size, comm->rank, 1}; }

ncclResult_t ncclMemAlloc(void** data, size_t bytes) {
  *data = new char[bytes];
  return ncclSuccess;
}

ncclResult_t ncclMemFree(void* data) {
  delete[] static_cast<char*>(data);
  return ncclSuccess;
}

// A registration or a window is the address of its range, and only `comm` knows it.
ncclResult_t ncclCommRegister(ncclComm_t comm, void* data, size_t /*bytes*/, void** made) {
  comm->registered = *made = data;
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return std::exchange(comm->registered, nullptr) == handle ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* data, size_t /*bytes*/,
                                    ncclWindow_t* made, int /*flags*/) {
  comm->registered = *made = static_cast<ncclWindow_t>(data);
  return ncclSuccess;
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  return std::exchange(comm->registered, nullptr) == window ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int /*peer*/, void** out) {
  *out = reinterpret_cast<char*>(window) + offset;
  return ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t /*type*/,
                                      ncclScalarResidence_t /*residence*/, ncclComm_t comm) {
  comm->weight = *static_cast<float*>(scalar);
  *op = ncclNumOps;
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t /*op*/, ncclComm_t comm) {
  comm->weight = 0;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t /*stream*/) {
  if (type != ncclFloat || count != 1) return ncclInvalidArgument;
  const auto sum = [=] {
    float total = 0;
    const float own = *static_cast<const float*>(in) * (op == ncclSum ? 1 : comm->weight);
    for (const Values& each : Exchange(*comm, {own})) total += each[0];
    *static_cast<float*>(out) = total;
  };
  if (depth == 0) return Run(comm, sum);
  grouped.emplace_back(sum);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--depth > 0) return ncclSuccess;
  std::vector<std::future<void>> running;
  for (const auto& call : std::exchange(grouped, {}))
    running.push_back(std::async(std::launch::async, call));
  return ncclSuccess;
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* estimate) {
  --depth;
  const size_t calls = std::exchange(grouped, {}).size();
  if (estimate->size == 0) return ncclInvalidArgument;
  estimate->estimatedTime = static_cast<float>(calls);
  return ncclSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
