#include "client/src/session/failure/containment.h"

#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <bit>
#include <future>
#include <set>
#include <thread>

#include "platform/mutex.h"
#include "platform/running_time.h"
#include "platform/text.h"
#include "proto/abi/board.h"

namespace symm::client {
namespace {

// For calls on other streams to end, and for a peer's kernel to see an abort.
constexpr absl::Duration kContainmentGrace = absl::Milliseconds(10);
constexpr absl::Duration kPatienceWithDriver = absl::Seconds(3);

bool ShowsWait(const abi::StatusPage& page) {
  return std::ranges::any_of(
      page.waits, [](const abi::Wait& wait) { return abi::LoadWord(wait.sequence) != 0; });
}

}  // namespace

// Every one of the process.
struct Containment::All {
  static All& Get() {
    static auto* const all = new All;
    return *all;
  }

  void UpdateWhoIsAlone() SYMM_REQUIRES(mutex) {
    for (const Containment* member : members) {
      member->reporter_->SetAlone(std::ranges::none_of(
          members, [&](const Containment* other) { return member->CanSpreadTo(*other); }));
    }
  }

  Mutex mutex;
  std::vector<Containment*> members SYMM_GUARDED_BY(mutex);
};

// The members that have been neither cleared nor aborted yet. Thread-safe.
class Containment::Suspects {
 public:
  using List = std::vector<std::shared_ptr<Containment>>;

  explicit Suspects(List members) : members_(std::move(members)) {}

  List Get() const {
    const MutexLock lock(mutex_);
    return members_;
  }
  void Remove(const std::shared_ptr<Containment>& member) {
    const MutexLock lock(mutex_);
    std::erase(members_, member);
  }

 private:
  mutable Mutex mutex_;
  List members_ SYMM_GUARDED_BY(mutex_);
};

Containment::Containment(LocalRank self, std::shared_ptr<FailureReporter> reporter,
                         std::shared_ptr<Queue> queue, std::shared_ptr<const Allocation> scratch)
    : self_(std::move(self)),
      reporter_(std::move(reporter)),
      queue_(std::move(queue)),
      scratch_(std::move(scratch)) {}

std::shared_ptr<Containment> Containment::Start(LocalRank self,
                                                std::shared_ptr<FailureReporter> reporter,
                                                std::shared_ptr<Queue> queue,
                                                std::shared_ptr<const Allocation> scratch) {
  std::shared_ptr<Containment> made(
      new Containment(std::move(self), std::move(reporter), std::move(queue), std::move(scratch)));
  made->reporter_->BeforeReleasing([weak = std::weak_ptr(made)] {
    const auto alive = weak.lock();
    return alive != nullptr ? alive->Contain() : "";
  });
  All& all = All::Get();
  const MutexLock lock(all.mutex);
  all.members.push_back(made.get());
  all.UpdateWhoIsAlone();
  return made;
}

Containment::~Containment() {
  All& all = All::Get();
  const MutexLock lock(all.mutex);
  std::erase(all.members, this);
  all.UpdateWhoIsAlone();
}

bool Containment::CanSpreadTo(const Containment& other) const {
  const bool same_group = other.self_.id.group_id() == self_.id.group_id() &&
                          other.reporter_->group() == reporter_->group();
  return other.self_.device == self_.device && other.self_.size > 1 && !same_group;
}

// One whose kernel has failed sends nothing more.
std::vector<std::shared_ptr<Containment>> Containment::Neighbors() const {
  std::vector<std::shared_ptr<Containment>> neighbors;
  All& all = All::Get();
  const MutexLock lock(all.mutex);
  for (Containment* other : all.members) {
    if (!CanSpreadTo(*other) || other->reporter_->CallHasFailed()) continue;
    if (auto alive = other->weak_from_this().lock()) neighbors.push_back(std::move(alive));
  }
  return neighbors;
}

// The driver may keep a query or a copy waiting behind the held call, so another thread makes them.
std::string Containment::Contain() {
  Suspects::List neighbors = Neighbors();
  if (neighbors.empty()) return "";
  const auto suspects = std::make_shared<Suspects>(neighbors);
  std::erase_if(neighbors, [](const auto& each) { return HasFailed(each->reporter_->page()); });
  const absl::Status failure = reporter_->Peek().status;
  const std::string cause = failure.ok() ? "group " + Quote(reporter_->group()) + " was given up"
                                         : std::string(failure.message());
  const auto task = std::make_shared<std::packaged_task<void()>>(
      [self = shared_from_this(), suspects, cause] { self->FailQueued(*suspects, cause); });
  const std::future<void> ended = task->get_future();
  std::thread worker;
  try {
    worker = std::thread([task] { (*task)(); });
  } catch (const std::system_error&) {
    (*task)();
  }
  RunningTime waited;
  bool done = false;
  while (!done && waited.Elapsed() < kPatienceWithDriver) {
    done =
        ended.wait_for(absl::ToChronoNanoseconds(RunningTime::kTick)) == std::future_status::ready;
  }
  if (worker.joinable()) done ? worker.join() : worker.detach();

  const Suspects::List beyond_reach = suspects->Get();
  for (const auto& member : beyond_reach) {
    member->reporter_->AbortBehind(member->self_.id.rank(), cause);
    member->AbortAtDaemon();
  }
  if (!beyond_reach.empty()) absl::SleepFor(kContainmentGrace);

  std::set<std::string> aborted;
  for (const auto& member : neighbors) {
    if (HasFailed(member->reporter_->page())) aborted.insert(Quote(member->reporter_->group()));
  }
  if (aborted.empty()) return "";
  return absl::StrFormat("; on rank %d, the calls that were queued in %s have failed with it",
                         self_.id.rank(), absl::StrJoin(aborted, " and "));
}

void Containment::FailQueued(Suspects& suspects, const std::string& cause) const {
  constexpr int kLooks = 4;
  bool busy = true;
  for (int look = 0; look <= kLooks && !suspects.Get().empty(); ++look) {
    if (look > 0) absl::SleepFor(kContainmentGrace / kLooks);
    busy = busy && !queue_->Idle();
    for (const auto& member : suspects.Get()) {
      if (!member->queue_->MayHaveQueued()) suspects.Remove(member);
    }
  }
  // A call that has not failed yet will, if the group has been aborted.
  const bool spoils = busy || reporter_->IsHeld();
  Suspects::List behind;
  for (const auto& member : suspects.Get()) {
    if (spoils && !member->reporter_->CallHasFailed()) {
      const bool runs = ShowsWait(member->reporter_->page());
      member->reporter_->AbortBehind(member->self_.id.rank(), cause);
      if (!member->AbortOnBoard().ok()) continue;
      if (!runs) behind.push_back(member);
    }
    suspects.Remove(member);
  }
  // These wait for the held call, so no copy may come after them.
  for (const auto& member : behind) member->LetQueuedCallsEnd();
}

// A kernel passes a report on to its peers only if it seems to be another rank's.
absl::Status Containment::AbortOnBoard() const {
  if (reporter_->CallHasFailed()) return absl::OkStatus();
  const int rank = self_.id.rank();
  const uint64_t slot = rank == abi::kMaxRanks - 1 ? 0 : abi::kMaxRanks - 1;
  abi::Failure report{};
  report.cause = abi::Cause::kAborted;
  report.culprit = abi::LoadWord(reporter_->page().abort) - 1;
  report.reporter = rank;
  const auto write = [&](uint64_t offset, const auto& value) {
    return self_.device->memory->Write(scratch_->address() + offset,
                                       std::as_bytes(std::span(&value, 1)));
  };
  SYMM_RETURN_IF_ERROR(write(offsetof(abi::Board, reports) + (slot * sizeof(report)), report));
  return write(offsetof(abi::Board, failure), slot + 1);
}

// A daemon that is away hears of it when this rank announces itself.
void Containment::AbortAtDaemon() const {
  if (const auto stub = self_.session->connection().Current()) stub->Abort(self_.id).IgnoreError();
}

// The reporter counts in the low half of the word, so the device can clear the high half.
void Containment::LetQueuedCallsEnd() const {
  static_assert(std::endian::native == std::endian::little);
  const auto high_half = [](abi::StatusPage* page) {
    return reinterpret_cast<uint32_t*>(&page->release) + 1;
  };
  const std::atomic_ref passing(*high_half(&reporter_->page()));
  passing = 1;
  if (queue_->WriteWhenIdle({high_half(queue_->status()), 0}).ok()) {
    reporter_->NoteQueuedCallsEnd();
  } else {
    passing = 0;
  }
}

}  // namespace symm::client
