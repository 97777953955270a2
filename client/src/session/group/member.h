#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/src/session/failure/containment.h"
#include "client/src/session/failure/failure_reporter.h"
#include "client/src/session/group/rendezvous.h"
#include "client/src/session/group/tuning_file.h"
#include "client/src/sharing/memory_sharing.h"
#include "kernels/planner.h"

namespace symm::client {

struct JoinOptions {
  std::string name;
  int rank = 0;
  int size = 0;
  Device* device = nullptr;
  uint64_t timeout_ms = 0;
  uint32_t max_blocks = 0;
  uint64_t pad_bytes = kDefaultPadBytes;
  bool trap_on_failure = false;
  bool no_multicast = false;
  bool deterministic = false;
  bool no_memory_sharing = false;
  bool across_launches = false;
  bool order_replays = true;
  Hold hold = Hold::kUntilReported;
};

enum class Regrouping : uint8_t { kShrink, kReplace };

// One rank of one group. Thread-safe. Its arguments have been checked by the caller.
class Member {
 public:
  static constexpr uint64_t kNoDeadline = UINT64_MAX;

  static absl::StatusOr<std::shared_ptr<Member>> Join(std::shared_ptr<Session> session,
                                                      const JoinOptions& options);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member();

  // Must be called: a member that is merely destroyed is lost when its client goes. Gives a
  // failure that has not been reported, or else kUnavailable if the daemon could not be told.
  absl::Status Leave();
  absl::Status Abort();
  // kNoDeadline leaves set-up the longest timeout that there is.
  void SetTimeout(uint64_t timeout_ms);
  void SetTrap(bool trap) {
    traps_ = trap;
    abi::StoreWord(page().trap, trap ? 1 : 0);
  }
  // An error from these counts as reported to the program.
  GroupStatus Check() { return reporter_->Report(); }
  GroupStatus CheckRanks() { return reporter_->ReportRanks(); }
  absl::Status Synchronize(StreamHandle stream);
  // The first failure, or that this rank has left.
  absl::Status CheckUsable();
  bool failed() const { return HasFailed(page()); }

  // Splits and rendezvous are matched by number, so take one in the order that the caller asked.
  uint64_t NextSplitNumber() const;
  WindowSpec NextWindow(const std::string& name) const;
  // Null for kNoColor. The name, rank and size in `options` are ignored.
  absl::StatusOr<std::shared_ptr<Member>> Split(uint64_t number, int color, int key,
                                                const JoinOptions& options) const;
  // This rank in the next generation.
  absl::StatusOr<std::shared_ptr<Member>> Regroup(Regrouping how, std::span<const int> exclude,
                                                  uint64_t timeout_ms) const;
  absl::StatusOr<WindowView> MakeWindow(const WindowSpec& spec, const OfferedBuffer& buffer) const;
  void SetPadBytes(uint64_t bytes) { pad_bytes_ = bytes; }
  // That of the weights last shared.
  abi::DataType weights_type() const { return weights_type_; }
  void SetWeightsType(abi::DataType type) { weights_type_ = type; }
  bool Idle() const { return queue_->Idle(); }
  absl::Status Follow(StreamHandle follower, StreamHandle leader) const {
    return queue_->Follow(follower, leader);
  }
  // A fence behind the stream and this member's collectives.
  absl::StatusOr<std::shared_ptr<Fence>> Mark(StreamHandle stream);

  const kernels::Planner& planner() const { return *planner_; }
  StreamExporter ExporterOn(StreamHandle stream) const { return {sharing_.get(), stream}; }
  // Runs `launch` on this member's queue, unless the group has failed.
  absl::Status Submit(absl::FunctionRef<absl::Status(Queue&)> launch,
                      abi::Operation collective = abi::Operation::kNone);

  const RankInfo& rank_info() const { return self_; }
  int rank() const { return self_.id.rank(); }
  int size() const { return self_.size; }
  Device& device() const { return *self_.device; }
  const std::string& name() const { return name_; }
  uint64_t generation() const { return generation_; }
  const std::vector<int>& previous_ranks() const { return previous_ranks_; }
  const kernels::GroupShape& shape() const { return shape_; }
  uint64_t scratch_bytes() const { return scratch_bytes_; }
  // Why the group has no multicast. Empty if it has.
  const std::string& no_multicast() const { return no_multicast_; }
  // As they stand now.
  JoinOptions options() const;

 private:
  Member(std::shared_ptr<Session> session, const JoinOptions& options);

  absl::Status Enrol(absl::StatusOr<v1::JoinReply> (DaemonStub::*ask)(const v1::JoinRequest&),
                     v1::JoinRequest request, const std::function<void()>& on_seated = nullptr);
  // Fills in what every kind of join has, and returns the new status page's descriptor.
  absl::StatusOr<std::shared_ptr<const GuardedFd>> Apply(v1::JoinRequest& request);
  void Record(const v1::JoinReply& joined, std::shared_ptr<const GuardedFd> page_fd,
              ClientState::Contents& held);
  absl::Status TakeSeat(uint64_t timeout_ms);
  OfferedBuffer PrepareDevice(const v1::JoinReply& joined);
  absl::Status ShareScratch(const v1::JoinReply& joined, uint64_t timeout_ms);
  kernels::PlannerSetup SetupOf(const WindowView& scratch) const;
  abi::StatusPage& page() const { return *static_cast<abi::StatusPage*>(page_->data()); }
  uint64_t timeout_ms() const;

  // Constant once joined.
  const JoinOptions options_;
  RankInfo self_;
  std::string name_;
  uint64_t generation_ = 0;
  std::vector<int> previous_ranks_;
  kernels::GroupShape shape_{};
  TuningFile tuning_;  // Only until the group's shape is known.
  std::vector<kernels::Rule> rules_;
  uint64_t scratch_bytes_ = 0;
  std::string no_multicast_;
  std::shared_ptr<SharedMapping> page_;
  std::unique_ptr<const kernels::Planner> planner_;
  std::shared_ptr<Queue> queue_;
  std::shared_ptr<FailureReporter> reporter_;
  std::shared_ptr<const void> watch_;
  std::shared_ptr<Containment> containment_;  // Until it leaves.
  std::unique_ptr<MemorySharing> sharing_;    // Null unless the shape shares memory.

  std::atomic<bool> leaving_{false};
  std::atomic<bool> traps_{false};  // As the caller asked: the watchdog sets the page's word too.
  std::atomic<uint64_t> pad_bytes_{options_.pad_bytes};
  std::atomic<abi::DataType> weights_type_{abi::DataType::kNone};
  mutable std::mutex mutex_;  // Guards the rest.
  // While this rank is regrouping: its place in the next generation, once it has one.
  mutable std::shared_ptr<std::optional<v1::MemberId>> successor_;
  std::optional<WindowView> scratch_;
  std::shared_ptr<const void> reclaimer_pause_;
};

}  // namespace symm::client
