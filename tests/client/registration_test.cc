// Sharing memory that the application got from CUDA itself.

#include <list>

#include "tests/client/fixture.h"
#include "tests/support/foreign_memory.h"
#include "tests/support/sums.h"

namespace symm::test {
namespace {

constexpr std::chrono::seconds kPatience(20);

auto Unsupported(const std::string& text) { return IsError(SYMM_ERROR_UNSUPPORTED, text); }

class GpuRegistration : public ::testing::Test, protected WithDaemon {
 protected:
  void SetUp() override { SYMM_REQUIRE_GPU(); }

  std::string Register(void* data, uint64_t bytes = 64) const {
    return Said([&] { client_.Register(0, data, bytes); });
  }

  // Ranks 0 and 1 share a client; rank 2 has another in the same process.
  void ShareAmongThree(char* memory, symm_handle_kind_t expected) const {
    const Client other(daemon_.dir());
    std::vector<PendingGroup> joining;
    std::vector<Buffer> buffers;
    for (int rank = 0; rank < 3; ++rank) {
      const Client& client = rank < 2 ? client_ : other;
      joining.push_back(client.StartJoin({"tp", rank, 3, 0}));
      buffers.push_back(client.Register(0, memory + 16 + (rank * 4096), Summand::kBytes));
    }
    std::vector<Group> groups;
    groups.reserve(joining.size());
    for (PendingGroup& each : joining) groups.push_back(each.Finish());
    std::vector<Window> windows = ShareEach(groups, buffers);
    EXPECT_EQ(buffers[0].info().handle, expected);
    EXPECT_EQ(windows[1].data(), memory + 16 + 4096);
    EXPECT_NO_THROW(CheckSum(groups, windows));

    windows.erase(windows.begin(), windows.begin() + 2);
    EXPECT_THAT(Said([&] { buffers[0].Unregister(std::chrono::milliseconds(50)); }),
                IsError(SYMM_ERROR_TIMEOUT, "a window still has the registered memory"));
    windows.clear();
    // Ranks that share a client drop their mappings in a set-up call, such as this one.
    for (Buffer& buffer : buffers)
      EXPECT_EQ(Said([&] { buffer.Unregister(kPatience); }), "SYMM_OK");
  }
};

TEST_F(GpuRegistration, SharesMallocMemoryWithinAProcess) {
  const MallocMemory memory(0, 1 << 20);
  ShareAmongThree(memory.data(), SYMM_HANDLE_LEGACY_IPC);
}

TEST_F(GpuRegistration, SharesVmmMemoryWithinAProcess) {
  const VmmMemory memory(0);
  ShareAmongThree(memory.data() + VmmMemory::kPieceBytes, SYMM_HANDLE_POSIX_FD);
}

TEST_F(GpuRegistration, SharesBothBetweenProcesses) {
  const Outcome outcome = daemon_.Ctl(
      {"run", "-n", "2", "--", Program("member_program"), "0", "join", "malloc", "vmm", "malloc"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
  EXPECT_THAT(outcome.output, Not(HasSubstr("SYMM_ERROR")));
  EXPECT_THAT(outcome.output,
              ::testing::AllOf(HasSubstr("malloc: handle 4"), HasSubstr("vmm: handle 2")));
}

TEST_F(GpuRegistration, SaysWhyOtherMemoryCannotBeShared) {
  const CudaDriver& cuda = CudaOn(0);
  CUdeviceptr managed = 0;
  CUdeviceptr pooled = 0;
  Must(SYMM_CU(cuda, cuMemAllocManaged, &managed, 4096, CU_MEM_ATTACH_GLOBAL));
  Must(SYMM_CU(cuda, cuMemAllocAsync, &pooled, 4096, nullptr));
  Must(SYMM_CU(cuda, cuStreamSynchronize, nullptr));
  EXPECT_THAT(Register(reinterpret_cast<void*>(managed)), Unsupported("managed memory"));
  EXPECT_THAT(Register(reinterpret_cast<void*>(pooled)), Unsupported("cudaMallocAsync"));
  Must(SYMM_CU(cuda, cuMemFree, managed));
  Must(SYMM_CU(cuda, cuMemFreeAsync, pooled, nullptr));

  alignas(4096) static char host[4096];
  EXPECT_THAT(Register(host), Refused("not GPU memory"));
  Must(SYMM_CU(cuda, cuMemHostRegister, host, sizeof(host), 0));
  EXPECT_THAT(Register(host), Unsupported("pinned host memory"));
  Must(SYMM_CU(cuda, cuMemHostUnregister, host));

  EXPECT_THAT(Register(VmmMemory(0, CU_MEM_HANDLE_TYPE_NONE).data()),
              Unsupported("requestedHandleTypes"));
  const VmmMemory pieces(0);
  EXPECT_EQ(Register(pieces.data(), VmmMemory::kPieceBytes), "SYMM_OK");
  EXPECT_THAT(Register(pieces.data() + VmmMemory::kPieceBytes - 32),
              Refused("ends after 32 bytes"));
  const MallocMemory memory(0, 4096);
  EXPECT_EQ(Register(memory.data() + 16, 0), "SYMM_OK");
  EXPECT_THAT(Register(memory.data() + 16, 4096), Refused("ends after 4080 bytes"));
}

using Registering = HostTest;

TEST_F(Registering, IsRefusedForBadArgumentsAndOnTheHost) {
  alignas(16) char memory[64];
  EXPECT_THAT(Said([&] { client_.Register(kHost, nullptr, 1); }), Refused("is NULL"));
  EXPECT_THAT(Said([&] { client_.Register(kHost, memory + 4, 1); }), Refused("multiple of 16"));
  EXPECT_THAT(Said([&] { client_.Register(kHost, memory, 1); }), Unsupported("only GPU memory"));
  EXPECT_THAT(Said([&] { client_.Allocate(kHost, 1).Unregister(kPatience); }),
              Refused("use symm_buffer_free"));
}

}  // namespace
}  // namespace symm::test
