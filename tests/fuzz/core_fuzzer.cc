// Plays several clients against the daemon's core. A step makes the requests that the library would
// make next, on all or some ranks of a group, and now and then spoils one.

#include <algorithm>
#include <cstring>
#include <deque>

#include "daemon/core/inspect/listing.h"
#include "daemon/core/registry.h"
#include "platform/shared_memory.h"
#include "proto/rules.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace symm::fuzz {
namespace {

using daemon::ClientId;
using daemon::kDaemon;
using daemon::Registry;

constexpr uint64_t kTimeoutMs = 10'000;
constexpr uint64_t kBytes = abi::kStatusPageBytes;
constexpr size_t kMaxRanksAlive = 48;
constexpr std::array kNames = {"a", "b"};

struct Page {
  UniqueFd fd = *CreateSealedMemory("page", kBytes);
  SharedMapping mapping = *SharedMapping::Map(fd.get(), kBytes);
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

  v1::MemberId id() const {
    v1::MemberId member;
    member.set_group_id(group.group_id());
    member.set_rank(group.rank());
    return member;
  }
};

class World {
 public:
  World(Input& input, Reach& reach) : input_(input), reach_(reach) {
    if (input_.OneIn(8)) quotas_ = {5, 3, 8, 12, 10, 1, 2 * kBytes, absl::Seconds(30)};
    StartDaemon({});
    for (Actor& actor : actors_) Respawn(actor);
  }

  void Step() {
    using Action = void (World::*)();
    constexpr std::array<Action, 22> kActions = {
        &World::Join,     &World::Join,      &World::MakeWindow, &World::Offer,   &World::Confirm,
        &World::Fetch,    &World::Multicast, &World::Split,      &World::Regroup, &World::Release,
        &World::Depart,   &World::Die,       &World::Retain,     &World::Operate, &World::Scribble,
        &World::List,     &World::Watch,     &World::PassTime,   &World::Restart, &World::Return,
        &World::Withdraw, &World::Export};
    (this->*kActions[input_.Below(kActions.size())])();
    if (ranks_.size() > kMaxRanksAlive) ranks_.resize(kMaxRanksAlive);
  }

  void Finish() {
    for (const Actor& actor : actors_) registry_->Disconnect(actor.client, now_);
    for (uint64_t instance = 1; instance <= last_instance_; ++instance) {
      for (const uid_t uid : {0, 1}) registry_->Exited({uid, instance}, now_);
    }
    Require(unanswered_ == 0, "every request is answered once its client has gone");
    for (int turn = 0; turn < 2; ++turn) registry_->Expire(now_ += absl::Hours(400 * 24));
    const v1::StatusReply status = *registry_->List(kDaemon, now_, daemon::Summarise);
    Require(status.clients() + status.groups() + status.allocations() + status.descriptors() +
                    status.retained_buffers() ==
                0,
            "nothing is left when every client has gone");
    Require(stored_.empty(), "nothing stays stored after its buffer has gone");
    Require(registry_->Expire(now_) == absl::InfiniteFuture(), "an empty daemon sleeps");
  }

 private:
  void StartDaemon(std::set<daemon::Process> absent) {
    daemon::Hooks hooks;
    hooks.make_multicast = [this](const auto& order) { orders_.push_back(order); };
    hooks.journal = [](const v1::Event& event) {
      Require(IsPrintable(event.text()), "an event is printable");
    };
    hooks.keep = [this](const v1::RetainedRecord& record, int fd) {
      stored_[record.id()] = {record, UniqueFd(dup(fd))};
    };
    hooks.forget = [this](uint64_t id) { stored_.erase(id); };
    registry_ = std::make_unique<Registry>(
        hooks, quotas_, daemon::SavedState{state_id_, std::move(absent), &counters_});
  }

  void Connect(Actor& actor) {
    const std::string token = std::to_string(counters_.client);
    actor.client =
        registry_->Connect({actor.space, 100, "fuzz", token, now_, actor.instance, actor.admin})
            .value_or(0);
  }

  void Respawn(Actor& actor) {
    std::erase_if(ranks_, [&](const auto& rank) { return rank->actor == &actor; });
    actor = {actor.space, actor.admin, ++last_instance_};
    spaces_[actor.instance] = actor.space;
    Connect(actor);
  }

  Actor& AnyActor() { return actors_[input_.Below(actors_.size())]; }
  const char* AnyName() { return kNames[input_.Below(kNames.size())]; }
  // Usually the owner.
  ClientId Caller(const Rank& rank) { return (input_.OneIn(64) ? AnyActor() : *rank.actor).client; }

  // Usually all the ranks of one group.
  std::vector<std::shared_ptr<Rank>> SomeRanks() {
    if (ranks_.empty()) return {};
    const uint64_t id = ranks_[input_.Below(ranks_.size())]->group.group_id();
    const int skipped = input_.OneIn(4) ? input_.Byte() : 0;
    std::vector<std::shared_ptr<Rank>> chosen;
    for (const auto& rank : ranks_) {
      if (rank->group.group_id() == id && ((skipped >> (rank->group.rank() % 8)) & 1) == 0) {
        chosen.push_back(rank);
      }
    }
    return chosen;
  }

  uint64_t Deposit(ClientId client, const Page& page) {
    std::vector<UniqueFd> descriptors;
    descriptors.emplace_back(dup(page.fd.get()));
    return registry_->Deposit(client, std::move(descriptors)).value_or(std::vector{0UL}).front();
  }

  template <typename Message>
  daemon::Reply<Message> Expect(std::function<void(const absl::StatusOr<Message>&)> then = {}) {
    ++unanswered_;
    return [this, then = std::move(then),
            answered = std::make_shared<bool>()](const absl::StatusOr<Message>& result) {
      Require(!std::exchange(*answered, true), "no request is answered twice");
      --unanswered_;
      if (then) then(result);
    };
  }

  // Deposits a status page for the request, and returns what takes the seat.
  daemon::Reply<v1::JoinReply> PrepareJoin(Actor& actor, v1::JoinRequest& request) {
    const auto page = std::make_shared<Page>();
    if (request.key() == 0) request.set_key(++last_key_);
    request.set_timeout_ms(kTimeoutMs);
    request.mutable_device()->set_uuid("GPU-" + std::to_string(&actor - actors_.data()));
    request.set_status_page_ticket(Deposit(actor.client, *page));
    actor.joining[request.key()] = request;
    return Expect<v1::JoinReply>([this, &actor, page, request](const auto& reply) {
      // A reply can be lost with its daemon.
      if (reply.status() == Registry::Stopping() || input_.OneIn(32)) return;
      actor.joining.erase(request.key());
      if (!reply.ok() || reply->group_id() == 0) return;
      ++(request.has_succession() ? reach_.regroupings : reach_.groups);
      ranks_.push_front(std::make_shared<Rank>(Rank{&actor, *reply, page}));
    });
  }

  void SendJoin(Actor& actor, v1::JoinRequest request, bool shrink = false) {
    const auto reply = PrepareJoin(actor, request);
    input_.MaybeSpoil(request);
    (*registry_.*(shrink ? &Registry::Shrink : &Registry::Join))(actor.client, request, now_,
                                                                 reply);
  }

  void Join() {
    v1::JoinRequest request;
    request.set_name(AnyName());
    request.set_size(1 + input_.Below(4));
    if (input_.OneIn(4)) request.set_launch(AnyName());
    request.set_may_replace(input_.OneIn(2));
    const int skipped = input_.OneIn(4) ? input_.Byte() : 0;
    for (int rank = 0; rank < request.size(); ++rank) {
      request.set_rank(rank);
      if (((skipped >> rank) & 1) == 0)
        SendJoin(input_.OneIn(8) ? AnyActor() : actors_[rank], request);
    }
  }

  void Regroup() {
    const bool shrink = !input_.OneIn(3);
    const int excluded = input_.OneIn(2) ? input_.Below(4) : -1;
    for (const auto& rank : SomeRanks()) {
      v1::JoinRequest request;
      request.set_name(rank->group.name());
      request.set_size(rank->group.ranks_size());
      request.set_rank(rank->group.rank());
      *request.mutable_succession()->mutable_member() = rank->id();
      if (excluded >= 0) request.mutable_succession()->add_exclude(excluded);
      SendJoin(*rank->actor, request, shrink != input_.OneIn(32));
    }
  }

  void Split() {
    for (const auto& rank : SomeRanks()) {
      v1::SplitRequest request;
      *request.mutable_member() = rank->id();
      request.set_number(++rank->splits);
      request.set_color(input_.Below(3) - 1);
      const auto reply = PrepareJoin(*rank->actor, *request.mutable_join());
      input_.MaybeSpoil(request);
      registry_->Split(Caller(*rank), request, now_, reply);
    }
  }

  void OfferOn(const std::vector<std::shared_ptr<Rank>>& ranks) {
    const bool multicast = input_.OneIn(3);
    const bool repeat = input_.OneIn(8);
    const uint64_t earlier = input_.OneIn(4) ? input_.Below(counters_.group + 1) : 0;
    for (const auto& rank : ranks) {
      v1::RendezvousRequest request;
      *request.mutable_member() = rank->id();
      request.set_number(repeat ? rank->offers - 1 : rank->offers++);
      request.set_confirmed(repeat && input_.OneIn(2));
      request.set_name("kv");
      request.set_timeout_ms(kTimeoutMs);
      if (earlier != 0) request.add_earlier_groups(earlier);
      request.mutable_offer()->set_kind(multicast ? v1::HANDLE_KIND_POSIX_FD
                                                  : v1::HANDLE_KIND_MEMFD);
      request.mutable_offer()->set_multicast(multicast);
      for (int i = 0; i < kRegionsPerOffer; ++i) {
        v1::Region& region = *request.mutable_offer()->add_regions();
        region.set_segment_bytes(kBytes);
        region.set_bytes(kBytes);
        request.add_tickets(Deposit(rank->actor->client, *rank->page));
      }
      rank->multicast_step = 0;
      input_.MaybeSpoil(request);
      const ClientId caller = Caller(*rank);
      const daemon::Namespace space = SpaceOf(caller);
      registry_->Offer(
          caller, request, now_, Expect<v1::RendezvousReply>([this, space](const auto& reply) {
            if (!reply.ok()) return;
            for (const v1::Offer& offer : reply->offers()) {
              Require(spaces_.at(offer.instance()) == space, "offers stay within their namespace");
            }
          }));
    }
  }

  void ConfirmOn(const std::vector<std::shared_ptr<Rank>>& ranks) {
    for (const auto& rank : ranks) {
      v1::ConfirmRequest request;
      *request.mutable_member() = rank->id();
      request.set_number(rank->offers - 1);
      input_.MaybeSpoil(request);
      registry_->Confirm(Caller(*rank), request,
                         Expect<v1::Empty>([this, rank, request](const auto& reply) {
                           if (!reply.ok()) return;
                           rank->windows.insert(request.number());
                           ++reach_.windows;
                         }));
    }
  }

  void Offer() { OfferOn(SomeRanks()); }
  void Confirm() { ConfirmOn(SomeRanks()); }
  void MakeWindow() {
    const auto ranks = SomeRanks();
    OfferOn(ranks);
    ConfirmOn(ranks);
  }

  void Fetch() {
    for (const auto& rank : SomeRanks()) {
      v1::ChannelRequest::Fetch request;
      request.set_group_id(rank->group.group_id());
      request.set_rank(rank->group.rank());
      request.set_number(rank->offers - 1);
      request.set_multicast(input_.OneIn(4));
      request.add_items()->set_rank(input_.Below(4));
      if (input_.OneIn(8)) request.mutable_exported()->set_id(2);
      input_.MaybeSpoil(request);
      reach_.fetches += registry_->Fetch(Caller(*rank), request).ok() ? 1 : 0;
    }
  }

  void Multicast() {
    const auto ranks = SomeRanks();
    for (int steps = 1 + input_.Below(7); steps > 0; --steps) {
      for (const auto& rank : ranks) {
        v1::MulticastRequest request;
        *request.mutable_member() = rank->id();
        request.set_number(rank->offers - 1);
        request.set_step(static_cast<v1::MulticastStep>(rank->multicast_step++));
        request.set_timeout_ms(kTimeoutMs);
        input_.MaybeSpoil(request);
        registry_->Multicast(Caller(*rank), request, now_, Expect<v1::MulticastReply>());
      }
      if (input_.OneIn(8)) continue;
      for (const daemon::MulticastOrder& order : std::exchange(orders_, {})) {
        daemon::MulticastResult result = absl::InternalError("the driver failed");
        if (!input_.OneIn(8)) {
          result = std::make_shared<const daemon::MulticastObject>(
              daemon::MulticastObject{Page().fd, ""});
        }
        registry_->DeliverMulticast(order, result);
      }
    }
  }

  void Release() {
    for (const auto& rank : SomeRanks()) {
      v1::ReleaseRequest request;
      *request.add_items()->mutable_member() = rank->id();
      request.mutable_items(0)->set_number(input_.Below(rank->offers + 1));
      rank->windows.erase(request.items(0).number());
      input_.MaybeSpoil(request);
      registry_->Release(Caller(*rank), request).IgnoreError();
    }
  }

  void Export() {
    for (const auto& rank : SomeRanks()) {
      v1::ExportsRequest request;
      *request.mutable_member() = rank->id();
      request.set_sequence(++rank->exchanges);
      request.set_seen(input_.Below(4));
      for (int id = 1, count = input_.Below(4); id <= count; ++id) {
        v1::ExportState::Offer& offer = *request.mutable_state()->add_offers();
        offer.set_id(id);
        offer.set_kind(id == 2 ? v1::HANDLE_KIND_POSIX_FD : v1::HANDLE_KIND_LEGACY_IPC);
        if (id != 2) offer.set_handle(std::string(kHandleValueBytes, ' '));
        if (input_.OneIn(2))
          (*request.mutable_tickets())[id] = Deposit(rank->actor->client, *rank->page);
      }
      if (input_.OneIn(2)) {
        v1::ExportState::Imports& imports = *request.mutable_state()->add_imports();
        imports.set_owner(input_.Below(4));
        imports.add_ids(1);
        imports.add_addresses(kBytes);
      }
      input_.MaybeSpoil(request);
      const ClientId caller = Caller(*rank);
      const daemon::Namespace space = SpaceOf(caller);
      // A revision names the namespace that it came from.
      if (request.has_state()) request.mutable_state()->set_revision(InstanceOf(caller));
      registry_->ExchangeExports(
          caller, request, Expect<v1::ExportsReply>([this, space](const auto& reply) {
            if (!reply.ok()) return;
            for (const auto& [peer, state] : reply->peers())
              Require(spaces_.at(state.revision()) == space, "exports stay within their namespace");
          }));
    }
  }

  void Depart() {
    const bool abort = input_.OneIn(3);
    for (const auto& rank : SomeRanks()) {
      v1::MemberId member = rank->id();
      input_.MaybeSpoil(member);
      const ClientId caller = Caller(*rank);
      (abort ? registry_->Abort(caller, member, now_)
             : registry_->Leave(caller, member, now_, input_.OneIn(2)))
          .IgnoreError();
      if (input_.OneIn(2)) std::erase(ranks_, rank);
    }
  }

  // Of a join that may be under way, or in place of a request that was never made.
  void Withdraw() {
    using Withdrawal = v1::ChannelRequest::Withdraw;
    Withdrawal withdrawal;
    withdrawal.set_kind(static_cast<Withdrawal::Kind>(input_.Below(Withdrawal::Kind_ARRAYSIZE)));
    withdrawal.set_name(AnyName());
    withdrawal.set_size(1 + input_.Below(4));
    withdrawal.set_rank(input_.Below(withdrawal.size()));
    const Actor* actor = &AnyActor();
    if (withdrawal.kind() != Withdrawal::JOIN && !ranks_.empty()) {
      Rank& rank = *ranks_[input_.Below(ranks_.size())];
      actor = rank.actor;
      withdrawal.set_group_id(rank.group.group_id());
      withdrawal.set_rank(rank.group.rank());
      uint64_t& count = withdrawal.kind() == Withdrawal::SPLIT ? rank.splits : rank.offers;
      withdrawal.set_number(input_.OneIn(2) ? ++count : count);
    }
    const bool is_new = actor->joining.empty() || input_.OneIn(2);
    withdrawal.set_key(is_new ? ++last_key_ : actor->joining.rbegin()->first);
    input_.MaybeSpoil(withdrawal);
    registry_->Withdraw(actor->client, withdrawal, now_);
  }

  void Die() {
    Actor& actor = AnyActor();
    if (actor.client == 0 || registry_->Disconnect(actor.client, now_, input_.OneIn(2))) {
      lingering_.push_back(actor.process());
    }
    actor.client = 0;
    if (!input_.OneIn(4)) Respawn(actor);
  }

  void Retain() {
    Actor& actor = AnyActor();
    v1::KeepRequest request;
    v1::RetainedBuffer& buffer = *request.mutable_buffer();
    buffer.set_name(AnyName());
    buffer.set_device("host");
    buffer.set_bytes(kBytes);
    buffer.set_lifetime_ms(2 * kTimeoutMs);
    input_.MaybeSpoil(buffer);
    const auto claim = registry_->ClaimRetained(actor.client, buffer);
    if (claim.ok() && claim->has_buffer()) {
      v1::ChannelRequest::Fetch fetch;
      fetch.set_retained(buffer.name());
      Require(registry_->Fetch(actor.client, fetch).ok(), "an owner can fetch its buffer");
      actor.retained.push_back(claim->buffer());
      return;
    }
    buffer.set_kind(v1::HANDLE_KIND_MEMFD);
    buffer.set_segment_bytes(kBytes);
    buffer.set_key(++last_key_);
    request.set_ticket(Deposit(actor.client, Page()));
    input_.MaybeSpoil(request);
    if (!registry_->KeepRetained(actor.client, request).ok()) return;
    actor.retained.push_back(request.buffer());
    ++reach_.retained;
  }

  void Operate() {
    v1::Selector selector;
    selector.set_name(AnyName());
    input_.MaybeSpoil(selector);
    const ClientId client = AnyActor().client;
    (input_.OneIn(2) ? registry_->DropRetained(client, selector)
                     : registry_->AbortGroup(client, selector, now_))
        .IgnoreError();
  }

  void Scribble() {
    for (const auto& rank : SomeRanks()) {
      auto& page = *static_cast<abi::StatusPage*>(rank->page->mapping.data());
      auto* words = static_cast<uint64_t*>(rank->page->mapping.data());
      const int source = input_.Below(4);
      switch (input_.Below(4)) {
        case 0:
          std::memset(words, input_.Byte(), kBytes);
          break;
        case 1:
          page.issued = input_.Word();
          page.waits[source] = {input_.Word(), input_.Word()};
          page.awaited_calls[source] = {input_.Word(), input_.Word()};
          break;
        case 2:
          page.failure.cause = static_cast<abi::Cause>(input_.Below(7));
          [[fallthrough]];
        default:
          words[input_.Below(offsetof(abi::StatusPage, waits) / sizeof(uint64_t))] = input_.Word();
      }
    }
    List();
  }

  void List() {
    const Actor& actor = AnyActor();
    if (actor.client == 0) return;
    const auto check = [&](const auto& entries) {
      for (const auto& entry : entries) {
        Require(actor.admin || entry.uid() == actor.space.uid, "a listing shows no other uid");
      }
    };
    const std::string name = input_.OneIn(2) ? "" : AnyName();
    const auto groups = registry_->List(actor.client, now_, daemon::ListGroupsNamed, name);
    check(groups->groups());
    for (const v1::GroupInfo& group : groups->groups()) {
      Require(actor.admin || group.has_job_key() != actor.space.job_key.empty(),
              "a listing shows no other job");
      Require(std::ranges::all_of(group.diagnosis(), IsPrintable), "a diagnosis is printable");
    }
    check(registry_->List(actor.client, now_, daemon::ListAllocations)->allocations());
    check(registry_->List(actor.client, now_, daemon::ListAllocations)->exports());
    check(registry_->List(actor.client, now_, daemon::ListClients)->clients());
    check(registry_->List(actor.client, now_, daemon::ListRetained)->buffers());
    check(registry_->List(actor.client, now_, daemon::Summarise)->usage());
  }

  void Watch() {
    const Actor& actor = AnyActor();
    v1::WatchRequest request;
    request.set_timeout_ms(kTimeoutMs);
    input_.MaybeSpoil(request);
    registry_->Watch(actor.client, request, now_,
                     Expect<v1::WatchReply>([&actor](const auto& reply) {
                       if (!reply.ok() || actor.admin) return;
                       for (const v1::Event& event : reply->events()) {
                         Require(event.uid() == actor.space.uid, "events stay within their uid");
                       }
                     }));
  }

  void PassTime() {
    if (input_.OneIn(2)) {
      for (const auto& process : std::exchange(lingering_, {})) registry_->Exited(process, now_);
    }
    now_ += absl::Milliseconds(100) * input_.Byte();
    // What one call fails can settle something else, which the next then clears away.
    absl::Time next = now_;
    for (int turn = 0; turn < 4 && next <= now_; ++turn) next = registry_->Expire(now_);
    Require(next > now_, "the event loop does not spin");
  }

  void Restart() {
    registry_->Close();
    Require(unanswered_ == 0, "closing answers every request");
    std::set<daemon::Process> absent(lingering_.begin(), lingering_.end());
    for (Actor& actor : actors_) {
      actor.client = 0;
      if (!input_.OneIn(16)) absent.insert(actor.process());
    }
    if (input_.OneIn(4)) ++state_id_;
    if (input_.OneIn(8)) counters_ = {.client = counters_.client};
    StartDaemon(std::move(absent));
    for (auto& [id, entry] : std::exchange(stored_, {})) {
      UniqueFd copy(dup(entry.second.get()));
      Require(registry_->Restore(entry.first, std::move(copy), now_).ok(),
              "what one daemon stores, the next takes");
      stored_[id] = std::move(entry);
    }
    for (Actor& actor : actors_) {
      if (!input_.OneIn(4)) Announce(actor);
    }
  }

  void Return() { Announce(AnyActor()); }

  void Tell(const Actor& actor, v1::AnnounceRequest request) {
    input_.MaybeSpoil(request);
    const bool heard = registry_->Announce(actor.client, request, now_).ok();
    reach_.announcements += heard && request.has_membership() ? 1 : 0;
  }

  void AnnounceRank(const Actor& actor, const Rank& rank) {
    v1::AnnounceRequest request;
    v1::AnnounceRequest::Membership& membership = *request.mutable_membership();
    *membership.mutable_group() = rank.group;
    if (!input_.OneIn(8)) membership.set_status_page_ticket(Deposit(actor.client, *rank.page));
    membership.set_abort(static_cast<abi::StatusPage*>(rank.page->mapping.data())->abort);
    membership.mutable_splits()->set_last(rank.splits);
    membership.mutable_rendezvous()->set_last(rank.offers - 1);
    if (!rank.windows.contains(rank.offers - 1)) {
      membership.mutable_rendezvous()->add_open(rank.offers - 1);
    }
    Tell(actor, request);
    *request.mutable_windows()->mutable_member() = rank.id();
    for (const uint64_t number : rank.windows) {
      v1::AnnounceRequest::Window& window = *request.mutable_windows()->add_windows();
      window.set_number(number);
      window.set_id(number + 1);
      window.set_name("kv");
      window.set_kind(v1::HANDLE_KIND_MEMFD);
      window.set_multicast(input_.OneIn(4));
    }
    Tell(actor, request);
  }

  void Announce(Actor& actor) {
    if (actor.client == 0) Connect(actor);
    for (const auto& rank : std::vector(ranks_.begin(), ranks_.end())) {
      if (rank->actor == &actor || input_.OneIn(64)) AnnounceRank(actor, *rank);
    }
    v1::AnnounceRequest request;
    for (const v1::RetainedBuffer& buffer : actor.retained) {
      *request.mutable_retained()->mutable_buffer() = buffer;
      request.mutable_retained()->set_ticket(Deposit(actor.client, Page()));
      Tell(actor, request);
    }
    if (input_.OneIn(16)) return;
    request.mutable_done();
    for (const auto& [key, join] : actor.joining) request.mutable_done()->add_joining(key);
    Tell(actor, request);
    for (const auto& [key, join] : std::exchange(actor.joining, {})) {
      SendJoin(actor, join, join.has_succession() && !input_.OneIn(3));
    }
  }

  daemon::Namespace SpaceOf(ClientId client) const {
    const auto* found = std::ranges::find(actors_, client, &Actor::client);
    return found->space;
  }

  uint64_t InstanceOf(ClientId client) const {
    return std::ranges::find(actors_, client, &Actor::client)->instance;
  }

  Input& input_;
  Reach& reach_;
  absl::Time now_ = absl::UnixEpoch() + absl::Hours(1);
  daemon::Quotas quotas_;
  daemon::Counters counters_;
  uint64_t state_id_ = 1;
  uint64_t last_instance_ = 0;
  uint64_t last_key_ = 0;
  int unanswered_ = 0;
  std::array<Actor, 7> actors_ = {
      {{{1, ""}}, {{1, ""}}, {{1, ""}}, {{1, ""}}, {{1, "key"}}, {{0, ""}}, {{0, ""}, true}}};
  std::map<uint64_t, daemon::Namespace> spaces_;  // By instance.
  std::deque<std::shared_ptr<Rank>> ranks_;       // The newest first.
  std::vector<daemon::Process> lingering_;
  std::vector<daemon::MulticastOrder> orders_;
  std::map<uint64_t, std::pair<v1::RetainedRecord, UniqueFd>> stored_;
  std::unique_ptr<Registry> registry_;
};

}  // namespace

void FuzzCore(std::span<const uint8_t> bytes, Reach& reach) {
  const size_t descriptors = CountOpenDescriptors();
  {
    Input input(bytes);
    World world(input, reach);
    while (!input.empty()) world.Step();
    world.Finish();
  }
  Require(CountOpenDescriptors() == descriptors, "no descriptor leaks");
}

}  // namespace symm::fuzz
