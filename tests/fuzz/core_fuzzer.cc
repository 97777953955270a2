// Plays several clients against the daemon's core. A step makes the requests that the library would
// make next, on all or some ranks of a group, and now and then spoils one.
//
// With several nodes, the clients are spread over their daemons, which exchange their state through
// a store. Each sees it late, and its values get lost, go back to older ones, or are corrupted.

#include <algorithm>
#include <cstring>
#include <deque>

#include "daemon/core/inspect/listing.h"
#include "daemon/core/registry.h"
#include "platform/shared_memory.h"
#include "proto/rules.h"
#include "tests/fuzz/fake_etcd.h"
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

class World {
 public:
  World(Input& input, Reach& reach, int nodes) : input_(input), reach_(reach) {
    if (input_.OneIn(8)) quotas_ = {5, 3, 8, 12, 10, 1, 2 * kBytes, absl::Seconds(30)};
    for (int node = 0; node < nodes; ++node) nodes_.emplace_back("n" + std::to_string(node));
    for (Node& node : nodes_) StartDaemon(node, {});
    for (Actor& actor : actors_) {
      // Ranks of different nodes meet only under a job key.
      if (clustered() && actor.space.uid == 1) actor.space.job_key = "key";
      Respawn(actor);
    }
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
    if (clustered() && input_.OneIn(8)) Disturb();
    Exchange();
    if (ranks_.size() > kMaxRanksAlive) ranks_.resize(kMaxRanksAlive);
  }

  void Finish() {
    for (const Actor& actor : actors_) DaemonOf(actor.client).Disconnect(actor.client, now_);
    for (Node& node : nodes_) {
      for (uint64_t instance = 1; instance <= last_instance_; ++instance) {
        for (const uid_t uid : {0, 1}) node.registry->Exited({uid, instance}, now_);
      }
      Require(node.unanswered == 0, "every request is answered once its client has gone");
    }
    for (int turn = 0; turn < (clustered() ? 4 : 2); ++turn) {
      now_ += absl::Hours(400 * 24);
      for (Node& node : nodes_) node.registry->Expire(now_);
      Exchange();
    }
    for (Node& node : nodes_) {
      const v1::StatusReply status = *node.registry->List(kDaemon, now_, daemon::Summarise);
      Require(status.clients() + status.groups() + status.allocations() + status.descriptors() +
                      status.retained_buffers() ==
                  0,
              "nothing is left when every client has gone");
      Require(node.stored.empty(), "nothing stays stored after its buffer has gone");
      Require(node.registry->Expire(now_) == absl::InfiniteFuture(), "an empty daemon sleeps");
    }
    Require(store_.entries.empty(), "no key is left when every client has gone");
  }

 private:
  bool clustered() const { return nodes_.size() > 1; }
  Node& NodeOf(const Actor& actor) { return nodes_[(&actor - actors_.data()) % nodes_.size()]; }
  // The nodes count their IDs together, so one names its client.
  Node& NodeOf(ClientId client) { return NodeOf(ActorOf(client)); }
  Registry& DaemonOf(ClientId client) { return *NodeOf(client).registry; }
  const Actor& ActorOf(ClientId client) const {
    return *std::ranges::find(actors_, client, &Actor::client);
  }

  void StartDaemon(Node& node, std::set<daemon::Process> absent) {
    daemon::Hooks hooks;
    hooks.make_multicast = [this, &node](const auto& order) { orders_.emplace_back(&node, order); };
    hooks.journal = [](const v1::Event& event) {
      Require(IsPrintable(event.text()), "an event is printable");
    };
    hooks.keep = [&node](const v1::RetainedRecord& record, int fd) {
      node.stored[record.id()] = {record, UniqueFd(dup(fd))};
    };
    hooks.forget = [&node](uint64_t id) { node.stored.erase(id); };
    node.registry = std::make_unique<Registry>(
        hooks, quotas_, daemon::SavedState{node.state_id, std::move(absent), &counters_});
    if (clustered()) node.etcd.Attach(*node.registry);
  }

  // Usually enough turns of every node's thread for a set-up to pass between them.
  void Exchange() {
    if (!clustered()) return;
    const bool troubled = input_.OneIn(4);
    for (int turns = troubled ? input_.Below(4) : 4; turns > 0; --turns) {
      now_ += daemon::JoinExchange::kBatching;
      for (Node& node : nodes_) {
        if (troubled && input_.OneIn(2)) continue;
        const bool renewed = !node.has_lease && !input_.OneIn(2);
        if (renewed) node.granted_at = now_;
        node.has_lease |= renewed;
        if (!troubled || renewed || input_.OneIn(2)) node.etcd.Read(store_);
        TakeTurn(node);
      }
    }
  }

  // Does harm to a node's keys, and lets another node see that before it is repaired.
  void Disturb() {
    Node& node = nodes_[input_.Below(nodes_.size())];
    ++store_.revision;
    const int harm = input_.Below(8);
    if (harm == 0) node.has_lease = false;
    for (const auto& [key, written] : node.etcd.written()) {
      if (harm < 2) {
        store_.entries.erase(key);
        continue;
      }
      std::string value = std::exchange(older_values_[key], written.value);
      if (harm == 2) value = written.value.substr(0, input_.Byte()) + input_.Bytes(2);
      if (harm > 3) value = Forge(written.desired);
      store_.entries[key] = {value, store_.revision};
    }
    Node& reader = nodes_[input_.Below(nodes_.size())];
    reader.etcd.Read(store_);
    TakeTurn(reader);
  }

  void TakeTurn(Node& node) {
    if (!node.has_lease) return;
    const auto is_up = [this](const std::string& name) {
      return std::ranges::any_of(
          nodes_, [&](const Node& other) { return other.etcd.node() == name && other.has_lease; });
    };
    const daemon::LeaseView leases{is_up, absl::Seconds(10), node.granted_at, node.granted_at};
    reach_.unreadable_keys += node.etcd.Step(store_, leases, now_) > 0 ? 1 : 0;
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
    for (int fields = 1 + input_.Below(3); fields > 0; --fields) input_.Spoil(*message);
    honest_ = false;
    return daemon::Wrap(daemon::Seal(desired.key, desired.name, message->SerializeAsString()));
  }

  void Connect(Actor& actor) {
    const std::string token = std::to_string(counters_.client);
    actor.client =
        NodeOf(actor)
            .registry->Connect({actor.space, 100, "fuzz", token, now_, actor.instance, actor.admin})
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
    const std::string secret = ranks_[input_.Below(ranks_.size())]->group.secret();
    const int skipped = input_.OneIn(4) ? input_.Byte() : 0;
    std::vector<std::shared_ptr<Rank>> chosen;
    for (const auto& rank : ranks_) {
      if (rank->group.secret() == secret && ((skipped >> (rank->group.rank() % 8)) & 1) == 0) {
        chosen.push_back(rank);
      }
    }
    return chosen;
  }

  uint64_t Deposit(ClientId client, const Page& page) {
    std::vector<UniqueFd> descriptors;
    descriptors.emplace_back(dup(page.fd.get()));
    return DaemonOf(client)
        .Deposit(client, std::move(descriptors))
        .value_or(std::vector{0UL})
        .front();
  }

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

  // Deposits a status page for the request, and returns what takes the reply.
  daemon::Reply<v1::JoinReply> PrepareJoin(Actor& actor, ClientId caller,
                                           v1::JoinRequest& request) {
    const auto page = std::make_shared<Page>();
    if (request.key() == 0) request.set_key(++last_key_);
    request.set_timeout_ms(kTimeoutMs);
    request.mutable_device()->set_uuid("GPU-" + std::to_string(&actor - actors_.data()));
    request.set_status_page_ticket(Deposit(actor.client, *page));
    actor.joining[request.key()] = request;
    return Expect<v1::JoinReply>(caller, [this, &actor, page, request](const auto& reply) {
      // A reply can be lost with its daemon.
      if (reply.status() == Registry::Stopping() || input_.OneIn(32)) return;
      actor.joining.erase(request.key());
      if (!reply.ok() || reply->group_id() == 0) return;
      ++(request.has_succession() ? reach_.regroupings : reach_.groups);
      ranks_.push_front(std::make_shared<Rank>(Rank{&actor, *reply, page}));
      reach_.groups_across_nodes += ranks_.front()->spans_nodes() ? 1 : 0;
      CheckAgreement(*reply);
    });
  }

  void CheckAgreement(const v1::JoinReply& joined) const {
    for (const auto& rank : ranks_) {
      if (!clustered() || !honest_ || rank->group.secret() != joined.secret()) continue;
      Require(rank->group.generation() == joined.generation() &&
                  std::ranges::equal(rank->group.ranks(), joined.ranks(), daemon::SameRequest),
              "every node makes the same group");
    }
  }

  void SendJoin(Actor& actor, v1::JoinRequest request, bool shrink = false) {
    const auto reply = PrepareJoin(actor, actor.client, request);
    input_.MaybeSpoil(request);
    DaemonOf(actor.client)
        .Serve(shrink ? daemon::HandleShrink : daemon::HandleJoin, actor.client, request, now_,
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
      const ClientId caller = Caller(*rank);
      const auto reply = PrepareJoin(*rank->actor, caller, *request.mutable_join());
      input_.MaybeSpoil(request);
      DaemonOf(caller).Serve(daemon::HandleSplit, caller, request, now_, reply);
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
      if (rank->spans_nodes()) request.mutable_offer()->set_kind(v1::HANDLE_KIND_FABRIC);
      request.mutable_offer()->set_multicast(multicast);
      for (int i = 0; i < kRegionsPerOffer; ++i) {
        v1::Region& region = *request.mutable_offer()->add_regions();
        region.set_segment_bytes(kBytes);
        region.set_bytes(kBytes);
        if (rank->spans_nodes()) {
          region.set_handle(std::string(kHandleValueBytes, ' '));
        } else {
          request.add_tickets(Deposit(rank->actor->client, *rank->page));
        }
      }
      rank->multicast_step = 0;
      input_.MaybeSpoil(request);
      const ClientId caller = Caller(*rank);
      const daemon::Namespace space = ActorOf(caller).space;
      DaemonOf(caller).Serve(daemon::HandleOffer, caller, request, now_,
                             Expect<v1::RendezvousReply>(caller, [this, space](const auto& reply) {
                               if (!reply.ok() || !honest_) return;
                               for (const v1::Offer& offer : reply->offers()) {
                                 Require(spaces_.at(offer.instance()) == space,
                                         "offers stay within their namespace");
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
      const ClientId caller = Caller(*rank);
      DaemonOf(caller).Serve(daemon::HandleConfirm, caller, request, now_,
                             Expect<v1::Empty>(caller, [this, rank, request](const auto& reply) {
                               if (!reply.ok()) return;
                               rank->windows.insert(request.number());
                               ++reach_.windows;
                               reach_.windows_across_nodes += rank->spans_nodes() ? 1 : 0;
                             }));
    }
  }

  void Offer() { OfferOn(SomeRanks()); }
  void Confirm() { ConfirmOn(SomeRanks()); }
  void MakeWindow() {
    const auto ranks = SomeRanks();
    OfferOn(ranks);
    Exchange();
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
      const ClientId caller = Caller(*rank);
      reach_.fetches +=
          DaemonOf(caller).Serve(daemon::HandleFetch, caller, request, now_).ok() ? 1 : 0;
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
        const ClientId caller = Caller(*rank);
        DaemonOf(caller).Serve(daemon::HandleMulticast, caller, request, now_,
                               Expect<v1::MulticastReply>(caller));
      }
      Exchange();
      if (input_.OneIn(8)) continue;
      for (const auto& [node, order] : std::exchange(orders_, {})) {
        daemon::MulticastResult result = absl::InternalError("the driver failed");
        if (!input_.OneIn(8)) {
          result = std::make_shared<const daemon::MulticastObject>(
              daemon::MulticastObject{Page().fd, clustered() ? "handle" : ""});
        }
        node->registry->DeliverMulticast(order, result);
      }
      Exchange();
    }
  }

  void Release() {
    for (const auto& rank : SomeRanks()) {
      v1::ReleaseRequest request;
      *request.add_items()->mutable_member() = rank->id();
      request.mutable_items(0)->set_number(input_.Below(rank->offers + 1));
      rank->windows.erase(request.items(0).number());
      input_.MaybeSpoil(request);
      const ClientId caller = Caller(*rank);
      DaemonOf(caller).Serve(daemon::HandleRelease, caller, request, now_).IgnoreError();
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
      const daemon::Namespace space = ActorOf(caller).space;
      // A revision names the namespace that it came from.
      if (request.has_state()) request.mutable_state()->set_revision(ActorOf(caller).instance);
      DaemonOf(caller).Serve(daemon::HandleExports, caller, request, now_,
                             Expect<v1::ExportsReply>(caller, [this, space](const auto& reply) {
                               if (!reply.ok()) return;
                               for (const auto& [peer, state] : reply->peers())
                                 Require(spaces_.at(state.revision()) == space,
                                         "exports stay within their namespace");
                             }));
    }
  }

  void Depart() {
    const bool abort = input_.OneIn(3);
    for (const auto& rank : SomeRanks()) {
      v1::ChannelRequest::Rank request;
      request.set_group_id(rank->group.group_id());
      request.set_rank(rank->group.rank());
      request.set_keeps_windows(!abort && input_.OneIn(2));
      input_.MaybeSpoil(request);
      const ClientId caller = Caller(*rank);
      DaemonOf(caller)
          .Serve(abort ? daemon::HandleAbort : daemon::HandleLeave, caller, request, now_)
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
    DaemonOf(actor->client)
        .Serve(daemon::HandleWithdraw, actor->client, withdrawal, now_)
        .IgnoreError();
  }

  void Die() {
    Actor& actor = AnyActor();
    if (actor.client == 0 ||
        DaemonOf(actor.client).Disconnect(actor.client, now_, input_.OneIn(2))) {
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
    const auto claim =
        DaemonOf(actor.client).Serve(daemon::HandleClaim, actor.client, buffer, now_);
    if (claim.ok() && claim->has_buffer()) {
      v1::ChannelRequest::Fetch fetch;
      fetch.set_retained(buffer.name());
      Require(DaemonOf(actor.client).Serve(daemon::HandleFetch, actor.client, fetch, now_).ok(),
              "an owner can fetch its buffer");
      actor.retained.push_back(claim->buffer());
      return;
    }
    buffer.set_kind(v1::HANDLE_KIND_MEMFD);
    buffer.set_segment_bytes(kBytes);
    buffer.set_key(++last_key_);
    request.set_ticket(Deposit(actor.client, Page()));
    input_.MaybeSpoil(request);
    if (!DaemonOf(actor.client).Serve(daemon::HandleKeep, actor.client, request, now_).ok()) return;
    actor.retained.push_back(request.buffer());
    ++reach_.retained;
  }

  void Operate() {
    v1::Selector selector;
    selector.set_name(AnyName());
    input_.MaybeSpoil(selector);
    const ClientId client = AnyActor().client;
    (input_.OneIn(2) ? DaemonOf(client).Serve(daemon::HandleDrop, client, selector, now_)
                     : DaemonOf(client).Serve(daemon::HandleAbortGroup, client, selector, now_))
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
    const auto groups =
        DaemonOf(actor.client).List(actor.client, now_, daemon::ListGroupsNamed, name);
    check(groups->groups());
    for (const v1::GroupInfo& group : groups->groups()) {
      Require(actor.admin || group.has_job_key() != actor.space.job_key.empty(),
              "a listing shows no other job");
      Require(std::ranges::all_of(group.diagnosis(), IsPrintable), "a diagnosis is printable");
    }
    check(DaemonOf(actor.client).List(actor.client, now_, daemon::ListAllocations)->allocations());
    check(DaemonOf(actor.client).List(actor.client, now_, daemon::ListAllocations)->exports());
    check(DaemonOf(actor.client).List(actor.client, now_, daemon::ListClients)->clients());
    check(DaemonOf(actor.client).List(actor.client, now_, daemon::ListRetained)->buffers());
    check(DaemonOf(actor.client).List(actor.client, now_, daemon::Summarise)->usage());
  }

  void Watch() {
    const Actor& actor = AnyActor();
    v1::WatchRequest request;
    request.set_timeout_ms(kTimeoutMs);
    input_.MaybeSpoil(request);
    DaemonOf(actor.client)
        .Watch(actor.client, request, now_,
               Expect<v1::WatchReply>(actor.client, [&actor](const auto& reply) {
                 if (!reply.ok() || actor.admin) return;
                 for (const v1::Event& event : reply->events()) {
                   Require(event.uid() == actor.space.uid, "events stay within their uid");
                 }
               }));
  }

  void SayOverdue() {
    const auto say = [&](const Actor& actor, uint64_t key, uint64_t group_id) {
      v1::ChannelRequest::Overdue overdue;
      overdue.set_key(key);
      overdue.set_group_id(group_id);
      DaemonOf(actor.client)
          .Serve(daemon::HandleOverdue, actor.client, overdue, now_)
          .IgnoreError();
    };
    for (const Actor& actor : actors_) {
      for (const auto& [key, join] : actor.joining) say(actor, key, 0);
    }
    for (const auto& rank : ranks_) say(*rank->actor, 0, rank->group.group_id());
  }

  void PassTime() {
    if (input_.OneIn(2)) {
      for (const auto& process : std::exchange(lingering_, {})) {
        for (Node& node : nodes_) node.registry->Exited(process, now_);
      }
    }
    now_ += absl::Milliseconds(100) * input_.Byte();
    if (!input_.OneIn(8)) SayOverdue();
    for (Node& node : nodes_) {
      // What one call fails can settle something else, which the next then clears away.
      absl::Time next = now_;
      for (int turn = 0; turn < 4 && next <= now_; ++turn) next = node.registry->Expire(now_);
      Require(next > now_, "the event loop does not spin");
    }
  }

  void Restart() {
    Node& node = clustered() ? nodes_[input_.Below(nodes_.size())] : nodes_.front();
    node.registry->Close();
    Require(node.unanswered == 0, "closing answers every request");
    honest_ &= !clustered();  // Announcements get spoilt.
    std::set<daemon::Process> absent(lingering_.begin(), lingering_.end());
    for (Actor& actor : actors_) {
      if (&NodeOf(actor) != &node) continue;
      actor.client = 0;
      if (!input_.OneIn(16)) absent.insert(actor.process());
    }
    if (input_.OneIn(4)) ++node.state_id;
    if (input_.OneIn(8) && !clustered()) counters_ = {.client = counters_.client};
    StartDaemon(node, std::move(absent));
    for (auto& [id, entry] : std::exchange(node.stored, {})) {
      UniqueFd copy(dup(entry.second.get()));
      Require(node.registry->Restore(entry.first, std::move(copy), now_).ok(),
              "what one daemon stores, the next takes");
      node.stored[id] = std::move(entry);
    }
    for (Actor& actor : actors_) {
      if (&NodeOf(actor) == &node && !input_.OneIn(4)) Announce(actor);
    }
  }

  void Return() { Announce(AnyActor()); }

  void Tell(const Actor& actor, v1::AnnounceRequest request) {
    input_.MaybeSpoil(request);
    const bool heard = DaemonOf(actor.client).Announce(actor.client, request, now_).ok();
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

  Input& input_;
  Reach& reach_;
  absl::Time now_ = absl::UnixEpoch() + absl::Hours(1);
  daemon::Quotas quotas_;
  daemon::Counters counters_;
  uint64_t last_instance_ = 0;
  uint64_t last_key_ = 0;
  bool honest_ = true;  // Whether the nodes have heard only the truth of each other.
  std::array<Actor, 7> actors_ = {
      {{{1, ""}}, {{1, ""}}, {{1, ""}}, {{1, ""}}, {{1, "key"}}, {{0, ""}}, {{0, ""}, true}}};
  std::map<uint64_t, daemon::Namespace> spaces_;  // By instance.
  std::deque<std::shared_ptr<Rank>> ranks_;       // The newest first.
  std::vector<daemon::Process> lingering_;
  std::vector<std::pair<Node*, daemon::MulticastOrder>> orders_;
  daemon::Folder store_;
  std::map<std::string, std::string> older_values_;  // By key.
  std::deque<Node> nodes_;
};

void Play(std::span<const uint8_t> bytes, Reach& reach, int nodes) {
  const size_t descriptors = CountOpenDescriptors();
  {
    Input input(bytes);
    World world(input, reach, nodes);
    while (!input.empty()) world.Step();
    world.Finish();
  }
  Require(CountOpenDescriptors() == descriptors, "no descriptor leaks");
}

}  // namespace

void FuzzCore(std::span<const uint8_t> bytes, Reach& reach) { Play(bytes, reach, 1); }
void FuzzCluster(std::span<const uint8_t> bytes, Reach& reach) { Play(bytes, reach, 3); }

}  // namespace symm::fuzz
