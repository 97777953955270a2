#include "tests/fuzz/actions.h"

#include "daemon/core/inspect/listing.h"

namespace symm::fuzz {

void TakeAnyAction(World& world) {
  constexpr size_t kMaxRanksAlive = 48;
  using Action = void (*)(World&);
  constexpr std::array<Action, 22> kActions = {
      Join,    Join,     MakeWindow, Offer,  Confirm,  Fetch,   Multicast, Split,
      Regroup, Release,  Depart,     Die,    Retain,   Operate, Scribble,  List,
      Watch,   PassTime, Restart,    Return, Withdraw, Export};
  if (world.ranks.size() > kMaxRanksAlive) world.ranks.resize(kMaxRanksAlive);
  kActions[world.input.Below(kActions.size())](world);
}

void Finish(World& world) {
  for (const Actor& actor : world.actors)
    world.DaemonOf(actor.client).Disconnect(actor.client, world.now);
  for (Node& node : world.nodes) {
    for (uint64_t instance = 1; instance <= world.last_instance; ++instance) {
      for (const uid_t uid : {0, 1}) node.registry->Exited({uid, instance}, world.now);
    }
    Require(node.unanswered == 0, "every request is answered once its client has gone");
  }
  for (int turn = 0; turn < (world.clustered() ? 4 : 2); ++turn) {
    world.now += absl::Hours(400 * 24);
    for (Node& node : world.nodes) node.registry->Expire(world.now);
    world.exchange();
  }
  for (Node& node : world.nodes) {
    const v1::StatusReply status = *node.registry->List(kDaemon, world.now, daemon::Summarise);
    Require(status.clients() + status.groups() + status.allocations() + status.descriptors() +
                    status.retained_buffers() ==
                0,
            "nothing is left when every client has gone");
    Require(node.stored.empty(), "nothing stays stored after its buffer has gone");
    Require(node.registry->Expire(world.now) == absl::InfiniteFuture(), "an empty daemon sleeps");
  }
}

}  // namespace symm::fuzz
