#pragma once

#include <map>
#include <memory>
#include <vector>

#include "client/src/sharing/export_table.h"
#include "client/src/sharing/messenger.h"

namespace symm::client {

// Takes a rank's exports through their life: offers them, fills their rows, and takes them back.
// For one thread.
//
// An export is taken back in this order. Its row is zeroed, so that no kernel which starts from
// then on tells the peers of it. This rank's calls so far end, and with them the peers' accesses.
// Only then does the offer end, on which the peers unmap it.
class Offers {
 public:
  // `rows` has the address of each slot's.
  Offers(ExportTable& table, Device& device, std::shared_ptr<Queue> queue, int rank,
         std::vector<uint64_t> rows);

  // Does what has become possible. Gives whether Describe would now say something else.
  bool Advance(const PeerStates& peers);
  ExportDescriptors Describe(v1::ExportState& state) const;

  bool empty() const { return offers_.empty(); }
  // Whether it waits for a fence, and whether one of those has passed.
  bool draining() const;
  bool AnyFencePassed() const;
  // Whether every row is zero, and no kernel that saw one otherwise is left.
  bool drained() const;

 private:
  enum class Stage : uint8_t { kNew, kUnfit, kOffered, kFilled, kDraining, kEnded };

  struct Offer {
    Stage stage = Stage::kNew;
    uint64_t bytes = 0;
    HandleKind kind = HandleKind::kLegacyIpc;
    std::string handle = {};
    std::shared_ptr<const GuardedFd> descriptor = {};  // In place of that.
    std::shared_ptr<Mapping> own = {};  // By which a rank of this process finds a legacy handle.
    std::shared_ptr<Fence> fence = {};
    uint64_t ended_in = 0;  // A revision, or 0 if it was never offered.

    bool listed() const { return stage >= Stage::kOffered && stage <= Stage::kDraining; }
  };
  using Entry = ExportTable::Entry;

  // Gives how many more bytes may be offered for eager calls.
  uint64_t KeepHeadroom(std::vector<Entry>& entries);
  void Make(const Entry& entry, Offer& offer);
  void Fill(const Entry& entry, Offer& offer, const PeerStates& peers);
  void TakeBack(const Entry& entry, Offer& offer);
  absl::StatusOr<std::shared_ptr<Fence>> MarkCalls();
  bool Unmapped(const Offer& offer, const PeerStates& peers) const;

  ExportTable& table_;
  Device& device_;
  const std::shared_ptr<Queue> queue_;
  const int rank_;
  const std::vector<uint64_t> rows_;
  std::map<uint64_t, Offer> offers_;  // By ID.
  uint64_t revision_ = 0;
};

}  // namespace symm::client
