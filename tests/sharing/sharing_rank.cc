// Ranks that sum ordinary memory, and free or replace it, in the steps that they are given.
//
//   RANK=.. WORLD_SIZE=.. SYMM_GROUP=.. sharing_rank DEVICE[,DEVICE...] STEP[=NUMBER]...
//
// With several devices it is as many ranks, from RANK on. It ends at the first step that fails.

#include <absl/strings/str_split.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <list>
#include <map>

#include "client/src/api/boundary.h"
#include "platform/environment.h"
#include "tests/support/api.h"
#include "tests/support/foreign_memory.h"
#include "tests/support/programs.h"

namespace symm::test {
namespace {

constexpr size_t kCount = 256 << 10;
constexpr size_t kBytes = kCount * sizeof(int32_t);

void Expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("expected " + what);
}

std::shared_ptr<client::Member> MemberOf(const Group& group) {
  return Must(client::Find(group.get()));
}

class SharingRank {
 public:
  SharingRank(const Client& client, int rank, int device)
      : client_(client), rank_(rank), device_(device), stream_(device) {}

  void StartJoin(uint32_t flags) {
    Enter(env::Get(env::kGroup).value_or("") + std::to_string(groups_.size()), device_, flags);
  }
  // Calls are made in every group, one after the other.
  void FinishJoin() { groups_.push_back(joining_->Finish()); }
  // A rank cannot unmap anything while its kernel waits for a peer. So they also meet on the host.
  void StartHostJoin() { Enter("host", kHost, 0); }
  void FinishHostJoin() { host_group_ = joining_->Finish(); }
  void StartMeeting() const { host_group_.Barrier(host_stream_.get()); }
  void FinishMeeting() const { host_group_.Synchronize(host_stream_.get()); }
  void Leave() {
    for (Group& group : std::exchange(groups_, {})) group.Leave();
  }
  void Abort() const { groups_[0].Abort(); }
  void Shrink() { retired_.push_back(std::exchange(groups_[0], groups_[0].Shrink())); }
  void Barrier() const { groups_[0].Barrier(stream_.get()); }
  void Wait() const { groups_[0].Synchronize(stream_.get()); }

  // The operand is at another offset on each rank.
  void Malloc(uint64_t mebibytes) {
    bytes_ = mebibytes << 20;
    base_ = malloced_.emplace_back(device_, bytes_).data();
  }
  void Free() {
    Must(malloced_.back().Free());
    malloced_.pop_back();
  }
  void Allocate(uint64_t mebibytes) {
    bytes_ = mebibytes << 20;
    buffer_ = client_.Allocate(device_, bytes_);
    base_ = static_cast<char*>(buffer_.data());
  }
  void FreeBuffer() { buffer_.Free(stream_.get()); }
  void UseVmm() {
    bytes_ = VmmMemory::kPieceBytes;
    base_ = vmm_.emplace(device_).data();
  }
  void UsePool() {
    CUdeviceptr address = 0;
    bytes_ = 2 * kBytes;
    Must(SYMM_CU(CudaOn(device_), cuMemAllocAsync, &address, bytes_, stream()));
    base_ = reinterpret_cast<char*>(address);
  }
  void FillGpu(uint64_t mebibytes_left) {
    ballast_.emplace(device_, FreeBytes() - (mebibytes_left << 20));
  }
  void EmptyGpu() { ballast_.reset(); }
  void Declare() const { ThrowIfFailed(symm_memory_declare(base_, bytes_)); }
  void Withdraw() const { ThrowIfFailed(symm_memory_withdraw(base_, bytes_, 60'000)); }
  void WithdrawInHaste() const {
    const symm_result_t result = symm_memory_withdraw(base_, bytes_, 100);
    if (result != SYMM_ERROR_TIMEOUT) ThrowIfFailed(result);
  }

  void Load() {
    ++round_;
    std::vector<int32_t> values(kCount);
    const int rank = groups_[0].info().rank;
    for (size_t i = 0; i < kCount; ++i) values[i] = Term(rank, i);
    Bytes bytes(kBytes);
    std::memcpy(bytes.data(), values.data(), kBytes);
    Upload(stream_, operand(), bytes);
  }

  void Launch() {
    exports_.clear();
    for (const Group& group : groups_) {
      auto exporter = MemberOf(group)->ExporterOn(stream_.get());
      exports_.push_back(exporter.get() != nullptr
                             ? exporter.Find(reinterpret_cast<std::byte*>(operand()), kBytes)
                             : kernels::Export());
      group.AllReduce(operand(), operand(), kCount, DataType::kInt32, Reduction::kSum,
                      stream_.get());
    }
  }

  void Verify() const {
    Wait();
    const Bytes bytes = Download(stream_, operand(), kBytes);
    std::vector<int32_t> values(kCount);
    std::memcpy(values.data(), bytes.data(), kBytes);
    const int size = groups_[0].info().size;
    const size_t groups = groups_.size();
    for (size_t i = 0; i < kCount; ++i) {
      int32_t sum = 0;
      for (int rank = 0; rank < size; ++rank) sum += Term(rank, i);
      for (size_t more = 1; more < groups; ++more) sum *= size;
      if (values[i] != sum) Expect(false, absl::StrFormat("%d at %d, not %d", sum, i, values[i]));
    }
  }

  void BeginCapture() {
    Must(SYMM_CU(CudaOn(device_), cuStreamBeginCapture, stream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    Launch();
  }
  void EndCapture() {
    const CudaDriver& cuda = CudaOn(device_);
    CUgraph graph = nullptr;
    Must(SYMM_CU(cuda, cuStreamEndCapture, stream(), &graph));
    CUgraphExec executable = nullptr;
    Must(SYMM_CU(cuda, cuGraphInstantiateWithFlags, &executable, graph, 0));
    graphs_.emplace_back(executable, cuda.cuGraphExecDestroy);
    Must(SYMM_CU(cuda, cuGraphDestroy, graph));
  }
  void Replay() const {
    Must(SYMM_CU(CudaOn(device_), cuGraphLaunch, graphs_.back().get(), stream()));
  }
  void DestroyGraph() { graphs_.pop_back(); }

  // These three are about the latest launch or capture.
  void ExpectUnshared() const {
    for (const kernels::Export& each : exports_) Expect(each.id == 0, "no export");
  }
  void ExpectId(uint64_t id) const {
    Expect(exports_[0].id == id, absl::StrFormat("export %d, not %d", id, exports_[0].id));
  }
  void AwaitRows(bool filled) const {
    for (size_t i = 0; i < groups_.size(); ++i) {
      Expect(exports_[i].id != 0 && exports_[i].offset == offset(), "an export");
      const int due = filled ? groups_[i].info().size : 0;
      Expect(Eventually([&] { return CountEntries(groups_[i], exports_[i]) == due; }),
             filled ? "a full row" : "an empty row");
    }
  }

  void Mark() { marked_ = FreeBytes(); }
  // The driver's own use varies.
  void AwaitReturned() const {
    Expect(Eventually([&] { return FreeBytes() + (128 << 20) >= marked_; }), "the memory back");
  }

 private:
  void Enter(const std::string& name, int device, uint32_t flags) {
    const int size = std::stoi(env::Get(env::kWorldSize).value_or(""));
    joining_ = std::make_unique<PendingGroup>(client_.StartJoin(
        {.name = name, .rank = rank_, .size = size, .device = device, .flags = flags}));
  }

  CUstream stream() const { return static_cast<CUstream>(stream_.get()); }
  uint64_t offset() const { return uint64_t{512} * (rank_ + 1); }
  char* operand() const { return base_ + offset(); }
  int32_t Term(int rank, size_t i) const {
    return static_cast<int32_t>(i % 1009) * (rank + 1) + round_;
  }

  uint64_t FreeBytes() const {
    size_t free = 0;
    size_t total = 0;
    Must(SYMM_CU(CudaOn(device_), cuMemGetInfo, &free, &total));
    return free;
  }

  static int CountEntries(const Group& group, const kernels::Export& place) {
    const auto member = MemberOf(group);
    std::array<kernels::ExportEntry, kernels::kMaxSharingRanks> row{};
    Must(member->device().memory->Read(member->planner().ExportRow(place.slot),
                                       std::as_writable_bytes(std::span(row))));
    return static_cast<int>(std::ranges::count_if(
        row, [&](const auto& entry) { return entry.id == place.id && entry.address != 0; }));
  }

  std::vector<std::shared_ptr<CUgraphExec_st>> graphs_;  // They outlive the groups.
  const Client& client_;
  const int rank_;
  const int device_;
  const Stream stream_;
  const Stream host_stream_{kHost};
  Group host_group_{nullptr};
  std::list<MallocMemory> malloced_;
  Buffer buffer_{nullptr};
  std::optional<VmmMemory> vmm_;
  std::optional<MallocMemory> ballast_;
  char* base_ = nullptr;
  uint64_t bytes_ = 0;
  std::unique_ptr<PendingGroup> joining_;
  std::vector<Group> groups_;
  std::vector<Group> retired_;
  std::vector<kernels::Export> exports_;  // For each group.
  int round_ = 0;
  uint64_t marked_ = 0;
};

using Action = std::function<void(SharingRank&, int)>;

template <typename Method>
Action Plain(Method method) {
  return [method](SharingRank& rank, int) { (rank.*method)(); };
}

// Every rank takes each action of a step before any takes the next.
std::vector<Action> ActionsOf(const std::string& step) {
  using R = SharingRank;
  const Action arrive = Plain(&R::StartMeeting);
  const Action depart = Plain(&R::FinishMeeting);
  const Action filled = [](const R& rank, int) { rank.AwaitRows(true); };
  const std::map<std::string, std::vector<Action>> steps = {
      {"start", {Plain(&R::StartHostJoin), Plain(&R::FinishHostJoin)}},
      {"meet", {arrive, depart}},
      {"join", {&R::StartJoin, Plain(&R::FinishJoin)}},
      {"leave", {Plain(&R::Leave)}},
      {"abort", {Plain(&R::Abort)}},
      {"shrink", {Plain(&R::Shrink)}},
      {"barrier", {Plain(&R::Barrier), Plain(&R::Wait)}},
      {"launch-barrier", {Plain(&R::Barrier)}},
      {"malloc", {&R::Malloc}},
      {"free", {Plain(&R::Free)}},
      {"buffer", {&R::Allocate}},
      {"free-buffer", {Plain(&R::FreeBuffer)}},
      {"vmm", {Plain(&R::UseVmm)}},
      {"pool", {Plain(&R::UsePool)}},
      {"fill-gpu", {&R::FillGpu}},
      {"empty-gpu", {Plain(&R::EmptyGpu)}},
      {"declare", {Plain(&R::Declare)}},
      {"withdraw", {Plain(&R::Withdraw), arrive, depart}},
      {"withdraw-in-haste", {Plain(&R::WithdrawInHaste)}},
      {"sum", {Plain(&R::Load), Plain(&R::Launch), Plain(&R::Verify)}},
      {"launch", {Plain(&R::Load), Plain(&R::Launch)}},
      {"verify", {Plain(&R::Verify)}},
      {"capture", {[](R& rank, int) {
         rank.BeginCapture();
         rank.EndCapture();
       }}},
      {"begin-capture", {Plain(&R::BeginCapture)}},
      {"end-capture", {Plain(&R::EndCapture)}},
      {"replay", {Plain(&R::Load), Plain(&R::Replay), Plain(&R::Verify)}},
      {"destroy-graph", {Plain(&R::DestroyGraph)}},
      {"unshared", {Plain(&R::ExpectUnshared)}},
      {"id", {&R::ExpectId}},
      {"filled", {filled}},
      {"direct", {filled, arrive, depart}},
      {"staged", {[](const R& rank, int) { rank.AwaitRows(false); }}},
      {"mark", {Plain(&R::Mark)}},
      {"returned", {Plain(&R::AwaitReturned)}},
  };
  return steps.at(step);
}

void Play(const std::string& devices, std::span<const std::string> steps, const sigset_t& go) {
  const Client client;
  std::list<SharingRank> ranks;
  int next = std::stoi(env::Get(env::kRank).value_or(""));
  for (const auto device : absl::StrSplit(devices, ','))
    ranks.emplace_back(client, next++, std::stoi(std::string(device)));
  for (const std::string& step : steps) {
    const size_t equals = step.find('=');
    const int number = equals == std::string::npos ? 0 : std::stoi(step.substr(equals + 1));
    if (step.starts_with("hold")) {
      std::cout << "holding " << number << '\n';
      int signal = 0;
      sigwait(&go, &signal);
      continue;
    }
    std::cerr << step << '\n';
    for (const Action& action : ActionsOf(step.substr(0, equals))) {
      for (SharingRank& rank : ranks) action(rank, number);
    }
  }
}

}  // namespace
}  // namespace symm::test

int main(int argc, char** argv) {
  sigset_t go;
  sigemptyset(&go);
  sigaddset(&go, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &go, nullptr);
  std::cout << std::unitbuf;
  try {
    const std::vector<std::string> words(argv, argv + argc);
    symm::test::Play(words.at(1), std::span(words).subspan(2), go);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "sharing_rank: " << error.what() << '\n';
    return 1;
  }
}
