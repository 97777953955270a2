// Plays several clients against three daemons, which exchange their state through a store. Each
// sees it late, and its values get lost, go back to older ones, or are corrupted.

#include "tests/fuzz/actions.h"

namespace symm::fuzz {
namespace {

class UnreliableStore {
 public:
  explicit UnreliableStore(World& world) : world_(world) {}

  bool empty() const { return store_.entries.empty(); }

  // Usually enough turns of every node's thread for a set-up to pass between them.
  void Exchange() {
    const bool troubled = world_.input.OneIn(4);
    for (int turns = troubled ? world_.input.Below(4) : 4; turns > 0; --turns) {
      world_.now += daemon::JoinExchange::kBatching;
      for (Node& node : world_.nodes) {
        if (troubled && world_.input.OneIn(2)) continue;
        const bool renewed = !node.has_lease && !world_.input.OneIn(2);
        if (renewed) node.granted_at = world_.now;
        node.has_lease |= renewed;
        if (!troubled || renewed || world_.input.OneIn(2)) node.etcd.Read(store_);
        TakeTurn(node);
      }
    }
  }

  // Does harm to a node's keys, and lets another node see that before it is repaired.
  void Disturb() {
    Node& node = world_.nodes[world_.input.Below(world_.nodes.size())];
    ++store_.revision;
    const int harm = world_.input.Below(8);
    if (harm == 0) node.has_lease = false;
    for (const auto& [key, written] : node.etcd.written()) {
      if (harm < 2) {
        store_.entries.erase(key);
        continue;
      }
      std::string value = std::exchange(older_values_[key], written.value);
      if (harm == 2) value = written.value.substr(0, world_.input.Byte()) + world_.input.Bytes(2);
      if (harm > 3) value = Forge(written.desired);
      store_.entries[key] = {value, store_.revision};
    }
    Node& reader = world_.nodes[world_.input.Below(world_.nodes.size())];
    reader.etcd.Read(store_);
    TakeTurn(reader);
  }

 private:
  void TakeTurn(Node& node) {
    if (!node.has_lease) return;
    const auto is_up = [this](const std::string& name) {
      return std::ranges::any_of(world_.nodes, [&](const Node& other) {
        return other.etcd.node() == name && other.has_lease;
      });
    };
    const daemon::LeaseView leases{is_up, absl::Seconds(10), node.granted_at, node.granted_at};
    world_.reach.unreadable_keys += node.etcd.Step(store_, leases, world_.now) > 0 ? 1 : 0;
  }

  // A value that opens, as from a daemon with a fault.
  std::string Forge(const daemon::DesiredKey& desired) {
    v1::JoinState join;
    v1::Roster roster;
    v1::GroupState group;
    google::protobuf::Message* message = &roster;
    if (desired.name.ends_with("/join")) message = &join;
    if (desired.name.find("/group-") != std::string::npos) message = &group;
    Require(message->ParseFromString(desired.plain), "a key has the message that its name says");
    for (int fields = 1 + world_.input.Below(3); fields > 0; --fields) world_.input.Spoil(*message);
    world_.honest = false;
    return daemon::Wrap(daemon::Seal(desired.key, desired.name, message->SerializeAsString()));
  }

  World& world_;
  daemon::Folder store_;
  std::map<std::string, std::string> older_values_;  // By key.
};

}  // namespace

void FuzzCluster(std::span<const uint8_t> bytes, Reach& reach) {
  const size_t descriptors = CountOpenDescriptors();
  {
    Input input(bytes);
    World world(input, reach, 3);
    UnreliableStore store(world);
    world.exchange = [&] { store.Exchange(); };
    while (!input.empty()) {
      TakeAnyAction(world);
      if (input.OneIn(8)) store.Disturb();
      store.Exchange();
    }
    Finish(world);
    Require(store.empty(), "no key is left when every client has gone");
  }
  Require(CountOpenDescriptors() == descriptors, "no descriptor leaks");
}

}  // namespace symm::fuzz
