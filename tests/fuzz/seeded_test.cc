// The fuzz targets on random inputs, the same on every run.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "tests/fuzz/targets.h"

namespace symm::fuzz {
namespace {

Reach Try(void (*target)(std::span<const uint8_t>, Reach&), int inputs, size_t length) {
  Reach reach;
  std::vector<uint8_t> bytes(length);
  for (int seed = 0; seed < inputs; ++seed) {
    std::mt19937 random(seed);
    std::ranges::generate(bytes, [&] { return static_cast<uint8_t>(random()); });
    target(bytes, reach);
  }
  return reach;
}

TEST(Fuzz, TheCoreKeepsItsInvariants) {
  const Reach reach = Try(FuzzCore, 300, 1500);
  EXPECT_GT(reach.groups, 0);
  EXPECT_GT(reach.regroupings, 0);
  EXPECT_GT(reach.windows, 0);
  EXPECT_GT(reach.fetches, 0);
  EXPECT_GT(reach.retained, 0);
  EXPECT_GT(reach.announcements, 0);
}

TEST(Fuzz, SeveralNodesKeepTheirInvariants) {
  const Reach reach = Try(FuzzCluster, 150, 2000);
  EXPECT_GT(reach.groups_across_nodes, 0);
  EXPECT_GT(reach.windows_across_nodes, 0);
  EXPECT_GT(reach.regroupings, 0);
  EXPECT_GT(reach.announcements, 0);
  EXPECT_GT(reach.unreadable_keys, 0);
}

TEST(Fuzz, TheChannelKeepsItsInvariants) {
  const Reach reach = Try(FuzzChannel, 200, 1000);
  EXPECT_GT(reach.greetings, 0);
  EXPECT_GT(reach.deposits, 0);
  EXPECT_GT(reach.fetches, 0);
}

}  // namespace
}  // namespace symm::fuzz
