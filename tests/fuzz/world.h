// The daemons and clients that the core and cluster fuzzers play with.
#pragma once

#include <algorithm>
#include <deque>

#include "daemon/core/registry.h"
#include "platform/shared_memory.h"
#include "tests/fuzz/fake_etcd.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace symm::fuzz {

using daemon::ClientId;
using daemon::kDaemon;
using daemon::Registry;

inline constexpr uint64_t kTimeoutMs = 10'000;
inline constexpr uint64_t kBytes = abi::kStatusPageBytes;
inline constexpr std::array kNames = {"a", "b"};

struct Page {
  UniqueFd fd = *CreateSealedMemory("page", kBytes);
  SharedMapping mapping = *SharedMapping::Map(fd.get(), kBytes);
};

struct Node {
  explicit Node(const std::string& name) : etcd(name) {}

  std::unique_ptr<Registry> registry;
  daemon::FakeEtcdClient etcd;
  uint64_t state_id = 1;
  std::map<uint64_t, std::pair<v1::RetainedRecord, UniqueFd>> stored;
  int unanswered = 0;
  bool has_lease = true;
  absl::Time granted_at = absl::InfinitePast();
};

struct Actor {
  daemon::Namespace space;
  bool admin = false;
  uint64_t instance = 0;
  ClientId client = 0;                               // 0 while it is not connected.
  std::map<uint64_t, v1::JoinRequest> joining = {};  // By key.
  std::vector<v1::RetainedBuffer> retained = {};

  daemon::Process process() const { return {space.uid, instance}; }
};

struct Rank {
  Actor* actor;
  v1::JoinReply group;
  std::shared_ptr<Page> page;
  uint64_t offers = 0;
  uint64_t splits = 0;
  uint64_t exchanges = 0;
  int multicast_step = 0;
  std::set<uint64_t> windows = {};

  bool spans_nodes() const { return !group.ranks(group.rank()).node().empty(); }
  v1::MemberId id() const {
    v1::MemberId member;
    member.set_group_id(group.group_id());
    member.set_rank(group.rank());
    return member;
  }
};

// The clients are spread over the nodes.
struct World {
  World(Input& choices, Reach& reached, int node_count);

  bool clustered() const { return nodes.size() > 1; }
  Node& NodeOf(const Actor& actor) { return nodes[(&actor - actors.data()) % nodes.size()]; }
  // The nodes count their IDs together, so one names its client.
  Node& NodeOf(ClientId client) { return NodeOf(ActorOf(client)); }
  Registry& DaemonOf(ClientId client) { return *NodeOf(client).registry; }
  const Actor& ActorOf(ClientId client) const {
    return *std::ranges::find(actors, client, &Actor::client);
  }
  void StartDaemon(Node& node, std::set<daemon::Process> absent);
  void Connect(Actor& actor);
  void Respawn(Actor& actor);
  Actor& AnyActor() { return actors[input.Below(actors.size())]; }
  const char* AnyName() { return kNames[input.Below(kNames.size())]; }
  // Usually the owner.
  ClientId Caller(const Rank& rank) { return (input.OneIn(64) ? AnyActor() : *rank.actor).client; }
  // Usually all the ranks of one group.
  std::vector<std::shared_ptr<Rank>> SomeRanks();
  uint64_t Deposit(ClientId client, const Page& page);

  template <typename Message>
  daemon::Reply<Message> Expect(ClientId caller,
                                std::function<void(const absl::StatusOr<Message>&)> then = {}) {
    Node& node = NodeOf(caller);
    ++node.unanswered;
    return [&node, then = std::move(then),
            answered = std::make_shared<bool>()](const absl::StatusOr<Message>& result) {
      Require(!std::exchange(*answered, true), "no request is answered twice");
      --node.unanswered;
      if (then) then(result);
    };
  }

  Input& input;
  Reach& reach;
  absl::Time now = absl::UnixEpoch() + absl::Hours(1);
  daemon::Quotas quotas;
  daemon::Counters counters;
  uint64_t last_instance = 0;
  uint64_t last_key = 0;
  bool honest = true;  // Whether the nodes have heard only the truth of each other.
  std::array<Actor, 7> actors = {
      {{{1, ""}}, {{1, ""}}, {{1, ""}}, {{1, ""}}, {{1, "key"}}, {{0, ""}}, {{0, ""}, true}}};
  std::map<uint64_t, daemon::Namespace> spaces;  // By instance.
  std::deque<std::shared_ptr<Rank>> ranks;       // The newest first.
  std::vector<daemon::Process> lingering;
  std::vector<std::pair<Node*, daemon::MulticastOrder>> orders;
  std::deque<Node> nodes;
  // Lets the nodes hear from each other.
  std::function<void()> exchange = [] {};
};

}  // namespace symm::fuzz
