#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "client/nccl/bootstrap/client.h"
#include "client/nccl/communicator/communicator.h"
#include "client/nccl/communicator/unique_id.h"

namespace symm::nccl {

// How often a wait on the bootstrap looks at anything else.
inline constexpr std::chrono::milliseconds kBootstrapTick{20};

// NCCL waits for a late rank however long it takes, so there is none unless SYMM_TIMEOUT sets one.
std::chrono::milliseconds JoinTimeout();

// One rank of a communicator that is to be created.
struct Applicant {
  // Connects to the daemon, if there is one. Throws only for a bad setting.
  Applicant(std::shared_ptr<Communicator> created, Meeting at, int own_rank, int ranks);

  // Whether the ranks may all be on the ID's node, and so have no need of the server.
  bool MayBeLocal() const { return meeting.on_this_node && !MustSpanNodes(size); }

  std::shared_ptr<Communicator> communicator;
  Meeting meeting;
  int rank;
  int size;
  uint64_t daemon = 0;  // Equal for the ranks that a join can bring together.
  std::optional<Failure> no_daemon;
};

// Finds out, alike on every rank and with no deadline, whether symm can serve a communicator.
//
// A rank joins at its daemon, and meanwhile tells the bootstrap server which daemon that is. If the
// ranks share one, the join ends and the server never answers. Otherwise no join can end, and the
// server answers when the last rank has arrived. A rank that symm cannot serve names no daemon.
class JoinAttempt {
 public:
  // Waits for nobody.
  explicit JoinAttempt(Applicant applicant);

  // The group, or why the ranks must use the real NCCL. Throws if they can have neither.
  std::variant<Group, Failure> Finish();

 private:
  void StartJoin();
  std::optional<Group> PollJoin();
  std::optional<BootstrapClient::Records> PollBootstrap();
  void Post();
  Failure ReasonIn(const BootstrapClient::Records& objections) const;

  const Applicant applicant_;
  std::shared_ptr<PendingGroup> pending_;
  std::optional<Failure> objection_;  // Why symm cannot serve this rank.
  BootstrapClient bootstrap_;
  std::optional<Failure> unreachable_;
};

}  // namespace symm::nccl
