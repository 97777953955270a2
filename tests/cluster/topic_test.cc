// Several daemons' cores in one process, over a store that each sees late and with gaps.

#include "daemon/cluster/topics/topic.h"

#include <deque>
#include <random>

#include "daemon/core/number_set.h"
#include "proto/rules.h"
#include "tests/daemon/harness.h"
#include "tests/fuzz/fake_etcd.h"

namespace symm::daemon {
namespace {

class Node {
 public:
  explicit Node(std::string name) : etcd_(std::move(name)) { etcd_.Attach(registry_); }

  Registry& registry() { return registry_; }
  void Read(const Folder& store) { etcd_.Read(store); }

  // What Cluster and the driver do, in one turn.
  void Step(Folder& store, absl::Time now) {
    for (const MulticastOrder& order : std::exchange(orders_, {})) {
      registry_.DeliverMulticast(
          order, std::make_shared<MulticastObject>(MulticastObject{{}, "made on " + etcd_.node()}));
    }
    const LeaseView leases{[](const std::string&) { return true; }, absl::Seconds(10), {}, {}};
    EXPECT_EQ(etcd_.Step(store, leases, now), 0U) << "keys are unreadable";
  }

 private:
  std::vector<MulticastOrder> orders_;
  Registry registry_{
      {.make_multicast = [this](const MulticastOrder& order) { orders_.push_back(order); }}};
  FakeEtcdClient etcd_;
};

// A rank that joins, makes windows with and without multicast, splits, makes one there, and leaves.
class Rank {
 public:
  Rank(Registry& registry, int rank, int size, const absl::Time& now)
      : registry_(registry), actor_(registry, rank, {7, "key"}), now_(now) {
    script_.emplace_back(
        [this, size] { registry_.Serve(HandleJoin, actor_.id(), Request(size), now_, Joined()); });
    for (const uint64_t number : {0, 1, 2}) AddWindow(number, /*multicast=*/number < 2);
    script_.emplace_back([this, rank, size] {
      v1::SplitRequest request;
      *request.mutable_member() = members_.back();
      request.set_number(1);
      request.set_color(rank % 2);
      *request.mutable_join() = Request(size);
      registry_.Serve(HandleSplit, actor_.id(), request, now_, Joined());
    });
    AddWindow(0, /*multicast=*/false);
  }

  // Takes its next step, unless it is waiting. After an error or the last step it leaves.
  void Act() {
    if (waiting_ || done_) return;
    done_ = script_.empty() || !outcome_.ok();
    if (done_) {
      for (const v1::MemberId& member : members_)
        EXPECT_TRUE(registry_.Serve(HandleLeave, actor_.id(), AsRank(member), now_).ok());
      return;
    }
    waiting_ = true;
    script_.front()();
    script_.pop_front();
  }
  void Die() {
    done_ = true;
    registry_.Disconnect(actor_.id(), now_);
  }

  bool done() const { return done_; }
  bool joined() const { return !members_.empty(); }
  const absl::Status& outcome() const { return outcome_; }
  const std::string& objects() const { return objects_; }

 private:
  v1::JoinRequest Request(int size) const {
    v1::JoinRequest request = actor_.JoinRequest(size);
    request.set_key(RandomKey());
    return request;
  }

  template <typename Message>
  Reply<Message> Then(const std::function<void(const Message&)>& use = [](const Message&) {}) {
    return [this, use](const absl::StatusOr<Message>& reply) {
      EXPECT_TRUE(std::exchange(waiting_, false));
      outcome_ = reply.status();
      if (reply.ok()) use(*reply);
    };
  }

  Reply<v1::JoinReply> Joined() {
    return Then<v1::JoinReply>([this](const v1::JoinReply& reply) {
      members_.emplace_back().set_group_id(reply.group_id());
      members_.back().set_rank(reply.rank());
    });
  }

  static std::string HandleOf(int rank, uint64_t number) {
    return absl::StrFormat("%32d%32d", rank, number);
  }

  void Offer(uint64_t number, bool multicast) {
    v1::RendezvousRequest request = actor_.OfferRequest(number);
    *request.mutable_member() = members_.back();
    request.clear_tickets();
    request.mutable_offer()->set_kind(v1::HANDLE_KIND_FABRIC);
    request.mutable_offer()->set_multicast(multicast);
    for (v1::Region& region : *request.mutable_offer()->mutable_regions())
      region.set_handle(HandleOf(members_.back().rank(), number));
    registry_.Serve(HandleOffer, actor_.id(), request, now_,
                    Then<v1::RendezvousReply>([number](const auto& reply) {
                      EXPECT_FALSE(reply.published());
                      for (int rank = 0; rank < reply.offers_size(); ++rank)
                        EXPECT_EQ(reply.offers(rank).regions(0).handle(), HandleOf(rank, number));
                    }));
  }

  void AddWindow(uint64_t number, bool multicast) {
    script_.emplace_back([=, this] { Offer(number, multicast); });
    script_.emplace_back([=, this] {
      v1::ConfirmRequest request;
      *request.mutable_member() = members_.back();
      request.set_number(number);
      registry_.Serve(HandleConfirm, actor_.id(), request, now_, Then<v1::Empty>());
    });
    const int last = number == kScratchNumber ? v1::MULTICAST_STEP_VERIFY : v1::MULTICAST_STEP_MAP;
    for (int step = 0; multicast && step <= last; ++step) {
      script_.emplace_back([=, this] {
        v1::MulticastRequest request;
        *request.mutable_member() = members_.back();
        request.set_number(number);
        request.set_step(static_cast<v1::MulticastStep>(step));
        request.set_timeout_ms(10'000);
        registry_.Serve(HandleMulticast, actor_.id(), request, now_,
                        Then<v1::MulticastReply>([this](const auto& reply) {
                          objects_ += reply.handle() + reply.no_multicast();
                        }));
      });
    }
  }

  Registry& registry_;
  const Actor actor_;
  const absl::Time& now_;
  std::deque<std::function<void()>> script_;
  std::vector<v1::MemberId> members_;
  bool waiting_ = false;
  bool done_ = false;
  absl::Status outcome_;
  std::string objects_;
};

// Deadlines never pass here, so a wait that only a deadline would end fails the test.
void Play(unsigned seed, bool with_death) {
  SCOPED_TRACE(seed);
  std::mt19937 random(seed);
  const auto below = [&](size_t limit) { return random() % limit; };
  absl::Time now;
  Folder store;
  std::deque<Node> nodes;
  for (size_t count = 2 + below(3); nodes.size() < count;)
    nodes.emplace_back("n" + std::to_string(nodes.size()));
  std::deque<Rank> ranks;
  const size_t size = nodes.size() + below(4);
  for (size_t rank = 0; rank < size; ++rank) {
    Node& node = nodes[rank < nodes.size() ? rank : below(nodes.size())];
    ranks.emplace_back(node.registry(), static_cast<int>(rank), static_cast<int>(size), now);
  }
  Rank* victim = with_death ? &ranks[below(size)] : nullptr;
  const size_t turn_of_death = below(600);
  bool died = false;
  for (size_t turn = 0; !std::ranges::all_of(ranks, &Rank::done) || !store.entries.empty();
       ++turn) {
    ASSERT_LT(turn, 20'000U) << "a rank hangs, or a key is left";
    now += absl::Milliseconds(10);
    if (victim != nullptr && turn >= turn_of_death && victim->joined() && !victim->done()) {
      victim->Die();
      died = true;
    }
    ranks[below(size)].Act();
    if (below(2) == 0) nodes[below(nodes.size())].Read(store);
    if (below(2) == 0) nodes[below(nodes.size())].Step(store, now);
  }
  for (const Rank& rank : ranks) {
    if (died) {
      EXPECT_TRUE(rank.outcome().ok() || absl::IsAborted(rank.outcome())) << rank.outcome();
    } else {
      EXPECT_TRUE(rank.outcome().ok()) << rank.outcome();
      EXPECT_EQ(rank.objects(), "made on n0made on n0");
    }
  }
}

unsigned Seeds() {
  const char* asked = std::getenv("SYMM_CLUSTER_SEEDS");
  return asked != nullptr ? std::stoi(asked) : 20;
}

TEST(Topics, CarryEverySetUpInAnyOrderAndLeaveNoKey) {
  for (unsigned seed = 0; seed < Seeds() && !HasFailure(); ++seed) Play(seed, /*with_death=*/false);
}

TEST(Topics, EndEveryWaitAfterADeathAtAnyMoment) {
  for (unsigned seed = 0; seed < Seeds() && !HasFailure(); ++seed) Play(seed, /*with_death=*/true);
}

TEST(Sealing, OpensOnlyWithTheKeyAtThePlaceAndUnchanged) {
  const KeyPair first;
  const KeyPair second;
  const std::string key = first.Agree(second.public_key()).value_or("");
  ASSERT_EQ(second.Agree(first.public_key()), key);
  EXPECT_NE(KeyPair().Agree(first.public_key()), key);
  EXPECT_EQ(first.Agree("short"), std::nullopt);
  EXPECT_EQ(first.Agree(std::string(32, '\0')), std::nullopt);

  const std::string sealed = Seal(key, "here", "handle");
  EXPECT_EQ(Open(key, "here", sealed), "handle");
  EXPECT_EQ(Open(key, "here", Seal(key, "here", "")), "");
  EXPECT_EQ(Open(key, "there", sealed), std::nullopt);
  EXPECT_EQ(Open(Derive(key, "other"), "here", sealed), std::nullopt);
  for (size_t at = 0; at < sealed.size(); ++at) {
    std::string changed = sealed;
    changed[at] ^= 1;
    EXPECT_EQ(Open(key, "here", changed), std::nullopt);
    EXPECT_EQ(Open(key, "here", sealed.substr(0, at)), std::nullopt);
  }
}

TEST(NumberSet, IsASet) {
  std::mt19937 random(1);
  NumberSet numbers;
  std::set<uint64_t> model;
  for (int turn = 0; turn < 1000; ++turn) {
    const uint64_t number = random() % 40;
    if (const uint64_t run = random() % 8; run < 4) {
      numbers.InsertRun(number, number + run);
      for (uint64_t each = number; each < number + run; ++each) model.insert(each);
    } else if (run < 6) {
      numbers.EraseAll({number, number + run});
      model.erase(model.lower_bound(number), model.lower_bound(number + run));
    } else {
      numbers.Erase(number);
      model.erase(number);
    }
    const NumberSet copy = FromBounds(ToBounds(numbers));
    ASSERT_EQ(copy, numbers);
    for (uint64_t each = 0; each < 45; ++each) ASSERT_EQ(copy.Contains(each), model.contains(each));
  }
}

}  // namespace
}  // namespace symm::daemon
