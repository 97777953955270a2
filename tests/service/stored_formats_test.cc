// What symm 0.1.0 and its users left on a node. The text and bytes follow that release's code and
// .proto files. Never regenerate them: a new format gets new cases.
// tests/cluster/stored_values_test.cc has the values in etcd.

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "client/src/session/group/tuning_file.h"
#include "platform/shared_memory.h"
#include "tests/client/fixture.h"
#include "tests/service/mock_systemd.h"

namespace symm::test {
namespace {

TEST(StoredConfigFile, SetsEveryKey) {
  const std::string text = R"(runtime-dir = /srv/symm
admin-dir = /srv/symm-admin
log-level = debug
multicast-slots = 8
idle-exit = 1h30m
metrics-address = 0.0.0.0:9477
etcd = https://etcd-1:2379,https://[::1]:2379
node-name = tray-7
etcd-prefix = /rack/4
etcd-lease = 20s
etcd-ca = /etc/symm/ca.pem
etcd-cert = /etc/symm/node.pem
etcd-key = /etc/symm/node.key
max-connections = 11
max-groups = 12
max-ranks = 13
max-windows = 14
max-descriptors = 15
max-retained-buffers = 16
max-retained-bytes = 160 GiB
max-retained-lifetime = 2h
)";
  const TempDir dir;
  const std::string path = dir.path() + "/symmd.conf";
  std::ofstream(path) << "# Settings of symmd.\n\n#max-groups = 4096\n" << text;
  const Outcome outcome =
      RunToEnd({Program("symmd"), "--check-config", "--config", path}, {{"SYMM_RUNTIME_DIR", ""}});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);)
    EXPECT_THAT(outcome.output, HasSubstr("\n" + line + "\n"));
}

TEST(StoredTuningFile, GivesEveryAlgorithmOperationAndTopology) {
  const TempDir dir;
  const std::string path = dir.path() + "/tuning.conf";
  std::ofstream(path) << R"(format = 1
# topology, ranks, operation, memory, up to, algorithm, blocks
gpu_per_rank, 72, all_reduce, window, 512 B, auto, auto
gpu_per_rank, 72, all_reduce, window, 1.5 KiB, push, 1
gpu_per_rank, 72, all_reduce, window, 4097, one_shot, 2
gpu_per_rank, 72, all_reduce, window, 96 KiB, push_two_shot, 3
gpu_per_rank, 72, all_reduce, window, 1 MiB, two_shot, 4
gpu_per_rank, 72, all_reduce, window, 96 MiB, multimem_one_shot, 5
gpu_per_rank, 72, all_reduce, window, 8 GiB, multimem_two_shot, 128
shared_gpu, 4, reduce, window, 1 KiB, multimem_two_shot, auto
shared_gpu, 4, broadcast, pointer, 1 KiB, two_shot, auto
shared_gpu, 4, all_gather, window, 1 KiB, multimem_one_shot, auto
shared_gpu, 4, reduce_scatter, pointer, 1 KiB, one_shot, auto
host, 2, all_to_all, pointer, 1 KiB, push, auto
host, 2, gather, pointer, 1 KiB, one_shot, auto
host, 2, scatter, window, 1 KiB, push, auto
)";
  using enum abi::Algorithm;
  using Op = abi::Operation;
  using Rules = std::vector<kernels::Rule>;
  const client::TuningFile file = Must(client::TuningFile::Read(path));
  EXPECT_EQ(file.RulesFor(kernels::Topology::kGpuPerRank, 72),
            (Rules{{Op::kAllReduce, true, 512, kAuto, 0},
                   {Op::kAllReduce, true, 1536, kPush, 1},
                   {Op::kAllReduce, true, 4097, kOneShot, 2},
                   {Op::kAllReduce, true, 96 << 10, kPushTwoShot, 3},
                   {Op::kAllReduce, true, 1 << 20, kTwoShot, 4},
                   {Op::kAllReduce, true, 96 << 20, kMultimemOneShot, 5},
                   {Op::kAllReduce, true, uint64_t{8} << 30, kMultimemTwoShot, 128}}));
  EXPECT_EQ(file.RulesFor(kernels::Topology::kSharedGpu, 4),
            (Rules{{Op::kReduce, true, 1024, kMultimemTwoShot, 0},
                   {Op::kBroadcast, false, 1024, kTwoShot, 0},
                   {Op::kAllGather, true, 1024, kMultimemOneShot, 0},
                   {Op::kReduceScatter, false, 1024, kOneShot, 0}}));
  EXPECT_EQ(file.RulesFor(kernels::Topology::kHost, 2),
            (Rules{{Op::kAllToAll, false, 1024, kPush, 0},
                   {Op::kGather, false, 1024, kOneShot, 0},
                   {Op::kScatter, true, 1024, kPush, 0}}));
  EXPECT_EQ(file.Text(), ReadFile(path));
}

// The start of symmd.state. The zeros stand for what depends on the machine.
constexpr const char* kStateStart =
    "73796d6d737461740100000000000000"   // "symmstat", format 1.
    "88776655443322110000000000000000"   // The file's ID, and the pid namespace.
    "6400000000000000c800000000000000"   // The last IDs given out: client 100, group 200,
    "2c010000000000009001000000000000"   // window 300 and retained buffer 400.
    "a1000000000000000000000000000000"   // Client instance 0xa1, its uid and its pid.
    "a200000000000000e8030000ffffff7f";  // Instance 0xa2 of uid 1000, whose pid has gone.
constexpr size_t kStateBytes = 262'208;

// The starts of two records' pages. Each buffer has 5000 bytes of a 2 MiB memfd, a lifetime of 365
// days, and belongs to uid 1000 under "a key". ID 7, "weights", is owned by instance 0xa1.
constexpr const char* kOwnedRecord =
    "010000004f0000000801100718e807220561206b65792a2a0a07776569676874731204686f73741888272080d8c4"
    "bd75280130808080013801414d0000000000000031a100000000000000389221498877665544332211";
// ID 8, "kv", has waited for an owner since the clock read 1 ms.
constexpr const char* kWaitingRecord =
    "01000000410000000801100818e807220561206b65792a230a026b761204686f73741888272080d8c4bd75280130"
    "808080014158000000000000003893214001498877665544332211";

class StoredDaemonState : public ::testing::Test {
 protected:
  // `pid` is that of instance 0xa1.
  void WriteStateFile(uint32_t pid) const {
    std::string state = absl::HexStringToBytes(kStateStart);
    state.resize(kStateBytes);
    struct stat pids{};
    ASSERT_EQ(stat("/proc/self/ns/pid", &pids), 0);
    const std::array<uint32_t, 2> process = {1000, pid};
    std::memcpy(&state[24], &pids.st_ino, 8);
    std::memcpy(&state[72], process.data(), 8);
    std::filesystem::create_directory(dir_);
    std::ofstream(dir_ + "/symmd.state") << state;
  }

  void Store(int id, const std::string& page, const std::string& contents) {
    for (const auto& [prefix, size, bytes] :
         {std::tuple{"+r", 4096, page}, {"+m", 2 << 20, contents}}) {
      UniqueFd file = Must(CreateSealedMemory("stored", size));
      ASSERT_EQ(pwrite(file.get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
      systemd_.Store(absl::StrCat(prefix, id), std::move(file));
    }
  }

  // A field that is appended to a record replaces the one in it.
  static std::string WithField(std::string page, uint8_t number, uint64_t value) {
    page += static_cast<char>(number << 3);
    for (; value >= 0x80; value >>= 7) page += static_cast<char>(value | 0x80);
    page += static_cast<char>(value);
    page[4] = static_cast<char>(page.size() - 8);
    return page;
  }

  void Start() { systemd_.Start({"--admin-dir", systemd_.admin_dir()}); }

  nlohmann::json List(const char* what) const {
    return nlohmann::json::parse(
        RunToEnd({Program("symmctl"), "--admin", what, "--json"},
                 {{"SYMM_RUNTIME_DIR", dir_}, {"SYMM_ADMIN_DIR", systemd_.admin_dir()}})
            .output);
  }

  MockSystemd systemd_;
  const std::string dir_ = systemd_.runtime_dir();
};

TEST_F(StoredDaemonState, GivesTheCountersAndTheClientsThatAreStillAlive) {
  WriteStateFile(getpid());
  const std::string before = ReadFile(dir_ + "/symmd.state");
  Start();
  std::string expected = before.substr(0, 96);
  expected[80] = 0;  // Instance 0xa2.
  EXPECT_EQ(absl::BytesToHexString(ReadFile(dir_ + "/symmd.state").substr(0, 96)),
            absl::BytesToHexString(expected));

  const Client client(dir_.c_str());
  const Group group = client.Join({.name = "tp", .device = kHost});
  const Buffer buffer = client.AllocateRetained(kHost, "kv", 4096);
  EXPECT_EQ(List("clients")["clients"][0]["id"], 101);
  EXPECT_EQ(List("groups")["groups"][0]["id"], 201);
  EXPECT_EQ(List("allocations")["allocations"][0]["id"], 301);
  EXPECT_EQ(List("retained")["buffers"][0]["id"], 401);
}

TEST_F(StoredDaemonState, KeepsARetainedBufferForAnOwnerThatIsStillAlive) {
  WriteStateFile(getpid());
  Store(7, absl::HexStringToBytes(kOwnedRecord), "");
  Start();
  EXPECT_EQ(List("retained")["buffers"], nlohmann::json::parse(R"([{
      "id": 7, "name": "weights", "uid": 1000, "has_job_key": true, "device": "host", "bytes": 5000,
      "state": "unknown", "pid": 4242, "lifetime_seconds": 31536000, "seconds_left": 0}])"));
  EXPECT_EQ(systemd_.Stored().size(), 2U);
}

// The record names the state file, which shows at once that its owner has gone.
TEST_F(StoredDaemonState, OffersARetainedBufferWhoseOwnerHasGone) {
  WriteStateFile(INT32_MAX);
  Store(7, absl::HexStringToBytes(kOwnedRecord), "");
  Start();
  EXPECT_EQ(List("retained")["buffers"][0]["state"], "waiting");
}

TEST_F(StoredDaemonState, HandsAWaitingRetainedBufferToANewOwner) {
  // It becomes this user's, and began to wait at most a day ago, however long the machine has run.
  const auto days =
      std::chrono::floor<std::chrono::days>(std::chrono::steady_clock::now().time_since_epoch());
  std::string page = WithField(absl::HexStringToBytes(kWaitingRecord), 3, geteuid());
  if (days.count() > 0) page = WithField(page, 8, std::chrono::milliseconds(days).count());
  const std::string contents(5000, 'k');
  Store(8, page, contents);
  Start();
  const nlohmann::json listed = List("retained")["buffers"][0];
  EXPECT_EQ(listed["state"], "waiting");
  EXPECT_EQ(listed["pid"], 4243);
  EXPECT_GT(listed["seconds_left"], 363 * 86400);

  const Client client(dir_.c_str(), "a key");
  const Buffer buffer = client.AllocateRetained(kHost, "kv", contents.size());
  EXPECT_EQ(buffer.info().restored, 1);
  EXPECT_EQ(std::string(static_cast<char*>(buffer.data()), contents.size()), contents);
}

// Programs that were built against the release pass these sizes.
class ReleasedStructSizes : public HostTest {
 protected:
  template <typename Struct, typename Call>
  static void ExpectLeast(size_t size, Struct given, Call call) {
    given.struct_size = size;
    EXPECT_EQ(Said(call(&given)), "SYMM_OK");
    given.struct_size = size - 8;
    EXPECT_THAT(Said(call(&given)),
                IsError(SYMM_ERROR_INVALID_ARGUMENT, absl::StrCat("struct_size is ", size - 8)));
  }
};

TEST_F(ReleasedStructSizes, AreTheLeastThatIsAccepted) {
  const Group group = client_.Join(Options(1));
  const Buffer buffer = client_.Allocate(kHost, 4096);
  const Window window = group.Allocate(4096);
  const Stream stream(kHost);
  ExpectLeast(32, symm_client_options_t{.runtime_dir = daemon_.dir()}, [](auto* options) {
    symm_client_t* client = nullptr;
    const symm_result_t result = symm_client_connect(options, &client);
    return result == SYMM_OK ? symm_client_close(client) : result;
  });
  ExpectLeast(96, symm_group_info_t{},
              [&](auto* info) { return symm_group_get_info(group.get(), info); });
  ExpectLeast(40, symm_buffer_info_t{},
              [&](auto* info) { return symm_buffer_get_info(buffer.get(), info); });
  ExpectLeast(96, symm_window_info_t{},
              [&](auto* info) { return symm_window_get_info(window.get(), info); });

  // The struct has grown since: what lies past its released size is not read.
  auto* value = static_cast<float*>(buffer.data());
  *value = 3;
  ExpectLeast(24, symm_call_options_t{.scale = 2, .flags = ~uint64_t{0}}, [&](auto* options) {
    return symm_all_reduce(group.get(), value, value, 1, SYMM_FLOAT32, SYMM_SCALED_SUM, options,
                           stream.get());
  });
  group.Synchronize(stream.get());
  EXPECT_EQ(*value, 6);
}

}  // namespace
}  // namespace symm::test
