#include "client/nccl/bootstrap/process_server.h"

#include <unistd.h>

#include <memory>
#include <set>

#include "client/nccl/bootstrap/server.h"
#include "platform/mutex.h"
#include "platform/random.h"

namespace symm::nccl {
namespace {

struct ProcessServer {
  const pid_t owner = getpid();
  Mutex mutex;
  std::unique_ptr<BootstrapServer> server SYMM_GUARDED_BY(mutex);
  std::set<std::string> holders SYMM_GUARDED_BY(mutex);
};

// A forked child has neither its parent's thread nor its sockets, so it starts afresh.
ProcessServer& TheProcessServer() {
  static Mutex mutex;
  static ProcessServer* state = nullptr;
  const MutexLock lock(mutex);
  if (state == nullptr || state->owner != getpid()) state = new ProcessServer;
  return *state;
}

}  // namespace

Endpoint HoldProcessServer(const std::string& holder) {
  ProcessServer& state = TheProcessServer();
  const MutexLock lock(state.mutex);
  if (state.server == nullptr) {
    Endpoint endpoint = Endpoint::OfThisNode();
    endpoint.secret = RandomKey();
    state.server = std::make_unique<BootstrapServer>(endpoint);
  }
  state.holders.insert(holder);
  return state.server->endpoint();
}

Endpoint ProcessServerHeldBy(const std::string& holder) {
  ProcessServer& state = TheProcessServer();
  const MutexLock lock(state.mutex);
  return state.holders.contains(holder) ? state.server->endpoint() : Endpoint{};
}

void ReleaseProcessServer(const std::string& holder) {
  ProcessServer& state = TheProcessServer();
  const MutexLock lock(state.mutex);
  state.holders.erase(holder);
  if (state.holders.empty()) state.server.reset();
}

}  // namespace symm::nccl
