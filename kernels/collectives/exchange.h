// One block's part in one call: its headers, its barriers with the peers' blocks of the same index,
// and its counters. Every algorithm runs SendHeaders, CheckHeaders and Finish, in that order,
// unless vector_inbox.h carries its headers.
//
// A rank sends the header of call s + 1 only after its call s has ended, and ends call s + 1 only
// with every peer's header. So no rank is ever two calls ahead, and two places by parity suffice.
#pragma once

#include "kernels/collectives/arguments.h"
#include "kernels/collectives/failure.h"
#include "kernels/collectives/slow_wait.h"

namespace symm::kernels {

enum class Header : uint8_t {
  // It stands only for itself, and block 0 checks it for the whole call.
  kAlone,
  // It also gives sizes that every block needs, and so waits for.
  kGivesSizes,
  // It also says that the sender's earlier writes are done. Every block waits for it.
  kVouchesForMemory,
};

// `kRanks` is the group's size, or 0 for any.
template <typename Block, int kRanks, Header kHeader, typename Arguments = CallArguments>
class Exchange {
 public:
  SYMM_INLINE Exchange(const Block& block, const Arguments& args) : block_(block), args_(args) {
    const Control* control = args.control;
    const Line counters =
        Block::LoadLine(reinterpret_cast<const Line*>(&control->counters[block.index()]));
    const uint64_t completed = Block::LoadRelaxed(&control->sequence[block.index()]);
    const uint64_t failure = Block::LoadRelaxed(&control->board.failure);
    if constexpr (kHeader == Header::kVouchesForMemory) {
      // The headers' fence. It is slow, so one warp makes it, while those loads are under way.
      block.ForEachSpare(block.index() == 0 ? size() : 0, [](uint32_t) { Block::BeginRelease(); });
    }
    sequence_ = completed + 1;
    failed_ = failure != 0;
    barriers_ = counters.first;
    rounds_ = counters.second;
  }

  SYMM_INLINE const Block& block() const { return block_; }
  SYMM_INLINE const Arguments& args() const { return args_; }
  SYMM_INLINE int size() const { return kRanks != 0 ? kRanks : args_.size; }
  // Whether this thread knows of a failure. If so it must publish nothing more.
  SYMM_INLINE bool failed() const { return failed_; }
  SYMM_INLINE uint64_t sequence() const { return sequence_; }
  SYMM_INLINE uint64_t rounds() const { return rounds_; }
  SYMM_INLINE void CountRounds(uint64_t rounds) { rounds_ += rounds; }

  SYMM_INLINE void SendHeaders() {
    if (block_.index() != 0) return;
    const auto to = [&](int rank, int word) {
      return &Peer(rank)->headers[sequence_ % 2][args_.rank].words[word];
    };
    const auto value = [&](int rank, int word) {
      return HeaderFlag(sequence_) | HeaderFor(args_, rank, word);
    };
    if constexpr (kHeader != Header::kVouchesForMemory) {
      ForEachHeaderWord(
          [&](int rank, int word) { Block::StoreRelaxed(to(rank, word), value(rank, word)); });
    } else {
      block_.ForEachSpare(size(), [&](int rank) {
        if (rank == args_.rank || failed_) return;
        Unrolled<abi::Fingerprint::kWords>(abi::Fingerprint::kWords, [&](int word) {
          Block::StoreReleased(to(rank, word), value(rank, word));
        });
      });
    }
  }

  // Instead of SendHeaders: one store a word reaches every rank.
  SYMM_INLINE void MulticastHeaders() {
    block_.ForEachSpare(abi::Fingerprint::kWords, [&](uint32_t word) {
      if (failed_) return;
      Block::AliasFence();
      Block::MultimemSignal(
          &args_.multicast_scratch->headers[sequence_ % 2][args_.rank].words[word],
          HeaderFlag(sequence_) | args_.fingerprint.words[word]);
    });
  }

  // For a kernel that carries on the call of the one before it, whose headers stand.
  SYMM_INLINE void Resume() { --sequence_; }

  // The low field of a word of a peer's header, once the block has checked them all.
  SYMM_INLINE uint64_t HeaderField(int rank, int word) const {
    const uint64_t value = rank == args_.rank
                               ? HeaderFor(args_, rank, word)
                               : Block::LoadRelaxed(HeaderWord(args_, sequence_, rank, word).word);
    return value & abi::kMaxBytes;
  }

  // The verdict reaches the block's other threads with the next Sync.
  SYMM_INLINE void CheckHeaders() {
    if (kHeader == Header::kAlone && block_.index() != 0) return;
    ForEachHeaderWord([&](int rank, int word) {
      const uint64_t value =
          Wait<kHeader == Header::kVouchesForMemory>(HeaderWord(args_, sequence_, rank, word));
      if (!failed_ && !Agrees(args_, rank, word, value)) {
        Halt<Block>(args_, rank, 0);
        failed_ = true;
      }
    });
  }

  // Waits for the block's threads. False, for all of them, if any has failed.
  SYMM_INLINE bool Sync() {
    failed_ = block_.Any(failed_);
    return !failed_;
  }

  // Waits for this block's peers. What each did before it is visible to all after it.
  SYMM_INLINE bool Barrier() { return Arrive() && AwaitArrivals(); }

  // A barrier's two halves, for work in between that is no peer's concern.
  SYMM_INLINE bool Arrive() {
    if (!Sync()) return false;
    ++barriers_;
    // A member that has failed may already have reused memory that this block just read. It set
    // our failure word first, so looking there keeps a wrong result from being vouched for.
    ForEachPeer([&](int rank) {
      failed_ = !Block::StoreReleaseUnless(&Peer(rank)->arrivals[block_.index()][args_.rank],
                                           barriers_, &args_.control->board.failure);
    });
    return true;
  }
  SYMM_INLINE bool AwaitArrivals() {
    ForEachPeer([&](int rank) {
      Wait<true>({&args_.control->arrivals[block_.index()][rank], barriers_, 1, rank});
    });
    return Sync();
  }

  // Where `source` writes in `owner`'s staging before the next barrier (`age` 0), or wrote before
  // the last one (`age` 1). A slot is read between two barriers and written again after the second.
  // A phase's slots adjoin, and obey that rule together, so ranks may also divide them otherwise.
  SYMM_INLINE std::byte* Staging(int owner, int source, uint32_t phase, uint32_t age) const {
    const uint32_t parity = (static_cast<uint32_t>(barriers_) + age) % 2;
    const uint32_t slot = ((block_.index() * 2 + parity) * 2 + phase) * size() + source;
    const uint32_t offset = args_.layout.staging_offset + slot * args_.layout.staging_slot_bytes;
    return args_.ScratchOf(owner) + offset;
  }

  // For a caller that has polled for a while by itself.
  SYMM_INLINE void GoOnWaiting(const Awaited& awaited) {
    failed_ = !WaitSlowly<Block>(args_, sequence_, awaited);
  }

  // Gives f(exchange), run out of line and so out of a short kernel's way. It may wait and fail,
  // but must pass no barrier and count no round.
  template <typename F>
  SYMM_INLINE uint32_t Aside(F f) {
    const Outcome outcome = OutOfLine(*this, f);
    failed_ = outcome.failed;
    return outcome.value;
  }

  // Between this rank's own blocks: 32 bits in a line, each half under the sequence's low 48.
  SYMM_INLINE void Post(Line* line, uint32_t value) const {
    Block::StoreLine(line, {sequence_ << 16 | (value & 0xffff), sequence_ << 16 | value >> 16});
  }
  SYMM_INLINE uint32_t AwaitPost(const Line* line) {
    const auto half = [&](const uint64_t* word) {
      return Awaited{word, sequence_ << 16, 0xffff, args_.rank};
    };
    SYMM_NO_UNROLL
    for (uint32_t polls = 0; !failed_; ++polls) {
      const Line value = Block::LoadLine(line);
      const bool has_first = half(nullptr).Accepts(value.first);
      if (has_first && half(nullptr).Accepts(value.second))
        return static_cast<uint32_t>(value.second << 16 | (value.first & 0xffff));
      if (polls >= Block::kEagerPolls) GoOnWaiting(half(has_first ? &line->second : &line->first));
    }
    return 0;
  }

  SYMM_INLINE void RejectEntry(uint64_t index, int64_t value, uint64_t limit) {
    if (!failed_)
      Reject<Block>(args_, sequence_, abi::Cause::kBadEntry, args_.rank, value, limit, index);
    failed_ = true;
  }
  SYMM_INLINE void RejectOverflow(int receiver, uint64_t needed, uint64_t capacity) {
    if (!failed_)
      Reject<Block>(args_, sequence_, abi::Cause::kOverflow, receiver, needed, capacity, 0);
    failed_ = true;
  }

  // Must follow a Sync or a Barrier, with no wait in between.
  SYMM_INLINE void Finish() {
    if (failed_) {
      block_.ForEach(1, [&](uint32_t) { Conclude<Block>(args_, sequence_); });
      return;
    }
    Control* control = args_.control;
    block_.ForEach(args_.max_blocks, [&](uint32_t turn) {
      const uint32_t copy = block_.index() + turn * block_.count();
      if (copy < args_.max_blocks) Block::Store(&control->sequence[copy], sequence_);
      if (turn == 0) Block::Store(&control->counters[copy], BlockCounters{barriers_, rounds_});
    });
  }

 private:
  struct Outcome {
    uint32_t value;
    bool failed;
  };

  template <typename F>
  SYMM_COLD static Outcome OutOfLine(Exchange copy, F f) {
    const uint32_t value = f(copy);
    return {value, copy.failed_};
  }

  SYMM_INLINE Control* Peer(int rank) const {
    return reinterpret_cast<Control*>(args_.ScratchOf(rank));
  }

  template <typename F>
  SYMM_INLINE void ForEachPeer(F f) {
    block_.ForEach(size(), [&](int rank) {
      if (rank != args_.rank && !failed_) f(rank);
    });
  }

  template <typename F>
  SYMM_INLINE void ForEachHeaderWord(F f) {
    block_.ForEachSpare(size() * abi::Fingerprint::kWords, [&](uint32_t i) {
      const auto rank = static_cast<int>(i / abi::Fingerprint::kWords);
      if (rank != args_.rank && !failed_) f(rank, static_cast<int>(i % abi::Fingerprint::kWords));
    });
  }

  template <bool kAcquire>
  SYMM_INLINE uint64_t Wait(const Awaited& awaited) {
    SYMM_NO_UNROLL
    for (uint32_t polls = 0; !failed_; ++polls) {
      const uint64_t value =
          kAcquire ? Block::LoadAcquire(awaited.word) : Block::LoadRelaxed(awaited.word);
      if (awaited.Accepts(value)) return value;
      if (polls >= Block::kEagerPolls) GoOnWaiting(awaited);
    }
    return 0;
  }

  const Block block_;
  const Arguments& args_;
  uint64_t sequence_;
  uint64_t barriers_;
  uint64_t rounds_;
  bool failed_;
};

}  // namespace symm::kernels
