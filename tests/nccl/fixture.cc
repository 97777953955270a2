#include "tests/nccl/fixture.h"

#include <arpa/inet.h>

namespace symm::test {
namespace {

class Node {
 public:
  bool Claim(bool real) {
    if (simulated_.has_value() || daemon_.has_value()) return real == daemon_.has_value();
    for (const auto& [name, value] :
         real ? daemon_.emplace().environment() : simulated_.emplace().environment()) {
      setenv(name.c_str(), value.c_str(), 1);
    }
    return true;
  }

  SimulatedNode* simulated() { return simulated_.has_value() ? &*simulated_ : nullptr; }

  // Made before the first connection, so it goes after the library's own handler at exit.
  static Node& Get() {
    static Node node;
    return node;
  }

 private:
  std::optional<SimulatedNode> simulated_;
  std::optional<Daemon> daemon_;
};

}  // namespace

::testing::AssertionResult Gave(ncclResult_t result, ncclResult_t expected,
                                const std::string& text) {
  const std::string said = ncclGetLastError(nullptr);
  if (result == expected && said.find(text) != std::string::npos)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "it gave " << result << ", and said: " << said;
}

ncclUniqueId NewId() {
  ncclUniqueId id{};
  Check(ncclGetUniqueId(&id));
  return id;
}

ncclResult_t StateOf(ncclComm_t comm) {
  ncclResult_t state = ncclInternalError;
  Check(ncclCommGetAsyncError(comm, &state));
  return state;
}

ncclResult_t OutcomeOf(ncclComm_t comm) {
  Eventually([&] { return StateOf(comm) != ncclInProgress; });
  return StateOf(comm);
}

ncclResult_t FailureOf(ncclComm_t comm) {
  Eventually([&] { return OutcomeOf(comm) != ncclSuccess; });
  return StateOf(comm);
}

ncclResult_t InGroup(const std::function<void()>& calls) {
  Check(ncclGroupStart());
  calls();
  return ncclGroupEnd();
}

ReservedPort::ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t length = sizeof(address);
  const int on = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  EXPECT_EQ(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &length);
  number_ = ntohs(address.sin_port);
}

Driven::Driven(ncclComm_t adopted, int index) : comm(adopted), rank(index) {
  Check(ncclCommCuDevice(comm, &device));
  SetDevice(device);
  input = reinterpret_cast<float*>(NewMemory(2 * kCount * sizeof(float)));
  output = input + kCount;
  stream = NewStream();
  Write(input, Floats(kCount, static_cast<float>(rank + 1)), stream);
  Write(output, Floats(kCount), stream);
}

Floats Driven::Output(size_t count) const {
  SetDevice(device);
  return Read<float>(output, count, stream);
}

void Nccl::SetUp() {
  unsetenv("SYMM_TIMEOUT");  // libnccl has defaults of its own.
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  if (!Node::Get().Claim(GetParam())) GTEST_SKIP() << "this process has the other driver";
  if (const auto driver = CudaDriver::Load(); !driver.ok() && GetParam()) {
    ASSERT_EQ(std::getenv("SYMM_TEST_REQUIRE_GPU"), nullptr) << driver.status();
    GTEST_SKIP() << driver.status().message();
  }
  SetDevice(0);
}

void Nccl::TearDown() {
  for (ncclComm_t comm : kept_) ncclCommAbort(comm);
}

std::vector<Driven> Nccl::Start(int size, bool share) {
  std::vector<ncclComm_t> comms(size);
  const std::vector<int> first(size, 0);
  Check(ncclCommInitAll(comms.data(), size, share || GetParam() ? first.data() : nullptr));
  std::vector<Driven> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) ranks.emplace_back(*Kept() = comms[rank], rank);
  SetDevice(0);
  return ranks;
}

SimulatedNode& Nccl::Simulated() { return *Node::Get().simulated(); }

Outcome Nccl::Ctl(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), Program("symmctl"));
  return RunToEnd(std::move(arguments));
}

INSTANTIATE_TEST_SUITE_P(On, Nccl, ::testing::Bool(),
                         [](const auto& p) { return std::string(p.param ? "Gpu" : "Simulated"); });

}  // namespace symm::test
