// One kernel reads the previous rank's input window and writes, doubled, to the next rank's output
// window. The distance to a peer differs between windows, so each goes through its own table.
//
//   symmctl run -n 3 -- two_windows

#include "rank.cuh"

namespace {

using symm::device::Block;

constexpr int kBlocks = 4;
constexpr size_t kCount = 100'000;

struct PassOn {
  symm::device::Window input;
  symm::device::Window output;

  SYMM_DEVICE void operator()(unsigned block) const {
    const int rank = symm::device::Rank(input);
    const int size = symm::device::Size(input);
    const float* from =
        symm::device::Peer(input, static_cast<float*>(input.data), (rank + size - 1) % size);
    float* to = symm::device::Peer(output, static_cast<float*>(output.data), (rank + 1) % size);
    for (size_t i = block * Block::count() + Block::index(); i < kCount;
         i += kBlocks * Block::count()) {
      to[i] = 2 * from[i];
    }
  }
};

int Run(const example::Rank& self) {
  const symm::Window input = self.group.Allocate(kCount * sizeof(float), "input");
  const symm::Window output = self.group.Allocate(kCount * sizeof(float), "output");
  self.Fill(static_cast<float*>(input.data()), kCount, [&](size_t i) { return i + self.rank; });

  self.group.Barrier(self.stream.get());  // Every input is ready.
  self.Launch(kBlocks, PassOn{symm::DeviceHandle(input), symm::DeviceHandle(output)});
  self.group.Barrier(self.stream.get());  // Every output is.
  const int origin = (self.rank + 2 * self.size - 2) % self.size;
  return self.Check(static_cast<float*>(output.data()), kCount,
                    [&](size_t i) { return 2 * (i + origin); });
}

}  // namespace

int main() { return example::Main(Run); }
