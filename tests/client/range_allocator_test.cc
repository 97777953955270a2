#include "client/src/session/memory/range_allocator.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

namespace symm::client {
namespace {

TEST(RangeAllocator, AgreesWithAMapOfBytes) {
  constexpr uint64_t kSize = 300;
  std::mt19937 random(1);
  RangeAllocator allocator;
  allocator.Give(0, kSize);
  std::string model(kSize, '.');
  std::vector<std::pair<uint64_t, uint64_t>> taken;
  for (int step = 0; step < 20'000; ++step) {
    if (!taken.empty() && random() % 2 == 0) {
      std::swap(taken[random() % taken.size()], taken.back());
      const auto [start, length] = taken.back();
      taken.pop_back();
      model.replace(start, length, length, '.');
      const size_t run_end = std::min(model.find('x', start), model.size());
      ASSERT_EQ(allocator.Give(start, length), run_end - (model.rfind('x', start) + 1));
      continue;
    }
    const uint64_t length = 1 + (random() % 40);
    const std::optional<uint64_t> start = allocator.Take(length);
    ASSERT_EQ(start.has_value(), model.find(std::string(length, '.')) != std::string::npos);
    if (!start.has_value()) continue;
    ASSERT_EQ(model.substr(*start, length), std::string(length, '.'));
    model.replace(*start, length, length, 'x');
    taken.emplace_back(*start, length);
  }
}

}  // namespace
}  // namespace symm::client
