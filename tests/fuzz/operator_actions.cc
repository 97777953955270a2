// Listing, watching and aborting, and what a client can make those show.

#include <cstring>

#include "daemon/core/inspect/listing.h"
#include "tests/fuzz/actions.h"

namespace symm::fuzz {

void Operate(World& world) {
  v1::Selector selector;
  selector.set_name(world.AnyName());
  world.input.MaybeSpoil(selector);
  const ClientId client = world.AnyActor().client;
  (world.input.OneIn(2)
       ? world.DaemonOf(client).Serve(daemon::HandleDrop, client, selector, world.now)
       : world.DaemonOf(client).Serve(daemon::HandleAbortGroup, client, selector, world.now))
      .IgnoreError();
}

void List(World& world) {
  const Actor& actor = world.AnyActor();
  if (actor.client == 0) return;
  const auto check = [&](const auto& entries) {
    for (const auto& entry : entries) {
      Require(actor.admin || entry.uid() == actor.space.uid, "a listing shows no other uid");
    }
  };
  const std::string name = world.input.OneIn(2) ? "" : world.AnyName();
  const auto groups =
      world.DaemonOf(actor.client).List(actor.client, world.now, daemon::ListGroups, name);
  check(groups->groups());
  for (const v1::GroupInfo& group : groups->groups()) {
    Require(actor.admin || group.has_job_key() != actor.space.job_key.empty(),
            "a listing shows no other job");
    Require(std::ranges::all_of(group.diagnosis(), IsPrintable), "a diagnosis is printable");
  }
  check(world.DaemonOf(actor.client)
            .List(actor.client, world.now, daemon::ListAllocations)
            ->allocations());
  check(world.DaemonOf(actor.client)
            .List(actor.client, world.now, daemon::ListAllocations)
            ->exports());
  check(world.DaemonOf(actor.client).List(actor.client, world.now, daemon::ListClients)->clients());
  check(
      world.DaemonOf(actor.client).List(actor.client, world.now, daemon::ListRetained)->buffers());
  check(world.DaemonOf(actor.client).List(actor.client, world.now, daemon::Summarise)->usage());
}

void Scribble(World& world) {
  for (const auto& rank : world.SomeRanks()) {
    auto& page = *static_cast<abi::StatusPage*>(rank->page->mapping.data());
    auto* words = static_cast<uint64_t*>(rank->page->mapping.data());
    const int source = world.input.Below(4);
    switch (world.input.Below(4)) {
      case 0:
        std::memset(words, world.input.Byte(), kBytes);
        break;
      case 1:
        page.issued = world.input.Word();
        page.waits[source] = {world.input.Word(), world.input.Word()};
        page.awaited_calls[source] = {world.input.Word(), world.input.Word()};
        break;
      case 2:
        page.failure.cause = static_cast<abi::Cause>(world.input.Below(7));
        [[fallthrough]];
      default:
        words[world.input.Below(offsetof(abi::StatusPage, waits) / sizeof(uint64_t))] =
            world.input.Word();
    }
  }
  List(world);
}

void Watch(World& world) {
  const Actor& actor = world.AnyActor();
  v1::WatchRequest request;
  request.set_timeout_ms(kTimeoutMs);
  world.input.MaybeSpoil(request);
  world.DaemonOf(actor.client)
      .Watch(actor.client, request, world.now,
             world.Expect<v1::WatchReply>(actor.client, [&actor](const auto& reply) {
               if (!reply.ok() || actor.admin) return;
               for (const v1::Event& event : reply->events()) {
                 Require(event.uid() == actor.space.uid, "events stay within their uid");
               }
             }));
}

}  // namespace symm::fuzz
