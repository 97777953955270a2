// What every kernel that uses a multicast address shares: the switch's sums, and two rules.
//
// Fences. A multicast address and a rank's own address of the same memory are aliases. PTX orders
// two accesses through aliases if one precedes the other in base causality order, and there is an
// alias fence anywhere on the path between them. The end of a kernel counts as such a fence. So:
//
//   between kernels   need none. The path from an earlier kernel's write to our multimem load
//                     crosses the end of that kernel, which the peer awaited before it said that it
//                     was ready. The path from our multimem store to a later kernel's read is the
//                     arrival's release and acquire, and then the end of the peer's kernel.
//   within a kernel   every path from one view of the staging to the other crosses a barrier: from
//                     the block's threads, to a thread that sends an arrival, to the threads of the
//                     peer's block or of its own. That one thread's alias fence serves them all.
//
// An alias fence costs as much as a release, and an acquiring load is no fence. So a call that
// works directly on windows has one system fence, and a barrier between two views has two. Only the
// threads that send arrivals run them.
//
// Ranks that have gone. The driver unbinds a process's memory when it ends, and a multicast access
// then ends our context. So a block makes one only after MulticastGuard::Passes, and always arrives
// afterwards, which keeps the peers from finishing first.
#pragma once

#include "kernels/arithmetic/floats.h"
#include "kernels/block/cells.h"
#include "kernels/protocol/exchange.h"

namespace symm::kernels {

// A source: the sum over all ranks, or their average, of what lies at a multicast address. It reads
// whole vectors, even for a partial cell.
template <typename Block>
struct SummedInSwitch {
  static constexpr int kDepth = 8;
  using Loaded = Vector;
  const Arithmetic& how;
  const std::byte* multicast;

  template <typename Cell>
  SYMM_INLINE Vector Load(Cell cell) const {
    return Block::MultimemSum(how.type, multicast + cell.offset);
  }
  template <typename Cell>
  SYMM_INLINE Vector Get(Cell /*cell*/, const Vector& sum) const {
    if (how.reduction == abi::Reduction::kSum) return sum;
    return how.type == abi::DataType::kFloat32 ? Average<abi::DataType::kFloat32>(sum)
                                               : Average<abi::DataType::kBfloat16>(sum);
  }

 private:
  template <abi::DataType kType>
  SYMM_INLINE Vector Average(const Vector& sum) const {
    auto values = Floats<Block, kType>::Of(sum);
    values.ForEach([&](int i) { values.at[i] *= how.inverse; });
    return values.Rounded();
  }
};

// Writes a source's cells to every rank. A partial one becomes a whole vector.
template <typename Block, typename Source>
SYMM_INLINE void StoreOnEveryRank(const Block& block, uint32_t bytes, bool aligned,
                                  const Source& source, std::byte* multicast) {
  block.Together([&](uint32_t first, uint32_t stride) {
    ForEachVector<Block>(Cells{first, stride, bytes, aligned}, source,
                         [&](auto cell, const Vector& value) {
                           Block::MultimemStore(multicast + cell.offset, value);
                         });
  });
}

// Exchange::Staging, on every rank at once.
template <typename Block, typename Arguments>
SYMM_INLINE std::byte* MulticastStaging(const Exchange<Block>& exchange, const Arguments& args,
                                        uint32_t age) {
  return args.multicast_scratch +
         (exchange.Staging(args.rank, age) - exchange.ScratchOf(args.rank));
}

// Fails the group if the status page says that a rank has gone. True if none has.
template <typename Block>
SYMM_COLD bool NoRankHasGone(const CallArguments& args) {
  const Line lost = Block::LoadLine(reinterpret_cast<const Line*>(&args.status->lost));
  const Line left = Block::LoadLine(reinterpret_cast<const Line*>(&args.status->left));
  if ((lost.first | lost.second | left.first | left.second) == 0) return true;
  // A rank may have gone because of an earlier failure, which is then the one to tell.
  SYMM_NO_UNROLL
  for (int rank = 0; rank < args.size; ++rank) {
    const bool gone = IsIn<Block>(args.status->lost, rank) || IsIn<Block>(args.status->left, rank);
    if (gone && Block::LoadRelaxed(&args.control->board.failure) == 0) Halt<Block>(args, rank, 0);
  }
  return false;
}

// A greeting is not enough: its sender may have died since, while it waited for us or for a third
// rank. So the block also reads the status page. That crosses the bus, so one reading serves for a
// while, and the first is under way during the greetings.
template <typename Block>
class MulticastGuard {
 public:
  static constexpr uint64_t kTrustedNs = 100'000;

  // Every thread makes one. open() opens the exchange.
  template <typename Open>
  SYMM_INLINE MulticastGuard(Exchange<Block>& exchange, Open open) : exchange_(exchange) {
    Line lost{};
    Line left{};
    exchange.block().InFirstThread([&] {
      read_at_ = Block::Now();
      lost = Block::LoadLine(reinterpret_cast<const Line*>(&exchange.args().status->lost));
      left = Block::LoadLine(reinterpret_cast<const Line*>(&exchange.args().status->left));
    });
    open();
    if ((lost.first | lost.second | left.first | left.second) != 0) read_at_ -= kTrustedNs;
  }

  // Waits for the block's threads. True, for all of them, if every peer has greeted with the same
  // call, and the page has lately shown that all are still there.
  SYMM_INLINE bool Passes() {
    if (!exchange_.Sync()) return false;
    exchange_.block().InFirstThread([&] {
      const uint64_t now = Block::Now();
      if (now - read_at_ < kTrustedNs) return;
      read_at_ = now;
      exchange_.Expect(
          Block::template CallAside<NoRankHasGone<typename Block::Plain>>(exchange_.args()));
    });
    return exchange_.Sync();
  }

 private:
  Exchange<Block>& exchange_;
  uint64_t read_at_ = 0;
};

}  // namespace symm::kernels
