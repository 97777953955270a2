#include "daemon/core/inspect/traffic.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace symm::test {
namespace {

TEST(TrafficTotals, NeverFallWhileTheNameHasAGroup) {
  daemon::TrafficTotals totals(64, 32);
  // The calls and the seconds of a lone group, as its series then show them.
  const auto update = [&](uint64_t id, uint64_t calls, double seconds) {
    v1::HistoryReply reply;
    v1::GroupHistory& group = *reply.add_groups();
    group.mutable_group()->set_id(id);
    group.set_calls(calls);
    v1::RankHistory& rank = *group.add_ranks();
    rank.set_recorded(true);
    rank.set_awaited_seconds(seconds);
    std::vector<double> shown;
    for (const daemon::Traffic& each : totals.Update(reply))
      shown.insert(shown.end(), {each.calls, each.awaited_seconds.at(0)});
    return shown;
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(update(1, 0, 0), ElementsAre());
  EXPECT_THAT(update(1, 5, 2), ElementsAre(5, 2));
  EXPECT_THAT(update(1, 6, 1), ElementsAre(6, 2));
  EXPECT_THAT(update(2, 0, 0), ElementsAre(6, 2));
  EXPECT_THAT(update(2, 1, 1), ElementsAre(7, 3));
  EXPECT_TRUE(totals.Update({}).empty());
  EXPECT_THAT(update(3, 1, 1), ElementsAre(1, 1));
}

}  // namespace
}  // namespace symm::test
