// As much of NCCL as `symmctl report` calls, for the simulated driver, whose memory the host can
// address. A call waits for its stream, and then works on bfloat16 through a file that all ranks
// map. MOCK_NCCL names one way in which it misbehaves.

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <tuple>

namespace {

constexpr int kSuccess = 0;
constexpr int kSystemError = 2;
constexpr int kInvalidUsage = 5;

constexpr int kMostRanks = 8;
constexpr size_t kMostElements = 128 << 20;

struct Shared {
  pthread_barrier_t barrier;
  uint16_t inputs[kMostRanks][kMostElements];
};

struct Communicator {
  Shared* shared;
  int size;
  int rank;
};

bool Misbehaves(std::string_view how) {
  const char* chosen = getenv("MOCK_NCCL");
  return chosen != nullptr && how == chosen;
}

template <typename... Arguments>
int CallDriver(const char* name, Arguments... arguments) {
  void* const driver = dlopen(getenv("SYMM_CUDA_DRIVER"), RTLD_NOW);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...);
}

// Runs `combine` while every rank's input is in the file.
template <typename Combine>
int Exchange(const Communicator& comm, const void* input, size_t count, int type, void* stream,
             const Combine& combine) {
  if (type != 9 || CallDriver("cuStreamSynchronize", stream) != 0) return kInvalidUsage;
  std::memcpy(comm.shared->inputs[comm.rank], input, count * sizeof(uint16_t));
  pthread_barrier_wait(&comm.shared->barrier);
  combine();
  pthread_barrier_wait(&comm.shared->barrier);
  return kSuccess;
}

void Sum(const Communicator& comm, size_t first, size_t count, uint16_t* output) {
  for (size_t i = 0; i < count; ++i) {
    float sum = 0;
    for (int rank = 0; rank < comm.size; ++rank)
      sum += std::bit_cast<float>(uint32_t{comm.shared->inputs[rank][first + i]} << 16);
    output[i] = static_cast<uint16_t>(std::bit_cast<uint32_t>(sum) >> 16);
  }
}

}  // namespace

extern "C" {

struct MockNcclId {
  char path[128];
};

int ncclGetVersion(int* version) {
  *version = Misbehaves("old") ? 22705 : 23203;
  return kSuccess;
}

const char* ncclGetErrorString(int /*result*/) { return "mock error"; }
const char* ncclGetLastError(void* /*comm*/) { return "<script>alert(1)</script>\x1b[2J\n"; }

// Rank 0 makes the ID, and keeps its file open.
int ncclGetUniqueId(MockNcclId* id) {
  const int fd = memfd_create("mock-nccl", 0);
  std::ignore = snprintf(id->path, sizeof(id->path), "/proc/%d/fd/%d", getpid(), fd);
  if (ftruncate(fd, sizeof(Shared)) != 0) return kSystemError;
  void* const shared = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  pthread_barrierattr_t across_processes;
  pthread_barrierattr_init(&across_processes);
  pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
  return pthread_barrier_init(&static_cast<Shared*>(shared)->barrier, &across_processes,
                              static_cast<unsigned>(strtoul(getenv("WORLD_SIZE"), nullptr, 10)));
}

int ncclCommInitRank(Communicator** comm, int size, MockNcclId id, int rank) {
  if (Misbehaves("fail")) return kSystemError;
  if (Misbehaves("crash") && rank == 1) std::ignore = raise(SIGKILL);
  if (Misbehaves("shared_gpu") && getenv("NCCL_MULTI_RANK_GPU_ENABLE") == nullptr)
    return kInvalidUsage;
  const int fd = open(id.path, O_RDWR);
  void* const shared = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (shared == MAP_FAILED) return kSystemError;
  *comm = new Communicator{static_cast<Shared*>(shared), size, rank};
  return kSuccess;
}

int ncclCommDestroy(Communicator* comm) {
  delete comm;
  return kSuccess;
}

int ncclAllReduce(const void* input, uint16_t* output, size_t count, int type, int /*op*/,
                  Communicator* comm, void* stream) {
  return Exchange(*comm, input, count, type, stream, [&] { Sum(*comm, 0, count, output); });
}

int ncclReduceScatter(const void* input, uint16_t* output, size_t count, int type, int /*op*/,
                      Communicator* comm, void* stream) {
  return Exchange(*comm, input, count * comm->size, type, stream,
                  [&] { Sum(*comm, count * comm->rank, count, output); });
}

int ncclAllGather(const void* input, uint16_t* output, size_t count, int type, Communicator* comm,
                  void* stream) {
  return Exchange(*comm, input, count, type, stream, [&] {
    for (int rank = 0; rank < comm->size; ++rank)
      std::memcpy(output + (rank * count), comm->shared->inputs[rank], count * sizeof(uint16_t));
    if (Misbehaves("wrong") && comm->rank == 1) output[0] ^= 1;
  });
}

int ncclMemAlloc(void** data, size_t bytes) { return CallDriver("cuMemAlloc_v2", data, bytes); }
int ncclMemFree(void* data) { return CallDriver("cuMemFree_v2", data); }

int ncclCommWindowRegister(void* /*comm*/, void* data, size_t /*bytes*/, void** window,
                           int /*flags*/) {
  *window = Misbehaves("shared_gpu") ? nullptr : data;
  return kSuccess;
}

int ncclCommWindowDeregister(void* /*comm*/, void* /*window*/) { return kSuccess; }

}  // extern "C"
