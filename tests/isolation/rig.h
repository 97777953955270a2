// A daemon that several users share, and clients that speak the protocol without the library.
#pragma once

#include "client/src/session/connection/daemon_stub.h"
#include "platform/shared_memory.h"
#include "proto/rules.h"
#include "tests/client/fixture.h"

// Skips the test, visibly, unless it can act as other users.
#define SYMM_REQUIRE_OTHER_USERS()                                                          \
  if (const std::string obstacle = ::symm::test::ObstacleToOtherUsers(); !obstacle.empty()) \
  GTEST_SKIP() << obstacle

namespace symm::test {

using client::DaemonStub;
using enum absl::StatusCode;

// These need no account.
inline constexpr uid_t kAlice = 61001;
inline constexpr uid_t kBob = 61002;

// Empty if there is none.
std::string ObstacleToOtherUsers();
// A command that runs `command` as that user.
std::vector<std::string> Under(uid_t uid, std::vector<std::string> command);

// Sockets that this process connects meanwhile are that user's.
class ScopedUid {
 public:
  explicit ScopedUid(uid_t uid);
  ScopedUid(const ScopedUid&) = delete;
  ScopedUid& operator=(const ScopedUid&) = delete;
  ~ScopedUid();

 private:
  uid_t before_ = geteuid();
};

// A connection to the handle channel that keeps no rule unless it is told to.
class RawChannel {
 public:
  explicit RawChannel(UniqueFd socket) : socket_(std::move(socket)) {}

  static v1::ChannelRequest Hello(const std::string& job_key = "");
  static v1::ChannelRequest Deposit();

  int fd() const { return socket_.get(); }
  absl::Status Send(const v1::ChannelRequest& request, const std::vector<int>& fds = {}) const;
  // kUnavailable once the daemon has hung up.
  absl::StatusOr<v1::ChannelReply> Read() const;
  absl::StatusOr<v1::ChannelReply> Ask(const v1::ChannelRequest& request,
                                       const std::vector<int>& fds = {}) const;

 private:
  UniqueFd socket_;
};

// Waits for the daemon to hang up, and reads nothing.
bool IsHungUp(int socket);
// Unlike SendPacket, it keeps to no limit.
void SendAnyhow(int socket, std::string bytes, const std::vector<int>& fds);
// Its last close would wait for an hour. The other end, on the loopback, goes in `far_end`.
UniqueFd LingeringSocket(std::vector<UniqueFd>& far_end);

UniqueFd NewPage();
// Each deposits `memory` for the request.
v1::JoinRequest JoinRequest(DaemonStub& link, const UniqueFd& memory, const std::string& name,
                            int size = 1, int rank = 0);
v1::RendezvousRequest OfferRequest(DaemonStub& link, const UniqueFd& memory,
                                   const v1::JoinReply& group, uint64_t number);
v1::KeepRequest KeepRequest(DaemonStub& link, const UniqueFd& memory, const std::string& name);
// For a page that is on deposit.
v1::KeepRequest KeepRequest(uint64_t ticket, const std::string& name);

class SharedNode {
 public:
  explicit SharedNode(std::vector<std::string> flags = {});

  Daemon& daemon() { return daemon_; }
  Environment environment() const;

  UniqueFd Dial(const char* socket, uid_t uid = geteuid()) const;
  RawChannel Channel(uid_t uid = geteuid()) const { return RawChannel(Dial(kChannelSocket, uid)); }
  absl::StatusOr<std::unique_ptr<DaemonStub>> Open(uid_t uid = geteuid(),
                                                   const std::string& job_key = "") const;
  Client Connect(uid_t uid) const;
  Outcome Ctl(uid_t uid, std::vector<std::string> arguments, Environment extra = {}) const;

  // Whether a new client of that user can run an all-reduce: empty, or what went wrong.
  std::string TryAJob(uid_t uid = geteuid()) const;
  // What `act` sends and closes is gone from this process before the daemon sees any of it.
  void WhileStopped(const std::function<void()>& act);

 private:
  TempDir admin_dir_;
  Daemon daemon_;
};

}  // namespace symm::test
