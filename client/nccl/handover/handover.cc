#include "client/nccl/handover/handover.h"

#include <algorithm>

#include "client/nccl/bootstrap/process_server.h"
#include "client/nccl/bootstrap/server.h"
#include "client/nccl/communicator/process.h"
#include "client/nccl/handover/real_nccl.h"
#include "platform/random.h"
#include "platform/text.h"

namespace symm::nccl {
namespace {

using CheckWanted = RealCommunicator::CheckWanted;

BootstrapClient::Records GatherRecords(const Endpoint& server, const Request& request,
                                       const std::string& record, const CheckWanted& check) {
  BootstrapClient client(server);
  client.Post(request, record);
  for (;; check()) {
    if (auto records = client.Poll(kBootstrapTick)) return *std::move(records);
  }
}

// Runs `create`, which fills in `real`, and leaves nothing in the real NCCL if that fails.
void CreateOrAbort(RealCommunicator* real, const std::function<void()>& create) {
  try {
    create();
  } catch (...) {
    if (real != nullptr) real->Abort();
    throw;
  }
}

// Ranks that have met at an address move to a group of their own, which frees it for the next.
Group LeaveAddress(Group group) {
  return IsAddress(group.info().name) ? group.Split(0, 0) : std::move(group);
}

// A rank's record is whether it is ready, and then what keeps it from being so, or its Peer. After
// rank 0's come the roster's key and the real NCCL's ID.
std::string ReadinessOf(const Applicant& me) {
  try {
    RealNccl::Load();
    // Any rank may become the first of a split, so this hold is never released.
    std::string record = BytesOf(true) + BytesOf(Peer{me.daemon, HoldProcessServer("splits")});
    if (me.rank != 0) return record;
    NcclId id{};
    SYMM_CALL_REAL(GetUniqueId, &id);
    return record + BytesOf(RandomKey()) + BytesOf(id);
  } catch (const Failure& failure) {
    return BytesOf(false) + failure.what();
  }
}

// No rank starts the real NCCL until all have loaded it, since it would wait for the rest for ever.
void HandOver(const Applicant& me, const Failure& reason) {
  Communicator& communicator = *me.communicator;
  const CheckWanted check = [&] { communicator.CheckWanted(); };
  const BootstrapClient::Records records = GatherRecords(
      me.meeting.server,
      {.topic = me.meeting.Topic("hand over"), .rank = me.rank, .size = me.size, .hands_over = 1},
      ReadinessOf(me), check);
  Roster roster{0, me.rank, std::vector<Peer>(me.size)};
  NcclId id{};
  for (int rank = 0; rank < me.size; ++rank) {
    std::string_view rest = records[rank];
    if (uint8_t ready = 0; !Consume(rest, ready) || ready == 0 ||
                           !Consume(rest, roster.peers[rank]) ||
                           (rank == 0 && !(Consume(rest, roster.key) && Consume(rest, id)))) {
      Throw(reason.result(), "%s, so the communicator needs the real NCCL; on rank %d, %s",
            reason.what(), rank, Printable(rest));
    }
  }
  if (me.rank == 0) {
    Inform(absl::StrFormat("a communicator of %d ranks goes to the real NCCL, %s: %s", me.size,
                           Quote(RealNccl::Load().path()), reason.what()));
  }
  const Config& config = communicator.config();
  const auto real =
      std::make_shared<RealCommunicator>(communicator.device(), config.blocking, std::move(roster));
  CreateOrAbort(real.get(), [&] { real->Create(id, config.original(), check); });
  communicator.Adopt(real);
}

// `ranks` are those of the parent that the child has, in its order.
Roster RosterOfChild(const Roster& parent, const std::vector<int>& ranks, const std::string& name) {
  Roster child{std::hash<std::string>()(name), 0, {}};
  for (const int rank : ranks) {
    if (rank == parent.rank) child.rank = child.size();
    child.peers.push_back(parent.peers[rank]);
  }
  return child;
}

// Whether the child of a communicator that was handed over now has a group of symm's.
bool ComesBack(const std::shared_ptr<Communicator>& child, const Roster& roster) {
  const Peer& first = roster.peers[0];
  const auto with_first = [&](const Peer& peer) { return peer.daemon == first.daemon; };
  if (first.daemon == 0 || roster.size() > SYMM_MAX_RANKS ||
      !std::ranges::all_of(roster.peers, with_first)) {
    return false;
  }
  Applicant applicant(child, {absl::StrFormat("nccl-%016x", roster.key), first.server}, roster.rank,
                      roster.size());
  applicant.daemon = first.daemon;
  std::variant<Group, Failure> outcome = JoinAttempt(std::move(applicant)).Finish();
  if (!std::holds_alternative<Group>(outcome)) return false;
  child->Adopt(std::get<Group>(std::move(outcome)));
  return true;
}

struct SplitChoice {
  int32_t color;
  int32_t key;
};

// The parent's ranks that chose this rank's color, by key and then by rank.
std::vector<int> RanksOfColor(const Roster& parent, const std::string& name, SplitChoice own,
                              const CheckWanted& check) {
  const BootstrapClient::Records records = GatherRecords(
      parent.server(),
      {.topic = std::hash<std::string>()(name), .rank = parent.rank, .size = parent.size()},
      BytesOf(own), check);
  std::vector<SplitChoice> choices(parent.size(), {SYMM_NO_COLOR, 0});
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    std::string_view record = records[rank];
    if (Consume(record, choices[rank]) && choices[rank].color == own.color) ranks.push_back(rank);
  }
  std::ranges::stable_sort(ranks, {}, [&](int rank) { return choices[rank].key; });
  return ranks;
}

// The real NCCL takes one split or shrink of a communicator at a time, in the same order on all.
std::function<void()> InTurn(RealCommunicator& parent, std::function<void()> finish) {
  return [turn = parent.TakeTurn(), finish = std::move(finish)] {
    if (turn.first.valid()) turn.first.wait();
    finish();
  };
}

}  // namespace

std::function<void()> StartCreation(Applicant applicant) {
  std::shared_ptr<BootstrapServer> server;
  if (Meeting& meeting = applicant.meeting; meeting.server_starts_late && applicant.rank == 0) {
    try {
      server = std::make_shared<BootstrapServer>(meeting.server, applicant.size);
    } catch (const Failure& failure) {
      Inform(absl::StrFormat("ranks can meet only on one daemon: %s", failure.what()));
      meeting.server = {};
      meeting.server_starts_late = false;
    }
  }
  return [applicant, server, attempt = std::make_shared<JoinAttempt>(applicant)] {
    std::variant<Group, Failure> outcome = attempt->Finish();
    if (const auto* reason = std::get_if<Failure>(&outcome)) return HandOver(applicant, *reason);
    // Every rank has joined, and none will miss the server.
    if (applicant.MayBeLocal()) ReleaseProcessServer(applicant.meeting.name);
    applicant.communicator->Adopt(LeaveAddress(std::get<Group>(std::move(outcome))));
  };
}

std::function<void()> StartGrowth(Applicant applicant, int old_size) {
  const std::string& name = applicant.meeting.name;
  const auto pending = std::make_shared<PendingGroup>(TheClient().StartJoin(
      {name + "-server", applicant.rank, old_size, kHost, JoinTimeout(), /*max_blocks=*/1}));
  applicant.communicator->SetPendingJoin(pending);
  return [=, own = ProcessServerHeldBy(name)]() mutable {
    std::vector<Endpoint> servers(old_size);
    AllGather(pending->Finish(), &own, servers.data(), sizeof(own), DataType::kUint8, nullptr);
    if (const auto held = std::ranges::find(servers, false, &Endpoint::empty);
        held != servers.end())
      applicant.meeting.server = *held;
    StartCreation(applicant)();
  };
}

// Ranks that come back to symm take part in the real split with no color.
std::function<void()> StartRealSplit(const std::shared_ptr<Communicator>& parent,
                                     const std::shared_ptr<Communicator>& child,
                                     const Config& config, int color, int key) {
  return InTurn(*parent->real(), [=, name = parent->TakeName("split")] {
    const Roster& whole = parent->real()->roster();
    const std::vector<int> ranks = RanksOfColor(whole, name, {color, key}, [&] {
      parent->CheckWanted();
      if (child != nullptr) child->CheckWanted();
    });
    std::shared_ptr<RealCommunicator> real;
    if (child != nullptr) {
      Roster part = RosterOfChild(whole, ranks, absl::StrFormat("%s-%d", name, color));
      if (!ComesBack(child, part))
        real =
            std::make_shared<RealCommunicator>(child->device(), config.blocking, std::move(part));
    }
    CreateOrAbort(real.get(), [&] {
      parent->real()->CreateChild(real.get(), [&](void* handle, void** made) {
        SYMM_CALL_REAL(CommSplit, handle, real != nullptr ? color : SYMM_NO_COLOR, key, made,
                       config.original());
      });
    });
    if (real != nullptr) child->Adopt(real);
  });
}

// The real shrink always runs, since it may have to end the parent's calls.
std::function<void()> StartRealShrink(const std::shared_ptr<Communicator>& parent,
                                      const std::shared_ptr<Communicator>& child,
                                      const std::set<int>& excluded, int flags) {
  return InTurn(*parent->real(), [=, name = parent->TakeName(PurposeOfShrink(excluded))] {
    const Roster& whole = parent->real()->roster();
    std::vector<int> ranks;
    for (int rank = 0; rank < whole.size(); ++rank) {
      if (!excluded.contains(rank)) ranks.push_back(rank);
    }
    const auto real = std::make_shared<RealCommunicator>(child->device(), child->config().blocking,
                                                         RosterOfChild(whole, ranks, name));
    std::vector<int> list(excluded.begin(), excluded.end());
    bool came_back = false;
    CreateOrAbort(real.get(), [&] {
      parent->real()->CreateChild(real.get(), [&](void* handle, void** made) {
        SYMM_CALL_REAL(CommShrink, handle, list.data(), static_cast<int>(list.size()), made,
                       child->config().original(), flags);
      });
      came_back = ComesBack(child, real->roster());
    });
    if (!came_back) return child->Adopt(real);
    real->Abort();
  });
}

}  // namespace symm::nccl
