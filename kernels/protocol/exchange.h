// One block's part in one call: what it says to the peers' blocks of the same index, and its
// counters. Every collective opens, works, and finishes.
//
// It has three kinds of flag, each a plain store to the peer's memory, so no link needs atomics:
//
//   greeting   "I am resident, in this call." It goes while the predecessor may still run. On
//              hearing all of them a block admits its successor: any sooner, that could take the
//              room that a peer's block needs, and wait there for us.
//   ready      "My earlier kernels have ended, so you may use my operands." It publishes nothing of
//              this kernel's, and needs no fence.
//   arrival    "I have finished reading", which needs none either; or "you may read what I wrote",
//              with release and acquire.
//
// A greeting cannot leave before the block has counted its call. So where there are remote atomics
// a block first adds 1 to a word of each peer's, which says sooner that it is resident.
//
// A rank that has failed still greets and says that it is ready, since looking first would delay
// every call. It never arrives and sends no data, so no peer's call ends well.
#pragma once

#include "kernels/arguments.h"
#include "kernels/block/copy.h"
#include "kernels/protocol/failure.h"
#include "kernels/protocol/history.h"
#include "kernels/protocol/slow_wait.h"

namespace symm::kernels {

// A lean kernel for one of these sizes serves no other.
constexpr bool IsExactSize(int ranks) { return ranks == 2 || ranks == 4 || ranks == 8; }

enum class Arrival : uint8_t {
  kDoneReading,
  kPublishes,
  kPublishesToAliases,  // Also between a multicast address and the ranks' own: see multicast.h.
};

// Where each rank's operands are, as this rank addresses them. It is SYMM_SHARED.
struct Directory {
  std::byte* inputs[abi::kMaxRanks];
  std::byte* outputs[abi::kMaxRanks];
  uint64_t call;
  bool complete;
};

// The group has at most kRanks, or any number if that is 0.
template <typename Block, int kRanks = 0>
class Exchange {
 public:
  // Whether it has exactly that many.
  static constexpr bool kExact = Block::kLean && IsExactSize(kRanks);

  SYMM_INLINE Exchange(const Block& block, const CallArguments& args)
      : block_(block), args_(args) {}

  SYMM_INLINE const Block& block() const { return block_; }
  SYMM_INLINE const CallArguments& args() const { return args_; }
  SYMM_INLINE int size() const { return kExact ? kRanks : args_.size; }
  // These two are constants where they can be.
  SYMM_INLINE auto ranks() const {
    if constexpr (kExact) {
      return Constant<kRanks>();
    } else {
      return args_.size;
    }
  }
  SYMM_INLINE auto peers() const {
    if constexpr (kExact) {
      return Constant<kRanks - 1>();
    } else {
      return args_.size - 1;
    }
  }
  // Peer i of size() - 1, starting with the next rank.
  SYMM_INLINE int Peer(int i) const {
    const int rank = args_.rank + 1 + i;
    return rank < size() ? rank : rank - size();
  }
  SYMM_INLINE std::byte* ScratchOf(int rank) const {
    static_assert(kRanks <= CallArguments::kNearRanks);
    return kRanks != 0 ? args_.near_scratch[rank] : args_.ScratchOf(rank);
  }
  // Whether this thread knows of a failure. If so it must publish nothing more.
  SYMM_INLINE bool failed() const { return (failed_ | failure_) != 0; }
  SYMM_INLINE void Expect(bool passed) { failed_ |= passed ? 0 : 1; }
  SYMM_INLINE uint32_t progress() const { return progress_; }
  SYMM_INLINE uint64_t rounds() const { return rounds_; }
  SYMM_INLINE void SetRounds(uint64_t rounds) {
    rounds_ = rounds;
    rounds_changed_ = true;
  }

  // For a call that touches only scratch. The greetings' verdict comes with the next Sync.
  SYMM_INLINE void Open() {
    Greet();
    Resume();
    RecordStartOfCall();
    opened_ = true;
  }

  // The same in two steps, so that a thread can work out its addresses while the predecessor runs.
  SYMM_INLINE void Greet() {
    block_.InSpareWarp([&] {
      const uint64_t call = Block::FromFirstLane(CountCall()) + 1;
      SendGreetings(call, [](int) { return Note{}; });
      if constexpr (Block::kOneThread) {
        unheard_ = call;
      } else {
        Hear(call, [](int, const Note&) {});
      }
      block_.ForEachLane(args_.access == Access::kWithheld ? size() : 0,
                         [&](int rank) { Block::Notify(&StateOf(rank).ready[args_.rank], call); });
    });
  }

  // Takes up where the predecessor left off, unless this thread has already.
  SYMM_INLINE void Resume() {
    if (resumed_) return;
    resumed_ = true;
    Block::AwaitPredecessor();
    const Control* local = args_.local;
    rounds_ = Block::LoadEarlier(&counters().rounds);
    barriers_ = static_cast<uint32_t>(Block::LoadEarlier(&counters().barriers));
    progress_ = static_cast<uint32_t>(Block::LoadEarlier(&local->progress));
    failure_ = static_cast<uint32_t>(Block::LoadEarlier(&local->board.failure));
  }

  // The same, once for each chunk that goes through scratch, after its sends and before it waits.
  // The first records the call's start, unless an Open has. A flag for that would take a register.
  SYMM_INLINE void Begin() {
    Resume();
    if (!opened_ && !args_.may_be_direct() && !arrived_ && !rounds_changed_) RecordStartOfCall();
  }

  // Ranks that disagree would write over each other in a peer's staging. Nobody would read it, but
  // on a CPU that is a data race, so there the greetings come first.
  SYMM_INLINE void ResumeForStaging() {
    Begin();
    CatchUp();
  }

  // True, for the whole block, if the calls agree, every rank is ready, and `directory` has the
  // operands. Otherwise the call goes through scratch, as after Greet().
  SYMM_INLINE bool Open(Directory& directory) {
    if (!args_.may_be_direct()) {
      Greet();
      return false;
    }
    return Offer(directory);
  }
  // The same where it may be.
  SYMM_INLINE bool Offer(Directory& directory) {
    const auto bits = [](const std::byte* address) { return reinterpret_cast<uint64_t>(address); };
    const bool agreed = Open(
        directory,
        [&](int rank) {
          return Note{{directory.complete ? 1U : 0U, bits(directory.inputs[rank]),
                       bits(directory.outputs[rank])}};
        },
        [&](int rank, const Note& note) {
          if (args_.access != Access::kOffered) return;
          if (note.at[0] == 0) directory.complete = false;
          directory.inputs[rank] = reinterpret_cast<std::byte*>(note.at[1]);
          directory.outputs[rank] = reinterpret_cast<std::byte*>(note.at[2]);
        });
    return agreed && directory.complete;
  }

  // Sends each peer note_for(rank), gives its own to take(rank, note), and waits until it is ready.
  template <typename NoteFor, typename Take>
  SYMM_INLINE bool Open(Directory& directory, NoteFor note_for, Take take) {
    block_.InSpareWarp([&] {
      const uint64_t before = CountCall();
      Locate(directory);
      const uint64_t call = Block::FromFirstLane(before) + 1;
      directory.call = call;
      SendGreetings(call, note_for);
    });
    block_.Any(false);
    const uint64_t call = directory.call;
    if constexpr (Block::kOneThread) {
      Resume();
      RecordStartOfCall();
    }
    block_.InSpareWarp([&] { Hear(call, take); });
    ForEachPeer([&](int rank) {
      uint64_t* const flag = Block::Settled(&StateOf(rank).ready[args_.rank]);
      Block::AwaitPredecessor();
      Block::Notify(flag, call);
    });
    Resume();
    if constexpr (!Block::kOneThread) RecordStartOfCall();
    ForEachPeer(
        [&](int rank) { Wait<false>(rank, {&own().ready[rank], call, uint64_t{1} << 62}); });
    return Sync();
  }

  // Whether a later kernel carries the call on, and so records its end.
  SYMM_INLINE void LeaveUnended(bool unended) { unended_ = unended; }
  // Instead of opening, for a kernel that carries on the call of one before it.
  SYMM_INLINE void CarryOn() {
    Resume();
    progress_ -= kMaxBlocks;
    counted_ = true;
  }

  // A CPU thread would hold up its own sends by hearing the greetings first. Call this before a
  // wait.
  SYMM_INLINE void CatchUp() {
    if constexpr (Block::kOneThread) {
      if (unheard_ != 0) Hear(unheard_, [](int, const Note&) {});
      unheard_ = 0;
    }
  }

  // Waits for the block's threads. False, for all of them, if any has failed.
  SYMM_INLINE bool Sync() {
    CatchUp();
    const bool any = block_.Any(failed());
    failed_ = any ? 1 : 0;
    failure_ = 0;
    return !any;
  }

  // Waits for this block's peers. What each did before it is visible to all after it. meanwhile()
  // runs between two meetings of the block's threads.
  template <typename F>
  SYMM_INLINE bool Barrier(F meanwhile) {
    if (!Arrive<Arrival::kPublishes>()) return false;
    meanwhile();
    AwaitArrivals<Arrival::kPublishes>();
    return Sync();
  }
  SYMM_INLINE bool Barrier() {
    return Barrier([] {});
  }
  // The same where one side of it uses a multicast address, and the other does not.
  SYMM_INLINE bool BarrierBetweenAliases() {
    if (!Arrive<Arrival::kPublishesToAliases>()) return false;
    AwaitArrivals<Arrival::kPublishes>();
    return Sync();
  }

  // Waits for the block's threads, and tells the peers. False if the group has failed.
  //
  // A member that has failed may already have reused memory that this block just read. It set our
  // failure word first, so looking there keeps a wrong result from being kept or vouched for.
  template <Arrival kArrival>
  SYMM_INLINE bool Arrive() {
    if (!Sync()) return false;
    ++barriers_;
    arrived_ = true;
    ForEachPeer([&](int rank) {
      uint64_t* flag = &StateOf(rank).arrivals[args_.rank];
      if constexpr (kArrival == Arrival::kPublishesToAliases) Block::AliasFence();
      if constexpr (kArrival != Arrival::kDoneReading) {
        Expect(Block::StoreReleaseUnless(flag, ArrivalFlag(), &args_.control->board.failure));
      } else {
        Block::Notify(flag, ArrivalFlag());
        LookForFailure();
      }
    });
    return true;
  }
  SYMM_INLINE void LookForFailure() {
    if (failure_ == 0)
      failure_ = static_cast<uint32_t>(Block::LoadRelaxed(&args_.control->board.failure));
  }

  // The area of `owner`'s staging that is written before the next barrier (`age` 0), or was before
  // the last one (`age` 1). It is read between two barriers, and written again after the second.
  SYMM_INLINE std::byte* Staging(int owner, uint32_t age) const {
    const uint32_t area = block_.index() * 2 + (barriers_ + age) % 2;
    return ScratchOf(owner) + (args_.layout.staging_offset + area * args_.layout.staging_bytes);
  }

  // Until `source` has written the word, or the group has failed.
  template <bool kAcquire>
  SYMM_INLINE void Wait(int source, const Awaited& awaited) {
    SYMM_NO_UNROLL
    for (uint32_t polls = 0; polls < Block::kEagerPolls; ++polls) {
      if (awaited.Accepts(kAcquire ? Block::LoadAcquire(awaited.word)
                                   : Block::Observe(awaited.word))) [[likely]]
        return;
    }
    if (!failed())
      Expect(Block::template CallAside<AwaitWord<Plain>>(args_, progress_, source, awaited));
  }

  SYMM_INLINE void RejectEntry(uint64_t index, int64_t value, uint64_t limit) {
    if (!failed())
      Reject<Block>(args_, progress_, abi::Cause::kBadEntry, args_.rank, value, limit, index);
    failed_ = 1;
  }
  SYMM_INLINE void RejectOverflow(int receiver, uint64_t needed, uint64_t capacity) {
    if (!failed())
      Reject<Block>(args_, progress_, abi::Cause::kOverflow, receiver, needed, capacity, 0);
    failed_ = 1;
  }

  // Ends the block's part. No thread but the first may have failed since the last Sync. If the
  // group has failed, that thread holds.
  SYMM_INLINE void Finish() {
    block_.InFirstThread([&] { Save(); });
    block_.InLastThread([&] { RecordEndOfCall(); });
    block_.InFirstThread([&] { HoldIfFailed(); });
  }
  // The same in two steps, so that no warp waits for another after its last store. Every thread
  // takes the first when it has resumed. The first thread must then hear from every peer.
  //
  // A slow wait for a greeting reads the progress afresh, so the warp that hears them saves after.
  SYMM_INLINE void SaveAhead(uint64_t rounds) {
    CatchUp();
    block_.InLastThreadAfterAll([&] {
      Block::Store(&counters().rounds, rounds);
      AddProgress();
    });
  }
  SYMM_INLINE void FinishInEachWarp() const {
    block_.InFirstThread([&] { RecordEndOfCall(); });
    if (failed()) [[unlikely]]
      block_.InOneLane([&] { HoldIfFailed(); });
  }
  // Finish after an Arrive, once the peers have arrived too.
  template <Arrival kArrival>
  SYMM_INLINE void FinishWithPeers() {
    // Ranks are compared by calls that end together. But in a short one nothing may follow the last
    // flag, and each rank has about as little to do before it.
    constexpr bool kShort = Block::kOneChunk && !Block::kOneThread;
    block_.InLastThread([&] {
      Save();
      if constexpr (kShort) RecordEndOfCall();
    });
    AwaitArrivals<kArrival>();
    block_.ForEach(size(), [&](int rank) {
      if (!kShort && (!Block::kOneThread || rank == 0)) RecordEndOfCall();
      HoldIfFailed();
    });
  }
  template <Arrival kArrival>
  SYMM_INLINE void Close() {
    Arrive<kArrival>();
    FinishWithPeers<kArrival>();
  }

 private:
  using Plain = Block::Plain;

  SYMM_INLINE BlockState& own() const { return args_.control->blocks[block_.index()]; }
  SYMM_INLINE BlockState& counters() const { return args_.local->blocks[block_.index()]; }
  SYMM_INLINE BlockState& StateOf(int rank) const {
    return reinterpret_cast<Control*>(ScratchOf(rank))->blocks[block_.index()];
  }

  template <typename F>
  SYMM_INLINE void ForEachPeer(F f) {
    block_.ForEach(size(), [&](int rank) {
      if (rank != args_.rank) f(rank);
    });
  }

  // A block admits its successor only after this has returned, so the counts come in order.
  SYMM_INLINE uint64_t CountCall() {
    block_.ForEachLane(args_.remote_atomics ? size() : 0, [&](int rank) {
      if (rank != args_.rank) Block::Add(&StateOf(rank).peers_calls, 1);
    });
    const uint64_t before = Block::IncrementInFirstLane(&counters().calls);
    peers_calls_ = static_cast<uint32_t>(Block::LoadRelaxed(&counters().peers_calls));
    return before;
  }

  // No peer begins its next call before all have begun this one, so the sum cannot hide a late one.
  // A wait that is not short is left to the greetings.
  SYMM_INLINE void AdmitOncePeersAreResident(uint64_t call) {
    if (!args_.remote_atomics) return;
    const uint32_t all = static_cast<uint32_t>(call) * (size() - 1);
    SYMM_NO_UNROLL
    for (uint32_t polls = 0; static_cast<int32_t>(peers_calls_ - all) < 0; ++polls) {
      if (polls == Block::kEagerPolls) return;
      peers_calls_ = static_cast<uint32_t>(Block::LoadRelaxed(&counters().peers_calls));
    }
    Block::AwaitPredecessor();
    Block::AdmitSuccessor();
  }

  // Fills in the peers' windows, or else our own operands as each peer addresses them.
  SYMM_INLINE void Locate(Directory& directory) const {
    bool missing = false;
    block_.ForEachLane(size(), [&](int rank) {
      const auto find = [&](const Locator& locator) -> std::byte* {
        if (locator.table == nullptr) return nullptr;
        // A window's table has only the addresses.
        const bool offered = args_.access == Access::kOffered;
        const uint64_t* entry =
            static_cast<const uint64_t*>(locator.table) + (offered ? 2 * rank : rank);
        const uint64_t id = Block::LoadRelaxed(entry);
        const uint64_t start = Block::LoadRelaxed(entry + (offered ? 1 : 0));
        missing |= offered && (id != locator.export_id || start == 0);
        return reinterpret_cast<std::byte*>(start + locator.offset);
      };
      std::byte* const input = find(args_.shared_input);
      directory.outputs[rank] = find(args_.shared_output);
      directory.inputs[rank] = input;
    });
    directory.complete = !Block::AnyInWarp(missing);
  }

  template <typename NoteFor>
  SYMM_INLINE void SendGreetings(uint64_t call, NoteFor note_for) const {
    const uint64_t tag = call << kTagShift;
    block_.ForEachLane(size(), [&](int rank) {
      if (rank != args_.rank) {
        const Note note = note_for(rank);
        auto* to =
            reinterpret_cast<Line*>(&StateOf(rank).greetings[call % Greeting::kPlaces][args_.rank]);
        Block::StoreLine(to, {tag | args_.hash, tag | note.at[0]});
        Block::StoreLine(to + 1, {tag | note.at[1], tag | note.at[2]});
      } else if (block_.index() == 0) {
        Block::StoreRelaxed(&args_.local->operations[call % 4],
                            args_.fingerprint.words[abi::kOperationWord]);
      }
    });
  }

  template <typename Take>
  SYMM_INLINE void Hear(uint64_t call, Take take) {
    AdmitOncePeersAreResident(call);
    const uint64_t tag = call << kTagShift;
    block_.ForEachLane(size(), [&](int rank) {
      if (rank == args_.rank || failed_ != 0) return;
      const Greeting* greeting = &own().greetings[call % Greeting::kPlaces][rank];
      Note note{};
      const auto agrees = [&] {
        const Line low = Block::LoadLine(reinterpret_cast<const Line*>(greeting));
        const Line high = Block::LoadLine(reinterpret_cast<const Line*>(greeting) + 1);
        note = {{low.second ^ tag, high.first ^ tag, high.second ^ tag}};
        return low.first == (tag | args_.hash) &&
               (note.at[0] | note.at[1] | note.at[2]) <= kUntagged;
      };
      SYMM_NO_UNROLL
      for (uint32_t polls = 0; !agrees(); ++polls) {
        if (polls < Block::kEagerPolls) [[likely]]
          continue;
        Expect(Block::template CallAside<AwaitGreeting<Plain>>(args_, rank, greeting, call));
        if (failed_ != 0) return;
      }
      take(rank, note);
    });
    const bool heard = !Block::AnyInWarp(failed_ != 0);
    Block::AwaitPredecessor();
    if (heard) Block::AdmitSuccessor();
  }

  // In the high half, so that it wraps with the word. A peer is at most one ahead.
  SYMM_INLINE uint64_t ArrivalFlag() const { return uint64_t{barriers_} << 32; }

  template <Arrival kArrival>
  SYMM_INLINE void AwaitArrivals() {
    ForEachPeer([&](int rank) {
      Wait<kArrival != Arrival::kDoneReading>(
          rank, {&own().arrivals[rank], ArrivalFlag(), uint64_t{1} << 32});
    });
  }

  SYMM_INLINE void Save() const {
    if (arrived_) Block::Store(&counters().barriers, uint64_t{barriers_});
    if (rounds_changed_) Block::Store(&counters().rounds, rounds_);
    if (!counted_) AddProgress();
  }
  SYMM_INLINE void AddProgress() const {
    Block::Add(&args_.local->progress, block_.index() == 0 ? kMaxBlocks + 1 - block_.count() : 1);
  }

  // The first warp is about to poll, and the spare one may be waiting for a peer already.
  SYMM_INLINE void RecordStartOfCall() const {
    if (block_.index() != 0) return;
    block_.ForEachInIdleWarp(abi::CallRecord::kEnd, [&](uint32_t word) {
      RecordStart<Block>(args_, progress_, failed(), word);
    });
  }

  // Block 0 does it, unless a long call runs in turns and so goes on after that block.
  SYMM_INLINE void RecordEndOfCall() const {
    const uint32_t last = Block::kOneChunk ? 0 : Max(args_.turn.call_blocks, 1U) - 1;
    if (block_.index() == last && !unended_) RecordEnd<Block>(args_, progress_, failed());
  }

  SYMM_INLINE void HoldIfFailed() const {
    if (failed()) [[unlikely]]
      Block::template CallAside<Conclude<Plain>>(args_, progress_);
  }

  const Block block_;
  const CallArguments& args_;
  uint64_t rounds_ = 0;
  uint32_t barriers_ = 0;
  uint32_t progress_ = 0;
  uint32_t peers_calls_ = 0;
  uint64_t unheard_ = 0;  // The call whose greetings a CPU thread has yet to hear.
  bool counted_ = false;  // Whether an earlier kernel has added this call to the progress.
  uint32_t failure_ = 0;  // Apart, so that nothing waits for its load sooner than it must.
  bool resumed_ = false;
  bool opened_ = false;  // Without a directory.
  bool unended_ = false;
  bool arrived_ = false;
  bool rounds_changed_ = false;
  uint32_t failed_ = 0;  // A bool would cost an instruction at every use.
};

}  // namespace symm::kernels
