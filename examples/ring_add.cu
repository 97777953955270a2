// The kernel of docs/tutorial.md: each rank sends a vector to the next one, and adds the vector
// that it gets to its own.
//
//   symmctl run -n 3 -- ring_add

#include "rank.cuh"

namespace {

namespace sd = symm::device;

constexpr size_t kCount = 1000;

struct RingAdd {
  sd::Window window;
  float* own;

  SYMM_DEVICE void operator()(unsigned /*block*/) const {
    auto* received = static_cast<float*>(window.data);
    auto* arrived = static_cast<uint64_t*>(window.pad);
    const int next = (sd::Rank(window) + 1) % sd::Size(window);
    const int previous = (sd::Rank(window) + sd::Size(window) - 1) % sd::Size(window);

    sd::PutWithSignal(sd::Block(), window, received, own, kCount, arrived, 1, sd::SignalOp::kSet,
                      next);
    if (!sd::WaitUntil(sd::Block(), window.group, arrived, sd::Comparison::kEqual, 1, previous)) {
      return;  // The group has failed.
    }
    for (size_t i = sd::Block::index(); i < kCount; i += sd::Block::count()) own[i] += received[i];
  }
};

int Run(const example::Rank& self) {
  const symm::Window window = self.group.Allocate(kCount * sizeof(float));
  const symm::Buffer buffer = self.client.Allocate(self.device, kCount * sizeof(float));
  auto* own = static_cast<float*>(buffer.data());
  self.Fill(own, kCount, [&](size_t i) { return i + self.rank; });

  self.Launch(/*blocks=*/1, RingAdd{symm::DeviceHandle(window), own});

  const int previous = (self.rank + self.size - 1) % self.size;
  return self.Check(own, kCount, [&](size_t i) { return (i + self.rank) + (i + previous); });
}

}  // namespace

int main() { return example::Main(Run); }
