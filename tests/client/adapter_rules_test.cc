// The rules that the adapters share: <symm/elements.hpp> and <symm/exit.hpp>.

#include <symm/elements.hpp>
#include <symm/exit.hpp>

#include "proto/abi/fingerprint.h"
#include "tests/client/fixture.h"

namespace symm::test {
namespace {

class AdapterRules : public HostTest {
 protected:
  // One rank of a pair is here, and in a barrier that the other never comes to.
  struct Stuck {
    Stuck(const Client& client, const char* name, std::chrono::milliseconds timeout)
        : groups(JoinAll(client, {.name = name, .size = 2, .device = kHost})) {
      // Held back, so that a failure cannot come in time for the launch itself to report it.
      ThrowIfFailed(
          symm_host_launch([](void* future) { static_cast<std::future<void>*>(future)->wait(); },
                           &opened, stream.get()));
      groups[0].SetTimeout(timeout);
      groups[0].Barrier(stream.get());
      gate.set_value();
    }

    std::promise<void> gate;
    std::future<void> opened = gate.get_future();
    Stream stream{kHost};
    std::vector<Group> groups;
  };

  static const ElementType& Named(std::string_view name) {
    return *std::ranges::find(kElementTypes, name, &ElementType::name);
  }
};

TEST_F(AdapterRules, AnElementHasTheBytesOfItsCarriers) {
  for (const ElementType& type : kElementTypes) {
    EXPECT_EQ(type.bytes,
              type.carriers * abi::ElementBytes(static_cast<abi::DataType>(type.carrier)))
        << type.name;
  }
  for (symm_dtype_t dtype = SYMM_FLOAT32; dtype <= SYMM_UINT64; ++dtype) {
    EXPECT_EQ(ElementTypeOf(DataType{dtype}).carrier, DataType{dtype});
    EXPECT_EQ(ElementTypeOf(DataType{dtype}).carriers, 1);
  }
}

TEST_F(AdapterRules, ATypeTakesTheReductionsThatItsCarriersGetRight) {
  using enum Reduction;
  const auto taken = [](std::string_view name) {
    std::vector<Reduction> reductions;
    for (symm_reduction_t each = SYMM_SUM; each <= SYMM_WRAPPING_AVERAGE; ++each) {
      if (WantedInstead(Named(name), Reduction{each}) == nullptr)
        reductions.push_back(Reduction{each});
    }
    return reductions;
  };
  using ::testing::ElementsAre;
  EXPECT_EQ(taken("uint32").size(), SYMM_WRAPPING_AVERAGE);
  EXPECT_THAT(taken("float16"),
              ElementsAre(kSum, kAverage, kScaledSum, kProduct, kMin, kMax, kWeightedSum));
  EXPECT_THAT(taken("complex64"), ElementsAre(kSum, kAverage, kScaledSum, kWeightedSum));
  EXPECT_THAT(taken("bool"), ElementsAre(kSum, kProduct, kMin, kMax, kAnd, kOr, kXor));
  EXPECT_THAT(taken("uint16"),
              ElementsAre(kSum, kScaledSum, kProduct, kAnd, kOr, kXor, kWeightedSum));
  EXPECT_EQ(ReductionOfCarriers(Named("bool"), kSum), kOr);
  EXPECT_EQ(ReductionOfCarriers(Named("uint8"), kSum), kSum);
  EXPECT_THAT(Said([] { ReductionOfCarriers(Named("uint16"), kMax); }), Refused("not uint16"));
}

TEST_F(AdapterRules, AnExitGivesTheFailuresThatNobodyHasHeardOf) {
  const Stuck unheard(client_, "unheard", std::chrono::milliseconds(1));
  ASSERT_TRUE(Eventually([&] { return unheard.groups[0].HasFailed(); }));
  const std::vector<symm_group_t*> groups = {nullptr, unheard.groups[0].get()};
  EXPECT_THAT(LeaveAtExit(groups, std::chrono::hours(1)), HasSubstr("rank 1 is late"));
  EXPECT_EQ(LeaveAtExit(groups), "") << "it has left them";
  symm_group_check(unheard.groups[1].get(), nullptr);
}

TEST_F(AdapterRules, AnExitAbortsOnlyTheGroupsWhoseCallsOutlastTheGrace) {
  const Stuck stuck(client_, "stuck", std::chrono::hours(1));
  const std::vector<Group> idle = JoinAll(client_, Options(2));
  const std::vector<symm_group_t*> groups = {stuck.groups[0].get(), idle[0].get()};
  LeaveAtExit(groups, std::chrono::milliseconds(0));
  EXPECT_THAT(Said([&] { stuck.groups[1].Check(); }), IsError(SYMM_ERROR_ABORTED, "rank 0"));
  EXPECT_THAT(Said([&] { idle[1].Barrier(nullptr); }),
              IsError(SYMM_ERROR_PEER_GONE, "rank 0 left"));
}

}  // namespace
}  // namespace symm::test
