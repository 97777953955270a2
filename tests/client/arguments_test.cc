// Bad input: each is refused by name, with the valid range, and changes nothing.

#include "tests/client/fixture.h"

namespace symm::test {
namespace {

using Arguments = HostTest;

TEST_F(Arguments, OfJoin) {
  const GroupOptions good = Options(1);
  symm_group_t* group = nullptr;
  const auto join = [&](const std::function<void(symm_group_options_t&)>& change) {
    symm_group_options_t options = good.ToC();
    change(options);
    return Said(symm_group_join(client_.get(), &options, &group));
  };
  const std::string long_name(256, 'x');
  EXPECT_THAT(join([](auto& o) { o.size = 0; }), Refused("size 0 is out of range: use 1 to 72"));
  EXPECT_THAT(join([](auto& o) { o.size = 73; }), Refused("size 73 is out of range: use 1 to 72"));
  EXPECT_THAT(join([](auto& o) { o.rank = -1; }), Refused("rank -1 is out of range"));
  EXPECT_THAT(join([](auto& o) { o.rank = o.size = 4; }), Refused("a group of 4 has ranks 0 to 3"));
  EXPECT_THAT(join([](auto& o) { o.name = nullptr; }), Refused("group name is NULL"));
  EXPECT_THAT(join([](auto& o) { o.name = ""; }), Refused("1 to 255 printable ASCII"));
  EXPECT_THAT(join([&](auto& o) { o.name = long_name.c_str(); }), Refused("1 to 255"));
  EXPECT_THAT(join([](auto& o) { o.name = "a\x1b[2J\n"; }), Refused(R"("a\x1b[2J\x0a")"));
  EXPECT_THAT(join([](auto& o) { o.device = -2; }), Refused("device -2 is out of range"));
  EXPECT_THAT(join([](auto& o) { o.flags = 0x10002; }),
              Refused("0x10002 are not known: the valid bits are 0x"));
  EXPECT_THAT(join([](auto& o) { o.flags = SYMM_GROUP_TRAP_ON_FAILURE; }), Refused("is for GPUs"));
  EXPECT_THAT(join([](auto& o) { o.timeout_ms = ~0ULL; }), Refused("use 1 to 31536000000"));
  EXPECT_THAT(join([](auto& o) { o.reserved = 1; }), Refused("must be 0"));
  EXPECT_THAT(join([](auto& o) { o.struct_size = 0; }), Refused("struct_size is 0"));
  EXPECT_THAT(Said(symm_group_join(client_.get(), nullptr, &group)), Refused("options is NULL"));
  const symm_group_options_t options = good.ToC();
  EXPECT_THAT(Said(symm_group_join(client_.get(), &options, nullptr)), Refused("result is NULL"));
  EXPECT_THAT(Said(symm_group_join(nullptr, &options, &group)), Refused("client is NULL"));
  EXPECT_THAT(join([](auto& o) { o.device = 999; }),
              symm_gpu_count() > 0 ? Refused("device 999 is out of range: use 0 to")
                                   : IsError(SYMM_ERROR_UNAVAILABLE, ""));

  EXPECT_EQ(group, nullptr);
  EXPECT_EQ(client_.Join(good).info().generation, 1U);
}

TEST_F(Arguments, FromTheEnvironment) {
  setenv("SYMM_TIMEOUT", "soon", 1);
  EXPECT_THAT(Said([&] { client_.Join(Options(1)); }),
              Refused("SYMM_TIMEOUT \"soon\" is not valid"));
  setenv("SYMM_TIMEOUT", "50 ms", 1);
  EXPECT_THAT(Said([&] { client_.Join(Options(2)); }), IsError(SYMM_ERROR_TIMEOUT, "within 50 ms"));
  setenv("SYMM_TIMEOUT", "30s", 1);
  EXPECT_THAT(Said([&] { const Client bad(daemon_.dir(), "secret\n"); }),
              ::testing::AllOf(Refused("job key"), Not(HasSubstr("secret"))));
  EXPECT_THAT(Said([&] { const Client bad(""); }), Refused("runtime directory is empty"));
}

TEST_F(Arguments, OptionsFromALaterReleaseWorkUnlessTheySetANewField) {
  struct {
    symm_client_options_t known;
    uint64_t later;
  } options{{sizeof(options), daemon_.dir(), nullptr, 0, 0}, 0};
  symm_client_t* client = nullptr;
  EXPECT_EQ(Said(symm_client_connect(&options.known, &client)), "SYMM_OK");
  EXPECT_EQ(Said(symm_client_close(client)), "SYMM_OK");
  options.later = 1;
  EXPECT_THAT(Said(symm_client_connect(&options.known, &client)),
              IsError(SYMM_ERROR_UNSUPPORTED, "does not have"));
}

TEST_F(Arguments, OfMemory) {
  const Group group = client_.Join(Options(1));
  EXPECT_THAT(Said([&] { client_.Allocate(kHost, ~0ULL); }), Refused("use 0 to 17592186044415"));
  EXPECT_THAT(Said([&] { group.Allocate(~0ULL); }), Refused("use 0 to 17592186044415"));
  EXPECT_THAT(Said([&] { client_.Allocate(kHost, 1, 8); }), Refused("valid bits are 0x7"));
  EXPECT_THAT(Said([&] { group.SetTrapOnFailure(true); }), Refused("is for GPUs"));
  EXPECT_THAT(Said([&] { group.Allocate(1, "kv", 4); }), Refused("valid bits are 0x3"));
  EXPECT_THAT(Said([&] { Client(daemon_.dir(), nullptr, 2).get(); }),
              Refused("valid bits are 0x1"));
  EXPECT_THAT(Said([&] { group.Allocate(1, "\t"); }), Refused("window name"));
  const Client other(daemon_.dir());
  EXPECT_THAT(Said([&] { group.Rendezvous(other.Allocate(kHost, 1)); }), Refused("another client"));
  EXPECT_THAT(Said(symm_group_get_info(group.get(), nullptr)), Refused("info is NULL"));
  EXPECT_THAT(Said(symm_group_set_timeout(group.get(), 0)), Refused("timeout 0 ms"));

  Window window = group.Allocate(0);
  EXPECT_EQ(window.info().number, 1U) << "no refused call took a number";
  EXPECT_THAT(Said([&] { window.Release(&window); }), Refused("not a live host stream"));
  EXPECT_EQ(Said([&] { window.Release(nullptr); }), "SYMM_OK");
}

TEST_F(Arguments, StaleAndForeignHandles) {
  Group group = client_.Join(Options(1));
  const Window window = group.Allocate(64);
  symm_group_t* stale = group.get();
  EXPECT_THAT(Said(symm_barrier(reinterpret_cast<symm_group_t*>(window.get()), nullptr)),
              Refused("is not a live group"));
  group.Leave();
  EXPECT_THAT(Said(symm_barrier(stale, nullptr)), Refused("is not a live group"));
  EXPECT_THAT(Said(symm_group_leave(stale)), Refused("is not a live group"));
  EXPECT_THAT(
      Said([&] { AllReduce(window, window, 1, DataType::kFloat32, Reduction::kSum, nullptr); }),
      Refused("has left the group"));
  EXPECT_STREQ(symm_result_name(-5), "unknown result");
}

}  // namespace
}  // namespace symm::test
