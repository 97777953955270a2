#include <map>
#include <random>

#include "tests/client/fixture.h"
#include "tests/support/sums.h"

namespace symm::test {
namespace {

using ::testing::Each;

class Heaps : public DeviceTest {
 protected:
  std::vector<Heap> MakeHeaps(const std::vector<Group>& groups, uint64_t bytes) const {
    std::vector<Heap> heaps;
    for (Window& window : ShareAll(client_, groups, bytes)) heaps.emplace_back(std::move(window));
    return heaps;
  }
};
SYMM_ON_BOTH_BACKENDS(Heaps);

TEST_P(Heaps, OneTableServesEveryTensor) {
  const std::vector<Group> groups = JoinAll(client_, Options(2));
  const std::vector<Heap> heaps = MakeHeaps(groups, 4 << 20);
  const Stream stream(device());
  std::vector<uint64_t> offsets;
  for (const uint64_t bytes : {1024, 70'001, 2 << 20}) {
    offsets.push_back(heaps[0].Allocate(bytes));
    ASSERT_EQ(heaps[1].Allocate(bytes), offsets.back());
    const uint64_t remote = heaps[0].window().info().peers[1] + offsets.back();
    Upload(stream, reinterpret_cast<void*>(remote),
           Bytes(bytes, static_cast<std::byte>(offsets.size())));
  }
  EXPECT_NO_THROW(CheckSum(
      {{groups[0], heaps[0].window(), offsets[1]}, {groups[1], heaps[1].window(), offsets[1]}}));
  EXPECT_THAT(Download(stream, heaps[1].At(offsets[0]), 1024), Each(std::byte{1}));
  EXPECT_THAT(Download(stream, heaps[1].At(offsets[2]), 1024), Each(std::byte{3}));
}

TEST_P(Heaps, AWindowHasOneAtATime) {
  const Group group = client_.Join(Options(1));
  const Window window = group.Allocate(4096);
  symm_heap_t* first = nullptr;
  symm_heap_t* second = nullptr;
  ThrowIfFailed(symm_heap_create(window.get(), &first));
  EXPECT_THAT(Said(symm_heap_create(window.get(), &second)), Refused("has a heap already"));
  ThrowIfFailed(symm_heap_destroy(first));
  EXPECT_EQ(Said(symm_heap_create(window.get(), &second)), "SYMM_OK");
  ThrowIfFailed(symm_heap_destroy(second));
}

TEST_P(Heaps, TheSameCallsGiveTheSameDisjointOffsets) {
  constexpr uint64_t kBytes = 1 << 20;
  const std::vector<Group> groups = JoinAll(client_, Options(2));
  const std::vector<Heap> heaps = MakeHeaps(groups, kBytes);
  std::mt19937 random(1);
  std::map<uint64_t, uint64_t> ends;  // By offset.
  for (int step = 0; step < 3000; ++step) {
    const uint64_t bytes = random() % (1U << (random() % 17));
    if (!ends.empty() && (random() % 5 < 2 || bytes >= heaps[0].info().largest_free)) {
      const auto victim = std::next(ends.begin(), static_cast<int>(random() % ends.size()));
      for (const Heap& heap : heaps) heap.Free(victim->first);
      ends.erase(victim);
      continue;
    }
    const uint64_t offset = heaps[0].Allocate(bytes);
    ASSERT_EQ(heaps[1].Allocate(bytes), offset);
    ASSERT_EQ(offset % SYMM_HEAP_ALIGNMENT, 0U);
    const auto [entry, is_new] = ends.emplace(offset, offset + bytes);
    ASSERT_TRUE(is_new && (entry == ends.begin() || std::prev(entry)->second <= offset));
    ASSERT_LE(entry->second, std::next(entry) == ends.end() ? kBytes : std::next(entry)->first);
  }
  EXPECT_EQ(heaps[0].info().allocations, ends.size());
  for (const auto& [offset, end] : ends) heaps[0].Free(offset);
  EXPECT_EQ(heaps[0].info().used, 0U);
  EXPECT_EQ(heaps[0].Allocate(kBytes), 0U);
}

TEST_P(Heaps, ARefusalChangesNothing) {
  const Group group = client_.Join(Options(1));
  const Heap heap = group.AllocateHeap(1100);
  const uint64_t offset = heap.Allocate(300);
  EXPECT_THAT(Said([&] { heap.Allocate(513); }),
              IsError(SYMM_ERROR_OUT_OF_MEMORY, "512 of its 1024 are free"));
  EXPECT_THAT(Said([&] { heap.Allocate(~0ULL); }), Refused("out of range"));
  EXPECT_THAT(Said([&] { heap.Free(offset + 256); }), Refused("starts at offset 256"));
  EXPECT_THAT(Said(symm_heap_allocate(heap.get(), 1, nullptr)), Refused("is NULL"));
  EXPECT_EQ(heap.info().used, 512U);
  heap.Free(offset);
  EXPECT_THAT(Said([&] { heap.Free(offset); }), Refused("no live allocation"));
  EXPECT_THAT(Said([&] { group.AllocateHeap(0).Allocate(0); }),
              IsError(SYMM_ERROR_OUT_OF_MEMORY, "no room"));

  ThrowIfFailed(symm_window_release(heap.info().window, nullptr));
  EXPECT_THAT(Said([&] { heap.Allocate(1); }), Refused("window has been released"));
}

}  // namespace
}  // namespace symm::test
