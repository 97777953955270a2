// Each block copies its part of a tensor to rank ^ 1. Both tensors are on one heap, so one table
// serves them.
//
//   symmctl run -n 4 -- heap_copy

#include "rank.cuh"

namespace {

constexpr int kBlocks = 8;
constexpr size_t kPart = 10'000;
constexpr size_t kCount = kBlocks * kPart;

struct CopyToPartner {
  symm::device::Window heap;
  const float* from;
  float* to;

  SYMM_DEVICE void operator()(unsigned block) const {
    const int partner = symm::device::Rank(heap) ^ 1;
    symm::device::Put(symm::device::Block(), heap, to + block * kPart, from + block * kPart, kPart,
                      partner);
  }
};

int Run(const example::Rank& self) {
  if (self.size % 2 != 0) throw std::runtime_error("this needs an even number of ranks");
  const symm::Heap heap = self.group.AllocateHeap(1 << 20);
  auto* from = static_cast<float*>(heap.At(heap.Allocate(kCount * sizeof(float))));
  auto* to = static_cast<float*>(heap.At(heap.Allocate(kCount * sizeof(float))));
  self.Fill(from, kCount, [&](size_t i) { return i + self.rank * kCount; });

  self.Launch(kBlocks, CopyToPartner{symm::DeviceHandle(heap.window()), from, to});
  self.group.Barrier(self.stream.get());  // After this, the partner's kernel has ended too.
  return self.Check(to, kCount, [&](size_t i) { return i + (self.rank ^ 1) * kCount; });
}

}  // namespace

int main() { return example::Main(Run); }
