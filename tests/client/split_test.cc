#include <csignal>
#include <symm/group_flags.hpp>

#include "tests/client/fixture.h"
#include "tests/support/sums.h"

namespace symm::test {
namespace {

using ::testing::Each;

struct Choice {
  int color;
  int key = 0;
  SplitOptions options = {};
};

std::vector<PendingGroup> StartAll(const std::vector<Group>& groups,
                                   const std::vector<Choice>& choices) {
  std::vector<PendingGroup> pending;
  pending.reserve(choices.size());
  for (size_t rank = 0; rank < choices.size(); ++rank) {
    const Choice& choice = choices[rank];
    pending.push_back(groups[rank].StartSplit(choice.color, choice.key, choice.options));
  }
  return pending;
}

std::vector<Group> SplitAll(const std::vector<Group>& groups, const std::vector<Choice>& choices) {
  std::vector<Group> parts;
  for (PendingGroup& pending : StartAll(groups, choices)) parts.push_back(pending.Finish());
  return parts;
}

std::vector<std::string> SaidBy(std::vector<PendingGroup> pending) {
  std::vector<std::string> said;
  said.reserve(pending.size());
  for (PendingGroup& each : pending) said.push_back(Said([&] { each.Finish(); }));
  return said;
}

using Splits = DeviceTest;
SYMM_ON_BOTH_BACKENDS(Splits);

TEST_P(Splits, GroupByColorRankByKeyAndOutliveTheParent) {
  std::vector<Group> parent = JoinAll(client_, Options(6));
  std::vector<Group> parts =
      SplitAll(parent, {{7, 5}, {0, 1}, {7, -2}, {SYMM_NO_COLOR}, {0, 1}, {7, 5}});
  EXPECT_FALSE(parts[3]);
  parts.erase(parts.begin() + 3);
  parent.clear();
  std::vector<std::string> places;
  places.reserve(parts.size());
  for (const Group& part : parts) {
    places.push_back(absl::StrFormat("%s %d/%d", part.info().name, part.rank(), part.size()));
  }
  EXPECT_THAT(places, ::testing::ElementsAre("tp/1.7 1/3", "tp/1.0 0/2", "tp/1.7 0/3", "tp/1.0 1/2",
                                             "tp/1.7 2/3"));
  EXPECT_NO_THROW(CheckSum(parts, ShareAll(client_, parts, Summand::kBytes)));
}

TEST_P(Splits, MayOverlapAndShareABufferButNoPad) {
  const std::vector<Group> all = JoinAll(client_, Options(3));
  std::vector<Buffer> buffers;
  buffers.reserve(all.size());
  for (int rank = 0; rank < 3; ++rank)
    buffers.push_back(client_.Allocate(device(), Summand::kBytes));
  const std::vector<Window> in_all = ShareEach(all, buffers);
  const Stream stream(device());
  for (const int partner : {1, 2}) {
    std::vector<Choice> choices(3, {SYMM_NO_COLOR});
    choices[0] = choices[partner] = {0};
    const std::vector<Group> pair = SplitAll(all, choices);
    PendingWindow pending = pair[partner].StartRendezvous(buffers[partner]);
    const Window first = pair[0].Rendezvous(buffers[0]);
    const Window second = pending.Finish();
    EXPECT_EQ(first.data(), in_all[0].data());
    EXPECT_NO_THROW(CheckSum({{pair[0], first}, {pair[partner], second}}));
    EXPECT_NO_THROW(CheckSum(all, in_all));

    Upload(stream, reinterpret_cast<void*>(first.info().pads[1]), Bytes(9216, std::byte{1}));
    EXPECT_THAT(Download(stream, reinterpret_cast<void*>(in_all[0].info().pads[partner]), 9216),
                Each(std::byte{0}));
  }
}

using Splitting = HostTest;

TEST_F(Splitting, InheritsSettingsNestsAndKeepsNamesValid) {
  GroupOptions options = Options(2);
  options.name = std::string(255, 'n');
  options.flags = SYMM_GROUP_NO_MULTICAST;
  const std::vector<Group> parent = JoinAll(client_, options);
  parent[0].SetPadBytes(64);
  const Choice choice{0, 0, {SYMM_GROUP_DETERMINISTIC, 1}};
  const std::vector<Group> nested = SplitAll(SplitAll(parent, {choice, choice}), {{3}, {4}});
  const symm_group_info_t info = nested[0].info();
  EXPECT_EQ(info.name, std::string(251, 'n') + "/1.3");
  EXPECT_EQ(info.flags, uint32_t{SYMM_GROUP_NO_MULTICAST | SYMM_GROUP_DETERMINISTIC});
  EXPECT_EQ(info.max_blocks, 1U);
  EXPECT_EQ(info.pad_bytes, 64U);
}

TEST_F(Splitting, ReplacesTheInheritedFlagsThatItsOwnContradict) {
  GroupOptions options = Options(1);
  options.flags = SYMM_GROUP_HOLD_UNTIL_ABORT | SYMM_GROUP_UNORDERED_REPLAYS;
  const Group parent = client_.Join(options);
  const Group child =
      parent.Split(0, 0, {SYMM_GROUP_CONTINUE_ON_FAILURE | SYMM_GROUP_ORDER_REPLAYS});
  EXPECT_EQ(child.info().flags, uint32_t{SYMM_GROUP_CONTINUE_ON_FAILURE});
  EXPECT_EQ(child.Split(0, 0, {SYMM_GROUP_HOLD_UNTIL_ABORT}).info().flags,
            uint32_t{SYMM_GROUP_HOLD_UNTIL_ABORT});
}

TEST_F(Splitting, RefusesBadArgumentsAndADisagreementWithoutLosingStep) {
  const std::vector<Group> parent = JoinAll(client_, Options(3));
  EXPECT_THAT(Said([&] { parent[0].Split(-2, 0); }),
              IsError(SYMM_ERROR_INVALID_ARGUMENT, "color -2 is out of range"));
  EXPECT_THAT(Said([&] { parent[0].Split(0, 0, {.flags = 0x10000}); }),
              IsError(SYMM_ERROR_INVALID_ARGUMENT, "flags 0x10000"));
  const auto disagree = IsError(SYMM_ERROR_MISMATCH, "SYMM_GROUP_DETERMINISTIC");
  EXPECT_THAT(SaidBy(StartAll(parent, {{0, 0, {SYMM_GROUP_DETERMINISTIC}}, {0}, {1}})),
              ::testing::ElementsAre(disagree, disagree, "SYMM_OK"));
  EXPECT_THAT(SaidBy(StartAll(parent, {{0}, {0}, {0}})), Each("SYMM_OK"));
}

TEST_F(Splitting, NamesALateRankToAllAndToItself) {
  const std::vector<Group> parent = JoinAll(client_, Options(3));
  parent[0].SetTimeout(std::chrono::milliseconds(100));
  const auto late = IsError(SYMM_ERROR_TIMEOUT, "2 did not ask to split within 100 ms");
  EXPECT_THAT(SaidBy(StartAll(parent, {{0}, {SYMM_NO_COLOR}})), Each(late));
  EXPECT_THAT(Said([&] { parent[2].Split(0, 0); }), late);
}

TEST_F(Splitting, NamesARankThatDiesOrLeaves) {
  Environment environment = daemon_.environment();
  environment.insert({{"RANK", "2"}, {"WORLD_SIZE", "3"}, {"SYMM_GROUP", "tp"}});
  const Child victim({Program("member_program"), "-1", "join", "hold"}, environment);
  PendingGroup joining = client_.StartJoin(Options(3, 1));
  std::vector<Group> parent;
  parent.push_back(client_.Join(Options(3, 0)));
  parent.push_back(joining.Finish());
  std::vector<PendingGroup> pending = StartAll(parent, {{0}, {1}});
  victim.Signal(SIGKILL);
  EXPECT_THAT(SaidBy(std::move(pending)),
              Each(IsError(SYMM_ERROR_PEER_GONE, "split group \"tp\": rank 2 (pid")));

  parent.clear();
  parent = JoinAll(client_, Options(2));
  pending = StartAll(parent, {{0}});
  parent[1].Leave();
  EXPECT_THAT(SaidBy(std::move(pending)),
              Each(IsError(SYMM_ERROR_PEER_GONE, "has left the group")));
}

TEST_F(Splitting, JoiningNeedsTheSameFlagsOnEveryRankToo) {
  for (const GroupFlag& flag : kGroupFlags) {
    if (flag.agreed_as == nullptr) continue;
    GroupOptions flagged = Options(2, 1);
    flagged.flags = flag.bit;
    std::vector<PendingGroup> pending;
    pending.push_back(client_.StartJoin(flagged));
    pending.push_back(client_.StartJoin(Options(2)));
    EXPECT_THAT(SaidBy(std::move(pending)), Each(IsError(SYMM_ERROR_MISMATCH, flag.agreed_as)));
  }
}

}  // namespace
}  // namespace symm::test
