// Joining, splitting, regrouping and going.

#include "tests/fuzz/actions.h"

namespace symm::fuzz {
namespace {

void CheckAgreement(const World& world, const v1::JoinReply& joined) {
  for (const auto& rank : world.ranks) {
    if (!world.clustered() || !world.honest || rank->group.secret() != joined.secret()) continue;
    Require(rank->group.generation() == joined.generation() &&
                std::ranges::equal(rank->group.ranks(), joined.ranks(), daemon::SameRequest),
            "every node makes the same group");
  }
}

// Deposits a status page for the request, and returns what takes the reply.
daemon::Reply<v1::JoinReply> PrepareJoin(World& world, Actor& actor, ClientId caller,
                                         v1::JoinRequest& request) {
  const auto page = std::make_shared<Page>();
  if (request.key() == 0) request.set_key(++world.last_key);
  request.set_timeout_ms(kTimeoutMs);
  request.mutable_device()->set_uuid("GPU-" + std::to_string(&actor - world.actors.data()));
  request.set_status_page_ticket(world.Deposit(actor.client, *page));
  actor.joining[request.key()] = request;
  return world.Expect<v1::JoinReply>(caller, [&world, &actor, page, request](const auto& reply) {
    // A reply can be lost with its daemon.
    if (reply.status() == Registry::Stopping() || world.input.OneIn(32)) return;
    actor.joining.erase(request.key());
    if (!reply.ok() || reply->group_id() == 0) return;
    ++(request.has_succession() ? world.reach.regroupings : world.reach.groups);
    world.ranks.push_front(std::make_shared<Rank>(Rank{&actor, *reply, page}));
    world.reach.groups_across_nodes += world.ranks.front()->spans_nodes() ? 1 : 0;
    CheckAgreement(world, *reply);
  });
}

}  // namespace

void SendJoin(World& world, Actor& actor, v1::JoinRequest request, bool shrink) {
  const auto reply = PrepareJoin(world, actor, actor.client, request);
  world.input.MaybeSpoil(request);
  world.DaemonOf(actor.client)
      .Serve(shrink ? daemon::HandleShrink : daemon::HandleJoin, actor.client, request, world.now,
             reply);
}

void Join(World& world) {
  v1::JoinRequest request;
  request.set_name(world.AnyName());
  request.set_size(1 + world.input.Below(4));
  if (world.input.OneIn(4)) request.set_launch(world.AnyName());
  request.set_may_replace(world.input.OneIn(2));
  const int skipped = world.input.OneIn(4) ? world.input.Byte() : 0;
  for (int rank = 0; rank < request.size(); ++rank) {
    request.set_rank(rank);
    if (((skipped >> rank) & 1) == 0)
      SendJoin(world, world.input.OneIn(8) ? world.AnyActor() : world.actors[rank], request);
  }
}

void Regroup(World& world) {
  const bool shrink = !world.input.OneIn(3);
  const int excluded = world.input.OneIn(2) ? world.input.Below(4) : -1;
  for (const auto& rank : world.SomeRanks()) {
    v1::JoinRequest request;
    request.set_name(rank->group.name());
    request.set_size(rank->group.ranks_size());
    request.set_rank(rank->group.rank());
    *request.mutable_succession()->mutable_member() = rank->id();
    if (excluded >= 0) request.mutable_succession()->add_exclude(excluded);
    SendJoin(world, *rank->actor, request, shrink != world.input.OneIn(32));
  }
}

void Split(World& world) {
  for (const auto& rank : world.SomeRanks()) {
    v1::SplitRequest request;
    *request.mutable_member() = rank->id();
    request.set_number(++rank->splits);
    request.set_color(world.input.Below(3) - 1);
    const ClientId caller = world.Caller(*rank);
    const auto reply = PrepareJoin(world, *rank->actor, caller, *request.mutable_join());
    world.input.MaybeSpoil(request);
    world.DaemonOf(caller).Serve(daemon::HandleSplit, caller, request, world.now, reply);
  }
}

void Depart(World& world) {
  const bool abort = world.input.OneIn(3);
  for (const auto& rank : world.SomeRanks()) {
    v1::ChannelRequest::Rank request;
    request.set_group_id(rank->group.group_id());
    request.set_rank(rank->group.rank());
    request.set_keeps_windows(!abort && world.input.OneIn(2));
    world.input.MaybeSpoil(request);
    const ClientId caller = world.Caller(*rank);
    world.DaemonOf(caller)
        .Serve(abort ? daemon::HandleAbort : daemon::HandleLeave, caller, request, world.now)
        .IgnoreError();
    if (world.input.OneIn(2)) std::erase(world.ranks, rank);
  }
}

// Of a join that may be under way, or in place of a request that was never made.
void Withdraw(World& world) {
  using Withdrawal = v1::ChannelRequest::Withdraw;
  Withdrawal withdrawal;
  withdrawal.set_kind(static_cast<Withdrawal::Kind>(world.input.Below(Withdrawal::Kind_ARRAYSIZE)));
  withdrawal.set_name(world.AnyName());
  withdrawal.set_size(1 + world.input.Below(4));
  withdrawal.set_rank(world.input.Below(withdrawal.size()));
  const Actor* actor = &world.AnyActor();
  if (withdrawal.kind() != Withdrawal::JOIN && !world.ranks.empty()) {
    Rank& rank = *world.ranks[world.input.Below(world.ranks.size())];
    actor = rank.actor;
    withdrawal.set_group_id(rank.group.group_id());
    withdrawal.set_rank(rank.group.rank());
    uint64_t& count = withdrawal.kind() == Withdrawal::SPLIT ? rank.splits : rank.offers;
    withdrawal.set_number(world.input.OneIn(2) ? ++count : count);
  }
  const bool is_new = actor->joining.empty() || world.input.OneIn(2);
  withdrawal.set_key(is_new ? ++world.last_key : actor->joining.rbegin()->first);
  world.input.MaybeSpoil(withdrawal);
  world.DaemonOf(actor->client)
      .Serve(daemon::HandleWithdraw, actor->client, withdrawal, world.now)
      .IgnoreError();
}

void Die(World& world) {
  Actor& actor = world.AnyActor();
  if (actor.client == 0 ||
      world.DaemonOf(actor.client).Disconnect(actor.client, world.now, world.input.OneIn(2))) {
    world.lingering.push_back(actor.process());
  }
  actor.client = 0;
  if (!world.input.OneIn(4)) world.Respawn(actor);
}

}  // namespace symm::fuzz
