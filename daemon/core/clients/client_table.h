#pragma once

#include <absl/time/time.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/core/clients/quotas.h"
#include "daemon/core/clients/recent_keys.h"
#include "daemon/core/find_or_null.h"
#include "daemon/core/member.h"
#include "daemon/core/outbox.h"

namespace symm::daemon {

// One connection.
struct Client {
  Namespace space;
  pid_t pid = 0;
  std::string program;
  std::string token;
  absl::Time connected;
  uint64_t instance = 0;
  bool admin = false;
  ClientId id = 0;
  std::map<uint64_t, HeldFd> deposits = {};  // By ticket.
  RecentKeys set_ups = {};                   // Whose request, or withdrawal, has been taken.

  // Both spend the ticket.
  absl::StatusOr<HeldFd> TakeDescriptor(uint64_t ticket);
  absl::StatusOr<std::unique_ptr<SharedMapping>> TakeStatusPage(uint64_t ticket);

  Process process() const { return {space.uid, instance}; }
  bool Sees(const Namespace& other) const { return admin || space == other; }
  QualifiedName Qualify(const std::string& name, const std::string& launch) const {
    return {space, name, {}, space.job_key.empty() ? launch : ""};
  }
};

// As a viewer, the daemon itself. It sees what an administrator does.
inline constexpr ClientId kDaemon = 0;

// The connected clients, and the descriptors that they have on deposit.
class ClientTable {
 public:
  static constexpr size_t kMaxDeposits = 1024;

  ClientTable(const QuotaMeter& quotas, Counters& counters)
      : quotas_(quotas), last_id_(counters.client) {}

  absl::StatusOr<ClientId> Add(Client client);
  // Closes its deposits.
  void Remove(ClientId id);

  // Each is null if there is none.
  Client* Find(ClientId id) { return FindOrNull(clients_, id); }
  const Client* Find(ClientId id) const { return FindOrNull(clients_, id); }
  const Client* FindByToken(const std::string& token) const { return FindIn(by_token_, token); }
  const Client* FindByProcess(const Process& process) const { return FindIn(by_process_, process); }

  // Returns a ticket for each.
  absl::StatusOr<std::vector<uint64_t>> Deposit(Client& client, std::vector<HeldFd> descriptors);

  // The viewer is a connected client, or kDaemon.
  bool IsAdmin(ClientId viewer) const { return viewer == kDaemon || clients_.at(viewer).admin; }
  bool Sees(ClientId viewer, const Namespace& space) const {
    return viewer == kDaemon || clients_.at(viewer).Sees(space);
  }

  auto begin() const { return clients_.begin(); }
  auto end() const { return clients_.end(); }

 private:
  const Client* FindIn(const auto& index, const auto& key) const {
    const ClientId* id = FindOrNull(index, key);
    return id != nullptr ? Find(*id) : nullptr;
  }

  const QuotaMeter& quotas_;
  uint64_t& last_id_;
  std::map<ClientId, Client> clients_;
  std::map<std::string, ClientId> by_token_;
  std::map<Process, ClientId> by_process_;
  uint64_t next_ticket_ = 1;
};

}  // namespace symm::daemon
