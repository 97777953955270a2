// Plays several clients against the core of one daemon.

#include "tests/fuzz/actions.h"

namespace symm::fuzz {

void FuzzCore(std::span<const uint8_t> bytes, Reach& reach) {
  const size_t descriptors = CountOpenDescriptors();
  {
    Input input(bytes);
    World world(input, reach, 1);
    while (!input.empty()) TakeAnyAction(world);
    Finish(world);
  }
  Require(CountOpenDescriptors() == descriptors, "no descriptor leaks");
}

}  // namespace symm::fuzz
