// What the machine's own GPUs say of themselves.

#include <nlohmann/json.hpp>

#include "tests/client/fixture.h"
#include "tests/support/sums.h"

namespace symm::test {
namespace {

class GpuNode : public ::testing::Test, protected WithDaemon {
 protected:
  void SetUp() override { SYMM_REQUIRE_GPU(); }
};

TEST_F(GpuNode, TheTopologyNamesGpusAsGroupsDo) {
  const Topology topology = Topology::Read();
  ASSERT_EQ(std::ssize(topology.gpus), symm_gpu_count());
  EXPECT_GE(topology.gpus[0].nvlinks, 0) << "NVML knows the GPU by that UUID";
  EXPECT_EQ(topology.links[0][0].peer_access, 1);
  const Group group = client_.Join({.name = "tp"});
  EXPECT_THAT(daemon_.Ctl({"groups", "--json"}).output, HasSubstr(topology.gpus[0].uuid));
  EXPECT_EQ(nlohmann::json::parse(daemon_.Ctl({"topology", "--json"}).output)["gpus"][0]["name"],
            topology.gpus[0].name);

  symm_link_info_t link{};
  link.struct_size = sizeof(link);
  EXPECT_THAT(Said(symm_link_get_info(0, symm_gpu_count(), &link)),
              IsError(SYMM_ERROR_INVALID_ARGUMENT, "out of range"));
}

TEST_F(GpuNode, ForcedFabricHandlesWorkOrSayWhatTheProbeSays) {
  const symm_result_t probed = symm_gpu_probe_fabric(0);
  const std::string missing = symm_last_error();
  EXPECT_EQ(client_.Allocate(0, 1).info().handle, SYMM_HANDLE_POSIX_FD);
  const Client forced(daemon_.dir(), nullptr, SYMM_CLIENT_FABRIC_HANDLES);
  const std::string said = Said([&] {
    const std::vector<Group> groups = JoinAll(forced, {.name = "tp", .size = 2});
    CheckSum(groups, ShareAll(forced, groups, Summand::kBytes));
  });
  if (probed == SYMM_OK) {
    EXPECT_EQ(said, "SYMM_OK");
  } else {
    EXPECT_THAT(probed, ::testing::AnyOf(SYMM_ERROR_PERMISSION, SYMM_ERROR_UNSUPPORTED)) << missing;
    EXPECT_THAT(said, IsError(probed, missing));
  }
}

}  // namespace
}  // namespace symm::test
