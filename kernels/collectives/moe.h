// Sending tokens to their experts, and taking the weighted results back.
//
// Dispatch: each block counts its rank's choices of each expert into its own staging. After a
// barrier it reads every rank's counts, so all know where each expert's rows start, and all see an
// overflow before anything is written. A block then writes its tokens to the peers' windows: by
// expert, then by source, then in the order chosen, so the layout is the same in every run.
//
// Combine: a peer says that its window is ready, and a block sums its tokens' rows from
// there. In both, the closing arrivals say that the peers are done with our window.
#pragma once

#include "kernels/arithmetic/floats.h"
#include "kernels/block/copy.h"
#include "kernels/protocol/exchange.h"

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
    return reinterpret_cast<uint32_t*>(exchange.Staging(rank, age));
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
    WithWidth<Block>(args.alignment, [&]<typename T>(T) {
      const uint32_t step = stride * sizeof(T);
      const auto end = static_cast<uint32_t>(args.bytes);
      SYMM_NO_UNROLL
      for (uint32_t at = first * sizeof(T); at < end; at += kDepth * step) {
        const auto each = [&](auto f) {
          Unrolled<kDepth>(kDepth, [&](int d) {
            if (at + step * d < end) f(d, at + step * d);
          });
        };
        T loaded[kDepth] = {};
        each([&](int d, uint32_t offset) { loaded[d] = Block::template Load<T>(from + offset); });
        UpTo<0>(args.choices, [&](int choice) {
          std::byte* const to = targets[row * args.choices + choice];
          if (to != nullptr)
            each([&](int d, uint32_t offset) { Block::Store(to + offset, loaded[d]); });
        });
      }
    });
  });
}

// Sums one cell of a token's rows, in the order chosen.
template <typename Values, typename Cell>
SYMM_INLINE Vector Mix(Cell cell, const std::byte* const* sources, const float* weights,
                       uint32_t choices) {
  Values sum{};
  InBatches<Cell::kWhole ? 8 : 1>(
      0, 1, choices,
      [&](uint32_t i) { return sources[i] != nullptr ? cell.ReadOnce(sources[i]) : Vector{}; },
      [&](uint32_t choice, const Vector& loaded) {
        const Values values = Values::Of(loaded);
        Values::ForEach([&](int i) { sum.at[i] += weights[choice] * values.at[i]; });
      });
  return sum.Rounded();
}

}  // namespace internal

struct MoeDispatch {
  using Arguments = RoutedArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    using internal::kNowhere;
    SYMM_SHARED uint32_t next[RoutedArguments::kMaxExperts];
    SYMM_SHARED int32_t chosen[internal::kBatchEntries];
    SYMM_SHARED std::byte* targets[internal::kBatchEntries];
    Exchange<Block> exchange(block, args);
    exchange.Open();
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
    exchange.template Close<Arrival::kPublishes>();
  }
};

template <abi::DataType kType>
struct MoeCombine {
  using Arguments = RoutedArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    using Values = Floats<Block, kType>;
    SYMM_SHARED const std::byte* sources[internal::kBatchEntries];
    SYMM_SHARED float weights[internal::kBatchEntries];
    SYMM_SHARED Directory directory;
    Exchange<Block> exchange(block, args);
    exchange.Open(directory);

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
        weights[i] =
            args.weights != nullptr ? Block::template Load<float>(args.weights + entry) : 1;
      });
      if (!exchange.Sync()) return false;
      block.ForEachRow(tokens, [&](int row, uint32_t first, uint32_t stride) {
        std::byte* const to = args.output + (token + row) * args.bytes;
        const auto bytes = static_cast<uint32_t>(args.bytes);
        const uint32_t entry = row * args.choices;
        ForEachCell<Block, 1>(
            Cells{first, stride, bytes, args.aligned()},
            [&](auto cell) {
              return internal::Mix<Values>(cell, sources + entry, weights + entry, args.choices);
            },
            [&](auto cell, const Vector& sum) { cell.Write(to, sum); });
      });
      return true;
    });
    exchange.template Close<Arrival::kDoneReading>();
  }
};

}  // namespace symm::kernels
