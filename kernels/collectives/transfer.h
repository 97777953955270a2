// A batch of sends and receives, on any memory. It has no greeting and leaves the group's sequence
// alone: each pair of ranks counts its own chunks.
//
// A message's chunks are dealt to lanes in turn, and block i serves lane i. For each lane and
// source a rank has two slots. A sender fills one and then writes its label: the chunk's number,
// and the message's length and type, which the receiver checks. The receiver empties the slot and
// returns a credit. Chunk n may be sent once n - 1 credits have come.
//
// A block serves whichever of its queues can move, and waits only when none can. So a batch cannot
// deadlock, whatever the order of its transfers.
#pragma once

#include <symm/device/wait.cuh>

#include "kernels/block/copy.h"
#include "kernels/protocol/failure.h"

namespace symm::kernels {

template <typename Block>
class Lane {
 public:
  // Where a queue stands.
  struct Cursor {
    uint64_t at;      // In its current transfer.
    uint64_t chunks;  // That this lane has moved for this peer and direction, ever.
    uint32_t transfer;
    uint32_t chunk_bytes;
    bool ready;
  };

  SYMM_INLINE Lane(const Block& block, const TransferArguments& args, Cursor* cursors)
      : block_(block), args_(args), cursors_(cursors) {}

  SYMM_INLINE void Run() {
    const device::Group group = GroupOf(args_);
    bool failed = false;
    ForEachQueue([&](uint32_t q) {
      cursors_[q].chunks = Block::LoadRelaxed(&Counter(q));
      Begin(q, q == 0 ? 0 : args_.queues[q - 1].end);
      failed = device::detail::HasFailed(group);
      if (failed) device::detail::Fail(group, {});
    });
    while (!block_.Any(failed)) {
      bool pending = false;
      bool ready = false;
      ForEachQueue([&](uint32_t q) {
        pending |= Pending(q);
        cursors_[q].ready = CanMove(q);
        ready |= cursors_[q].ready;
        if (cursors_[q].ready) failed |= !Matches(group, q);
      });
      if (block_.Any(failed) || !block_.Any(pending)) return;
      if (block_.Any(ready)) {
        MoveChunks();
      } else {
        block_.ForEach(1, [&](uint32_t) { failed = !AwaitAny(group); });
      }
    }
  }

 private:
  static constexpr int kNumberShift = 52;
  static constexpr uint64_t kLabelMask = (uint64_t{1} << kNumberShift) - 1;

  template <typename F>
  SYMM_INLINE void ForEachQueue(F f) const {
    block_.ForEach(args_.queue_count, f);
  }

  SYMM_INLINE int PeerOf(uint32_t q) const { return args_.queues[q].peer; }
  SYMM_INLINE bool Sends(uint32_t q) const { return args_.queues[q].sends; }
  SYMM_INLINE bool Pending(uint32_t q) const { return cursors_[q].transfer < args_.queues[q].end; }
  SYMM_INLINE uint64_t LabelOf(uint32_t q) const {
    return args_.transfers[cursors_[q].transfer].label;
  }
  SYMM_INLINE Mailbox& MailboxOf(int owner, int peer) const {
    return reinterpret_cast<Control*>(args_.ScratchOf(owner))->mailboxes[block_.index()][peer];
  }
  SYMM_INLINE uint64_t& Counter(uint32_t q) const {
    Mailbox& own = MailboxOf(args_.rank, PeerOf(q));
    return Sends(q) ? own.sent : own.received;
  }
  SYMM_INLINE uint64_t ArrivedLabel(uint32_t q) const {
    return Block::LoadAcquire(&MailboxOf(args_.rank, PeerOf(q)).labels[cursors_[q].chunks % 2]);
  }

  // Goes to the first transfer from `transfer` on that has a chunk for this lane. An empty message
  // has one, in lane 0.
  SYMM_INLINE void Begin(uint32_t q, uint32_t transfer) const {
    Cursor& cursor = cursors_[q];
    for (cursor.transfer = transfer; Pending(q); ++cursor.transfer) {
      const uint64_t bytes = LabelOf(q) & abi::kMaxBytes;
      cursor.chunk_bytes = args_.ChunkBytes(bytes);
      cursor.at = uint64_t{block_.index()} * cursor.chunk_bytes;
      if (cursor.at == 0 || cursor.at < bytes) return;
    }
  }

  SYMM_INLINE bool CanMove(uint32_t q) const {
    if (!Pending(q)) return false;
    const uint64_t chunks = cursors_[q].chunks;
    if (Sends(q)) return chunks - Block::LoadAcquire(&MailboxOf(args_.rank, PeerOf(q)).credits) < 2;
    return (ArrivedLabel(q) & ~kLabelMask) == (chunks + 1) << kNumberShift;
  }

  SYMM_INLINE bool Matches(const device::Group& group, uint32_t q) const {
    if (Sends(q)) return true;
    const uint64_t theirs = ArrivedLabel(q) & kLabelMask;
    if (theirs == LabelOf(q)) return true;
    abi::Failure failure{};
    failure.cause = abi::Cause::kMismatch;
    failure.culprit = PeerOf(q);
    failure.reporter = args_.rank;
    failure.activity = abi::Activity::kSendReceive;
    failure.reporter_call.words[0] = LabelOf(q);
    failure.culprit_call.words[0] = theirs;
    device::detail::Fail(group, failure);
    return false;
  }

  SYMM_INLINE bool AwaitAny(const device::Group& group) const {
    device::detail::Awaiting awaiting{abi::Activity::kSendReceive, 0, {}};
    for (uint32_t q = 0; q < args_.queue_count; ++q) {
      if (Pending(q)) awaiting.sources.Insert(PeerOf(q));
    }
    return device::detail::Await(group, awaiting, [&] {
      bool any = false;
      for (uint32_t q = 0; q < args_.queue_count; ++q) any |= CanMove(q);
      return any;
    });
  }

  SYMM_INLINE void MoveChunks() const {
    SYMM_NO_UNROLL
    for (uint32_t q = 0; q < args_.queue_count; ++q) {
      const Cursor& cursor = cursors_[q];
      if (!cursor.ready) continue;
      const uint32_t slot =
          (block_.index() * args_.size + (Sends(q) ? args_.rank : PeerOf(q))) * 2 +
          static_cast<uint32_t>(cursor.chunks % 2);
      std::byte* shared = args_.ScratchOf(Sends(q) ? PeerOf(q) : args_.rank) +
                          (args_.layout.mailbox_offset + slot * args_.layout.mailbox_slot_bytes);
      std::byte* own = args_.transfers[cursor.transfer].address + cursor.at;
      CopyEach(block_, 1, AlignmentOf(reinterpret_cast<uint64_t>(own)), [&](int) {
        return Move{Sends(q) ? own : shared, Sends(q) ? shared : own,
                    Clip(cursor.at, cursor.chunk_bytes, LabelOf(q) & abi::kMaxBytes)};
      });
    }
    block_.Any(false);
    ForEachQueue([&](uint32_t q) {
      Cursor& cursor = cursors_[q];
      if (!cursor.ready) return;
      Mailbox& theirs = MailboxOf(PeerOf(q), args_.rank);
      const uint64_t number = cursor.chunks + 1;
      Block::StoreRelease(Sends(q) ? &theirs.labels[cursor.chunks % 2] : &theirs.credits,
                          Sends(q) ? (number << kNumberShift) | LabelOf(q) : number);
      Block::StoreRelaxed(&Counter(q), number);
      cursor.chunks = number;
      cursor.at += uint64_t{args_.lanes} * cursor.chunk_bytes;
      if (cursor.at >= (LabelOf(q) & abi::kMaxBytes)) Begin(q, cursor.transfer + 1);
    });
  }

  const Block block_;
  const TransferArguments& args_;
  Cursor* cursors_;
};

struct Transfer {
  using Arguments = TransferArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    SYMM_SHARED typename Lane<Block>::Cursor cursors[2 * abi::kMaxRanks];
    Block::AwaitPredecessor();
    Lane<Block>(block, args, cursors).Run();
  }
};

}  // namespace symm::kernels
