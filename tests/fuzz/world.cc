#include "tests/fuzz/world.h"

namespace symm::fuzz {

World::World(Input& choices, Reach& reached, int node_count) : input(choices), reach(reached) {
  if (input.OneIn(8)) quotas = {5, 3, 8, 12, 10, 1, 2 * kBytes, absl::Seconds(30)};
  for (int node = 0; node < node_count; ++node) nodes.emplace_back("n" + std::to_string(node));
  for (Node& node : nodes) StartDaemon(node, {});
  for (Actor& actor : actors) {
    // Ranks of different nodes meet only under a job key.
    if (clustered() && actor.space.uid == 1) actor.space.job_key = "key";
    Respawn(actor);
  }
}

void World::StartDaemon(Node& node, std::set<daemon::Process> absent) {
  daemon::Hooks hooks;
  hooks.make_multicast = [this, &node](const auto& order) { orders.emplace_back(&node, order); };
  hooks.journal = [](const v1::Event& event) {
    Require(IsPrintable(event.text()), "an event is printable");
  };
  hooks.keep = [&node](const v1::RetainedRecord& record, int fd) {
    node.stored[record.id()] = {record, UniqueFd(dup(fd))};
  };
  hooks.forget = [&node](uint64_t id) { node.stored.erase(id); };
  node.registry = std::make_unique<Registry>(
      hooks, quotas, daemon::SavedState{node.state_id, std::move(absent), &counters});
  if (clustered()) node.etcd.Attach(*node.registry);
}

void World::Connect(Actor& actor) {
  const std::string token = std::to_string(counters.client);
  actor.client =
      NodeOf(actor)
          .registry->Connect({actor.space, 100, "fuzz", token, now, actor.instance, actor.admin})
          .value_or(0);
}

void World::Respawn(Actor& actor) {
  std::erase_if(ranks, [&](const auto& rank) { return rank->actor == &actor; });
  actor = {actor.space, actor.admin, ++last_instance};
  spaces[actor.instance] = actor.space;
  Connect(actor);
}

std::vector<std::shared_ptr<Rank>> World::SomeRanks() {
  if (ranks.empty()) return {};
  const std::string secret = ranks[input.Below(ranks.size())]->group.secret();
  const int skipped = input.OneIn(4) ? input.Byte() : 0;
  std::vector<std::shared_ptr<Rank>> chosen;
  for (const auto& rank : ranks) {
    if (rank->group.secret() == secret && ((skipped >> (rank->group.rank() % 8)) & 1) == 0) {
      chosen.push_back(rank);
    }
  }
  return chosen;
}

uint64_t World::Deposit(ClientId client, const Page& page) {
  std::vector<UniqueFd> descriptors;
  descriptors.emplace_back(dup(page.fd.get()));
  return DaemonOf(client)
      .Deposit(client, std::move(descriptors))
      .value_or(std::vector{0UL})
      .front();
}

}  // namespace symm::fuzz
