#include "client/nccl/handover/join_attempt.h"

#include <absl/strings/match.h>
#include <unistd.h>

#include <thread>

#include "client/nccl/communicator/process.h"
#include "platform/environment.h"
#include "platform/text.h"

namespace symm::nccl {
namespace {

constexpr const char* kHandedOver = "its communicator goes to the real NCCL";

// Daemons with etcd act as one, and are relied on to do so within what counts as a node.
uint64_t DaemonKey() {
  const symm_client_info_t info = TheClient().info();
  const std::string id = info.node_id;  // The boot ID, and then the directory's device and inode.
  const std::string directory = id.substr(id.rfind('-', id.rfind('-') - 1));
  // The result crosses the network, so it gives away little of the job key.
  const size_t job = std::hash<std::string>()(env::Get(env::kJobKey).value_or("")) % 65536;
  return 1 | std::hash<std::string>()(absl::StrFormat("%d %d %d %s", ThisNode(), geteuid(), job,
                                                      info.across_nodes != 0 ? "" : directory));
}

// As opposed to a mistake, a death or a deadline, which the real NCCL would not cure.
bool IsLimitOfSymm(const Exception& error) {
  return error.result() == SYMM_ERROR_UNSUPPORTED || error.result() == SYMM_ERROR_OUT_OF_MEMORY ||
         error.result() == SYMM_ERROR_PERMISSION || error.result() == SYMM_ERROR_SYSTEM;
}

}  // namespace

std::chrono::milliseconds JoinTimeout() {
  return env::Get(env::kTimeout).has_value() ? std::chrono::days(0) : std::chrono::days(365);
}

Applicant::Applicant(std::shared_ptr<Communicator> created, Meeting at, int own_rank, int ranks)
    : communicator(std::move(created)), meeting(std::move(at)), rank(own_rank), size(ranks) {
  try {
    daemon = DaemonKey();
  } catch (const Exception& error) {
    if (error.result() == SYMM_ERROR_INVALID_ARGUMENT) throw;
    no_daemon = Caught();
  }
}

JoinAttempt::JoinAttempt(Applicant applicant)
    : applicant_(std::move(applicant)),
      objection_(applicant_.no_daemon),
      bootstrap_(applicant_.meeting.server) {
  if (!objection_.has_value() && applicant_.size <= SYMM_MAX_RANKS) StartJoin();
  Post();
}

void JoinAttempt::StartJoin() {
  Communicator& communicator = *applicant_.communicator;
  // The key keeps apart the ranks that the bootstrap takes to be apart, whatever daemon they have.
  GroupOptions options{absl::StrFormat("%s-%08x", applicant_.meeting.name, applicant_.daemon >> 32),
                       applicant_.rank, applicant_.size, communicator.device()};
  options.max_blocks = communicator.config().max_blocks;
  options.flags = communicator.config().flags;
  options.timeout = JoinTimeout();
  try {
    pending_ = std::make_shared<PendingGroup>(TheClient().StartJoin(options));
    communicator.SetPendingJoin(pending_);
  } catch (const Exception& error) {
    if (!IsLimitOfSymm(error)) throw;
    objection_ = Caught();
  }
}

void JoinAttempt::Post() {
  bootstrap_.Post({.topic = applicant_.meeting.Topic("join"),
                   .daemon = pending_ != nullptr ? applicant_.daemon : 0,
                   .rank = applicant_.rank,
                   .size = applicant_.size},
                  objection_.has_value() ? objection_->what() : "");
}

std::optional<Group> JoinAttempt::PollJoin() {
  if (pending_ == nullptr || !pending_->WaitFor(kBootstrapTick)) return std::nullopt;
  try {
    return std::exchange(pending_, nullptr)->Finish();
  } catch (const Exception& error) {
    if (IsLimitOfSymm(error)) {
      objection_ = Caught();
    } else if (absl::StrContains(error.what(), kHandedOver)) {
      // A peer has had its answer first, or this is left from the last use of NCCL_COMM_ID.
      std::this_thread::sleep_for(kBootstrapTick);
      StartJoin();
    } else {
      throw;
    }
  }
  if (pending_ == nullptr) Post();
  return std::nullopt;
}

std::optional<BootstrapClient::Records> JoinAttempt::PollBootstrap() {
  const Meeting& meeting = applicant_.meeting;
  if (!unreachable_.has_value()) {
    try {
      return bootstrap_.Poll(pending_ != nullptr ? std::chrono::milliseconds(0) : kBootstrapTick);
    } catch (const BootstrapClient::Unreachable& failure) {
      if (!meeting.server_starts_late) unreachable_ = failure;
      if (pending_ == nullptr) std::this_thread::sleep_for(kBootstrapTick);
    }
  }
  // Ranks on one daemon need no server, so it may have stopped, or have had no network.
  const bool may_join = pending_ != nullptr && applicant_.MayBeLocal();
  if (!unreachable_.has_value() || may_join) return std::nullopt;
  if (!objection_.has_value()) throw *unreachable_;
  Throw(objection_->result(), "%s; the real NCCL cannot take over: %s", objection_->what(),
        unreachable_->what());
}

Failure JoinAttempt::ReasonIn(const BootstrapClient::Records& objections) const {
  if (objection_.has_value()) return *objection_;
  if (applicant_.size > SYMM_MAX_RANKS) {
    return {kNcclInvalidUsage,
            absl::StrFormat("%d ranks are more than %d", applicant_.size, SYMM_MAX_RANKS)};
  }
  for (int rank = 0; rank < applicant_.size; ++rank) {
    if (objections[rank].empty()) continue;
    return {kNcclInvalidUsage, absl::StrFormat("rank %d: %s", rank, Printable(objections[rank]))};
  }
  return {kNcclInvalidUsage, "the ranks are not all on one daemon"};
}

std::variant<Group, Failure> JoinAttempt::Finish() {
  while (true) {
    if (std::optional<Group> group = PollJoin()) return *std::move(group);
    applicant_.communicator->CheckWanted();
    if (const auto objections = PollBootstrap()) {
      if (pending_ != nullptr) std::exchange(pending_, nullptr)->Cancel(kHandedOver);
      return ReasonIn(*objections);
    }
  }
}

}  // namespace symm::nccl
