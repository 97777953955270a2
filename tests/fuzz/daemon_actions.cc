// What happens to a daemon: time passes, it restarts, and its clients return.

#include "tests/fuzz/actions.h"

namespace symm::fuzz {
namespace {

void SayOverdue(World& world) {
  const auto say = [&](const Actor& actor, uint64_t key, uint64_t group_id) {
    v1::ChannelRequest::Overdue overdue;
    overdue.set_key(key);
    overdue.set_group_id(group_id);
    world.DaemonOf(actor.client)
        .Serve(daemon::HandleOverdue, actor.client, overdue, world.now)
        .IgnoreError();
  };
  for (const Actor& actor : world.actors) {
    for (const auto& [key, join] : actor.joining) say(actor, key, 0);
  }
  for (const auto& rank : world.ranks) say(*rank->actor, 0, rank->group.group_id());
}

void Tell(World& world, const Actor& actor, v1::AnnounceRequest request) {
  world.input.MaybeSpoil(request);
  const bool heard = world.DaemonOf(actor.client).Announce(actor.client, request, world.now).ok();
  world.reach.announcements += heard && request.has_membership() ? 1 : 0;
}

void AnnounceRank(World& world, const Actor& actor, const Rank& rank) {
  v1::AnnounceRequest request;
  v1::AnnounceRequest::Membership& membership = *request.mutable_membership();
  *membership.mutable_group() = rank.group;
  if (!world.input.OneIn(8))
    membership.set_status_page_ticket(world.Deposit(actor.client, *rank.page));
  membership.set_abort(static_cast<abi::StatusPage*>(rank.page->mapping.data())->abort);
  membership.mutable_splits()->set_last(rank.splits);
  membership.mutable_rendezvous()->set_last(rank.offers - 1);
  if (!rank.windows.contains(rank.offers - 1)) {
    membership.mutable_rendezvous()->add_open(rank.offers - 1);
  }
  Tell(world, actor, request);
  *request.mutable_windows()->mutable_member() = rank.id();
  for (const uint64_t number : rank.windows) {
    v1::AnnounceRequest::Window& window = *request.mutable_windows()->add_windows();
    window.set_number(number);
    window.set_id(number + 1);
    window.set_name("kv");
    window.set_kind(v1::HANDLE_KIND_MEMFD);
    window.set_multicast(world.input.OneIn(4));
  }
  Tell(world, actor, request);
}

void Announce(World& world, Actor& actor) {
  if (actor.client == 0) world.Connect(actor);
  for (const auto& rank : std::vector(world.ranks.begin(), world.ranks.end())) {
    if (rank->actor == &actor || world.input.OneIn(64)) AnnounceRank(world, actor, *rank);
  }
  v1::AnnounceRequest request;
  for (const v1::RetainedBuffer& buffer : actor.retained) {
    *request.mutable_retained()->mutable_buffer() = buffer;
    request.mutable_retained()->set_ticket(world.Deposit(actor.client, Page()));
    Tell(world, actor, request);
  }
  if (world.input.OneIn(16)) return;
  request.mutable_done();
  for (const auto& [key, join] : actor.joining) request.mutable_done()->add_joining(key);
  Tell(world, actor, request);
  for (const auto& [key, join] : std::exchange(actor.joining, {})) {
    SendJoin(world, actor, join, join.has_succession() && !world.input.OneIn(3));
  }
}

}  // namespace

void PassTime(World& world) {
  if (world.input.OneIn(2)) {
    for (const auto& process : std::exchange(world.lingering, {})) {
      for (Node& node : world.nodes) node.registry->Exited(process, world.now);
    }
  }
  world.now += absl::Milliseconds(100) * world.input.Byte();
  if (!world.input.OneIn(8)) SayOverdue(world);
  for (Node& node : world.nodes) {
    // What one call fails can settle something else, which the next then clears away.
    absl::Time next = world.now;
    for (int turn = 0; turn < 4 && next <= world.now; ++turn)
      next = node.registry->Expire(world.now);
    Require(next > world.now, "the event loop does not spin");
  }
}

void Return(World& world) { Announce(world, world.AnyActor()); }

void Restart(World& world) {
  Node& node =
      world.clustered() ? world.nodes[world.input.Below(world.nodes.size())] : world.nodes.front();
  node.registry->Close();
  Require(node.unanswered == 0, "closing answers every request");
  world.honest &= !world.clustered();  // Announcements get spoilt.
  std::set<daemon::Process> absent(world.lingering.begin(), world.lingering.end());
  for (Actor& actor : world.actors) {
    if (&world.NodeOf(actor) != &node) continue;
    actor.client = 0;
    if (!world.input.OneIn(16)) absent.insert(actor.process());
  }
  if (world.input.OneIn(4)) ++node.state_id;
  if (world.input.OneIn(8) && !world.clustered())
    world.counters = {.client = world.counters.client};
  world.StartDaemon(node, std::move(absent));
  for (auto& [id, entry] : std::exchange(node.stored, {})) {
    UniqueFd copy(dup(entry.second.get()));
    Require(node.registry->Restore(entry.first, std::move(copy), world.now).ok(),
            "what one daemon stores, the next takes");
    node.stored[id] = std::move(entry);
  }
  for (Actor& actor : world.actors) {
    if (&world.NodeOf(actor) == &node && !world.input.OneIn(4)) Announce(world, actor);
  }
}

}  // namespace symm::fuzz
