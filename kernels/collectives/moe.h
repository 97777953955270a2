// Sending tokens to their experts, and taking the weighted results back.
//
// Dispatch: each block counts its rank's choices of each expert into its own staging. After a
// barrier it reads every rank's counts, so all know where each expert's rows start, and all see an
// overflow before anything is written. A block then writes its tokens to the peers' windows: by
// expert, then by source, then in the order chosen, so the layout is the same in every run.
//
// Combine: a peer's header says that its window is ready, and a block sums its tokens' rows from
// there. In both, the closing barrier says that the peers are done with our window.
#pragma once

#include "kernels/collectives/copy.h"
#include "kernels/collectives/exchange.h"
#include "kernels/collectives/floats.h"

namespace symm::kernels {
namespace internal {

// An entry is one choice of one token. A block works on this many at once.
inline constexpr uint32_t kBatchEntries = RoutedArguments::kMaxChoices;
inline constexpr int64_t kNowhere = -1;

template <typename Block>
SYMM_INLINE uint32_t FirstToken(const Block& block, const RoutedArguments& args, uint32_t index) {
  return static_cast<uint32_t>(args.rows * index / block.count());
}

// f(first token, tokens) for each batch of the block's own, while it returns true.
template <typename Block, typename F>
SYMM_INLINE void InTokenBatches(const Block& block, const RoutedArguments& args, F f) {
  const uint32_t most = kBatchEntries / args.choices;
  const uint32_t end = FirstToken(block, args, block.index() + 1);
  SYMM_NO_UNROLL
  for (uint32_t token = FirstToken(block, args, block.index()); token < end; token += most) {
    if (!f(token, Min(most, end - token))) return;
  }
}

// Gives the row of each expert's rank at which this block's first entry for it goes.
template <typename Block, typename Exchange>
SYMM_INLINE bool PlaceExperts(const Block& block, Exchange& exchange, const RoutedArguments& args,
                              uint32_t* next) {
  SYMM_SHARED uint32_t totals[RoutedArguments::kMaxExperts];
  const auto table = [&](int rank, uint32_t age) {
    return reinterpret_cast<uint32_t*>(exchange.Staging(rank, 0, 0, age));
  };
  block.ForEach(args.experts, [&](uint32_t expert) { next[expert] = totals[expert] = 0; });
  if (!exchange.Sync()) return false;
  const uint32_t first = FirstToken(block, args, block.index()) * args.choices;
  block.ForEach(static_cast<uint32_t>(args.rows) * args.choices, [&](uint32_t entry) {
    const auto expert = Block::template Load<int64_t>(args.routing + entry);
    if (expert == kNowhere) return;
    if (expert < 0 || expert >= args.experts)
      return exchange.RejectEntry(entry, expert, args.experts - 1);
    Block::AddShared(totals + expert, 1);
    if (entry < first) Block::AddShared(next + expert, 1);
  });
  if (!exchange.Sync()) return false;
  block.ForEach(args.experts, [&](uint32_t expert) {
    Block::Store(table(args.rank, 0) + expert, totals[expert]);
  });
  exchange.CheckHeaders();
  if (!exchange.Barrier()) return false;

  block.ForEach(args.experts, [&](uint32_t expert) {
    uint32_t total = 0;
    uint32_t before = 0;
    for (int rank = 0; rank < args.size; ++rank) {
      const auto count = Block::template Load<uint32_t>(table(rank, 1) + expert);
      total += count;
      before += rank < args.rank ? count : 0;
    }
    totals[expert] = total;
    next[expert] += before;
  });
  exchange.Sync();
  const uint32_t each = args.experts / args.size;
  block.ForEach(args.experts, [&](uint32_t expert) {
    const auto rank = static_cast<int>(expert / each);
    uint32_t start = 0;
    for (uint32_t other = rank * each; other < expert; ++other) start += totals[other];
    next[expert] += start;
    if (rank == args.rank && block.index() == 0)
      Block::Store(args.counts + expert % each, int64_t{totals[expert]});
    if (const uint32_t end = start + totals[expert];
        expert % each == each - 1 && end > args.capacity)
      exchange.RejectOverflow(rank, end, args.capacity);
  });
  return exchange.Sync();
}

// Reads each token once.
template <typename Block>
SYMM_INLINE void SendTokens(const Block& block, const RoutedArguments& args, uint32_t token,
                            uint32_t tokens, std::byte* const* targets) {
  constexpr int kDepth = 4;
  block.ForEachRow(tokens, [&](int row, uint32_t first, uint32_t stride) {
    const std::byte* from = args.input + (token + row) * args.bytes;
    WithWidth(args.alignment, [&]<typename T>(T) {
      const uint32_t step = stride * sizeof(T);
      InBatches<kDepth>(
          first * sizeof(T), step, static_cast<uint32_t>(args.bytes), [&](uint32_t at, int count) {
            T loaded[kDepth] = {};
            Unrolled<kDepth>(
                count, [&](int d) { loaded[d] = Block::template Load<T>(from + (at + step * d)); });
            SYMM_NO_UNROLL
            for (uint32_t choice = 0; choice < args.choices; ++choice) {
              std::byte* to = targets[row * args.choices + choice];
              Unrolled<kDepth>(to != nullptr ? count : 0,
                               [&](int d) { Block::Store(to + (at + step * d), loaded[d]); });
            }
          });
    });
  });
}

// Sums one cell of a token's rows, in the order chosen, with kDepth loads in flight.
template <typename Op, int kDepth, typename At>
SYMM_INLINE Vector Mix(const At& cell, const std::byte* const* sources, const float* weights,
                       uint32_t choices) {
  using Values = Floats<Op>;
  Values sum{};
  InBatches<kDepth>(0, 1, choices, [&](uint32_t first, int count) {
    Vector loaded[kDepth] = {};
    Unrolled<kDepth>(count, [&](int d) {
      if (sources[first + d] != nullptr) loaded[d] = cell.ReadOnce(sources[first + d]);
    });
    Unrolled<kDepth>(count, [&](int d) {
      const Values values = Values::Of(loaded[d]);
      Values::ForEach([&](int i) { sum.at[i] += weights[first + d] * values.at[i]; });
    });
  });
  return sum.Rounded();
}

}  // namespace internal

template <typename Block>
SYMM_INLINE void MoeDispatch(const Block& block, const RoutedArguments& args) {
  using internal::kNowhere;
  SYMM_SHARED uint32_t next[RoutedArguments::kMaxExperts];
  SYMM_SHARED int32_t chosen[internal::kBatchEntries];
  SYMM_SHARED std::byte* targets[internal::kBatchEntries];
  Exchange<Block, 0, Header::kGivesSizes> exchange(block, args);
  exchange.SendHeaders();
  if (!internal::PlaceExperts(block, exchange, args, next)) return exchange.Finish();

  internal::InTokenBatches(block, args, [&](uint32_t token, uint32_t tokens) {
    const uint32_t first = token * args.choices;
    const uint32_t entries = tokens * args.choices;
    block.ForEach(entries, [&](uint32_t i) {
      chosen[i] = static_cast<int32_t>(Block::template Load<int64_t>(args.routing + first + i));
    });
    exchange.Sync();
    block.ForEach(entries, [&](uint32_t i) {
      targets[i] = nullptr;
      if (chosen[i] == kNowhere) return Block::Store(args.places + first + i, int64_t{kNowhere});
      uint64_t row = next[chosen[i]];
      for (uint32_t other = 0; other < i; ++other) row += chosen[other] == chosen[i] ? 1 : 0;
      const uint32_t rank = chosen[i] / (args.experts / args.size);
      targets[i] = args.windows.at[rank] + row * args.bytes;
      Block::Store(args.places + first + i, rank * args.capacity + row);
    });
    exchange.Sync();
    block.ForEach(entries, [&](uint32_t i) {
      if (chosen[i] != kNowhere) Block::AddShared(next + chosen[i], 1);
    });
    internal::SendTokens(block, args, token, tokens, targets);
    return true;
  });
  if (exchange.Barrier()) Block::AdmitSuccessor();
  exchange.Finish();
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void MoeCombine(const Block& block, const RoutedArguments& args) {
  using At = Cell<Block, typename Op::Unit>;
  SYMM_SHARED const std::byte* sources[internal::kBatchEntries];
  SYMM_SHARED float weights[internal::kBatchEntries];
  Exchange<Block, 0, Header::kVouchesForMemory> exchange(block, args);
  exchange.SendHeaders();
  exchange.CheckHeaders();

  internal::InTokenBatches(block, args, [&](uint32_t token, uint32_t tokens) {
    if (!exchange.Sync()) return false;
    block.ForEach(tokens * args.choices, [&](uint32_t i) {
      const uint32_t entry = token * args.choices + i;
      const auto place = Block::template Load<int64_t>(args.routing + entry);
      const uint64_t places = args.capacity * args.size;
      sources[i] = nullptr;
      weights[i] = 0;
      if (place == internal::kNowhere) return;
      if (static_cast<uint64_t>(place) >= places)
        return exchange.RejectEntry(entry, place, places - 1);
      sources[i] = args.windows.at[place / args.capacity] + place % args.capacity * args.bytes;
      weights[i] = args.weights != nullptr ? Block::template Load<float>(args.weights + entry) : 1;
    });
    if (!exchange.Sync()) return false;
    block.ForEachRow(tokens, [&](int row, uint32_t first, uint32_t stride) {
      std::byte* const to = args.output + (token + row) * args.bytes;
      const auto bytes = static_cast<uint32_t>(args.bytes);
      const uint32_t entry = row * args.choices;
      InBatches<1>(first * 16, stride * 16, bytes, [&](uint32_t offset, int) {
        if (args.aligned()) {
          const At cell{offset, 16, true};
          cell.Write(to,
                     internal::Mix<Op, 8>(cell, sources + entry, weights + entry, args.choices));
        } else {
          const At cell{offset, bytes - offset, false};
          cell.Write(to,
                     internal::Mix<Op, 1>(cell, sources + entry, weights + entry, args.choices));
        }
      });
    });
    return true;
  });
  if (exchange.Barrier()) Block::AdmitSuccessor();
  exchange.Finish();
}

}  // namespace symm::kernels
