#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <vector>

#include "client/nccl/abi.h"
#include "client/nccl/bootstrap/endpoint.h"
#include "client/nccl/communicator/errors.h"
#include "client/nccl/communicator/gpu_context.h"
#include "platform/mutex.h"

namespace symm::nccl {

// What every rank of a communicator that was handed over knows of each other.
struct Peer {
  uint64_t daemon = 0;  // As in Applicant.
  Endpoint server;
};

struct Roster {
  uint64_t key = 0;  // Random, and the same on every rank.
  int rank = 0;
  std::vector<Peer> peers;

  int size() const { return static_cast<int>(peers.size()); }
  // Where the ranks meet to split or grow.
  const Endpoint& server() const { return peers[0].server; }
};

// One rank of a communicator in the real NCCL. Its methods may run on any thread, wait even if the
// communicator does not block, and throw.
class RealCommunicator {
 public:
  // Throws to give up a wait.
  using CheckWanted = std::function<void()>;
  // Calls the real NCCL, which puts a new communicator in `made`.
  using Derive = std::function<void(void* parent, void** made)>;

  RealCommunicator(int device, bool blocking, Roster roster)
      : context_(device), blocking_(blocking), roster_(std::move(roster)) {}

  const Roster& roster() const { return roster_; }
  // For the program's own calls, once it has been created.
  void* handle() const { return handle_; }

  void Create(const NcclId& id, const void* config, const CheckWanted& check);
  // A split or a shrink. `child` is null for a rank that gets none.
  void CreateChild(RealCommunicator* child, const Derive& derive);
  // The first is ready when the splits and shrinks that were asked for earlier have ended, and
  // the later ones wait until the second is dropped.
  std::pair<std::shared_future<void>, std::shared_ptr<std::promise<void>>> TakeTurn();

  NcclResult State();
  // Destroys or aborts it, unless that has been done. Gives the failure, and throws none.
  std::optional<Failure> End(bool abort);
  void Abort() { End(true); }

 private:
  void Use(const std::function<void()>& call);
  void AwaitReady(const CheckWanted& check);

  const GpuContext context_;
  const bool blocking_;
  const Roster roster_;
  void* handle_ = nullptr;
  void* no_child_ = nullptr;

  Mutex mutex_;
  bool ended_ SYMM_GUARDED_BY(mutex_) = false;
  std::shared_future<void> last_turn_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::nccl
