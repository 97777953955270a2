#include "client/src/sharing/declarations.h"

#include "client/src/sharing/export_table.h"

namespace symm::client {

void Declarations::Declare(uint64_t address, uint64_t bytes) {
  {
    const MutexLock lock(mutex_);
    ranges_.emplace(address, bytes);
    count_ = ranges_.size();
  }
  for (const auto& table : Tables()) table->NoteGrowth();
}

absl::Status Declarations::Withdraw(uint64_t address, uint64_t bytes, absl::Duration timeout) {
  // An allocator is about to wait for the device anyway, but other callers are not.
  constexpr std::chrono::seconds kTimeForOwnCalls(2);
  {
    const MutexLock lock(mutex_);
    const auto found = ranges_.find({address, bytes});
    if (found == ranges_.end()) {
      return Invalid("%d bytes at 0x%x are not declared: pass what symm_memory_declare was given",
                     bytes, address);
    }
    ranges_.erase(found);
    count_ = ranges_.size();
  }
  std::vector<std::pair<std::shared_ptr<ExportTable>, uint64_t>> revoked;
  for (const auto& table : Tables()) {
    for (const uint64_t id : table->RevokeAround(address)) revoked.emplace_back(table, id);
  }
  auto deadline = std::chrono::steady_clock::now() + kTimeForOwnCalls;
  for (const auto& [table, id] : revoked) {
    if (timeout > absl::ZeroDuration()) table->AwaitDrained(id, deadline);
  }
  deadline = std::chrono::steady_clock::now() + absl::ToChronoMilliseconds(timeout);
  bool released = true;
  for (const auto& [table, id] : revoked) released &= table->AwaitErased(id, deadline);
  if (released) return absl::OkStatus();
  return Error(absl::StatusCode::kDeadlineExceeded,
               "a peer has yet to unmap the memory at 0x%x; it may be freed, and the GPU gets it "
               "back once that peer's kernels have ended",
               address);
}

bool Declarations::Covers(const MemoryBlock& block) const {
  const MutexLock lock(mutex_);
  const auto first = ranges_.lower_bound({block.base, 0});
  return first != ranges_.end() && block.Contains(first->first);
}

void Declarations::Subscribe(std::weak_ptr<ExportTable> table) {
  const MutexLock lock(mutex_);
  std::erase_if(tables_, [](const auto& each) { return each.expired(); });
  tables_.push_back(std::move(table));
}

std::vector<std::shared_ptr<ExportTable>> Declarations::Tables() const {
  std::vector<std::shared_ptr<ExportTable>> tables;
  const MutexLock lock(mutex_);
  for (const auto& each : tables_) {
    if (auto table = each.lock()) tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace symm::client
