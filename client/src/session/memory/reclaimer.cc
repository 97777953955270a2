#include "client/src/session/memory/reclaimer.h"

#include <algorithm>

#include "proto/rules.h"

namespace symm::client {

using std::chrono::milliseconds;

Reclaimer::Reclaimer(Connection& connection)
    : connection_(connection), thread_([this](const std::stop_token& stop) { Work(stop); }) {}

Reclaimer::~Reclaimer() {
  thread_.request_stop();
  thread_.join();
  CollectPassed();
  if (fenced_.empty()) return;
  connection_.ExpectToLinger();
  // If no thread can be started, the memory is leaked rather than pulled from under a kernel.
  try {
    auto* unfinished = new std::list<Task>(std::move(fenced_));
    std::thread([unfinished] {
      const std::unique_ptr<std::list<Task>> owned(unfinished);
      for (const Task& task : *owned) task.fence->Wait();
    }).detach();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

void Reclaimer::Add(Task task) {
  const MutexLock lock(mutex_);
  fenced_.push_back(std::move(task));
  fresh_ = true;
  changed_.notify_one();
}

// Behind a stalled stream there may be thousands of fences, which no allocation should walk.
void Reclaimer::Sweep() {
  constexpr size_t kPatience = 16;
  CollectPassed(kPatience);
  DropGarbage();
}

void Reclaimer::Settle() {
  AwaitFences([](const Task&) { return true; });
  const MutexLock lock(dropping_mutex_);
  CollectPassed();
  if (!paused()) DropGarbage();
}

void Reclaimer::Hurry() {
  const MutexLock lock(mutex_);
  fresh_ = true;
  changed_.notify_one();
}

void Reclaimer::Drain(const Membership& membership) {
  AwaitFences([&](const Task& task) { return task.membership.get() == &membership; });
}

void Reclaimer::AwaitFences(absl::FunctionRef<bool(const Task&)> wanted) {
  std::vector<std::shared_ptr<Fence>> fences;
  {
    const MutexLock lock(mutex_);
    for (const Task& task : fenced_) {
      if (task.fence != nullptr && wanted(task)) fences.push_back(task.fence);
    }
  }
  for (const auto& fence : fences) fence->Wait();
}

std::shared_ptr<const void> Reclaimer::Pause() {
  const MutexLock lock(mutex_);
  ++pauses_;
  return {this, [this](const void*) {
            const MutexLock resume_lock(mutex_);
            --pauses_;
            fresh_ = true;
            changed_.notify_one();
          }};
}

bool Reclaimer::paused() const {
  const MutexLock lock(mutex_);
  return pauses_ > 0;
}

bool Reclaimer::OwesDrops() const {
  const MutexLock lock(mutex_);
  return !dropping_.empty() || std::ranges::any_of(fenced_, &Task::drop_before_release);
}

// Ranks usually release a window at about the same time, so it asks often at first, then rarely.
void Reclaimer::Work(const std::stop_token& stop) {
  constexpr milliseconds kLongestRest(1000);
  constexpr std::chrono::microseconds kRestPerTask(5);
  const auto fresh = [&]() SYMM_REQUIRES(mutex_) { return fresh_; };
  milliseconds rest(1);
  MutexLock lock(mutex_);
  while (true) {
    if (fenced_.empty() && retiring_.empty()) {
      changed_.wait(lock, stop, fresh);
    } else {
      changed_.wait_for(lock, stop, rest, fresh);
    }
    if (stop.stop_requested()) return;
    rest = std::exchange(fresh_, false) ? milliseconds(1) : std::min(2 * rest, kLongestRest);
    lock.Unlock();
    CollectPassed();
    CollectRetired();
    if (const MutexLock dropping(dropping_mutex_); !paused()) DropGarbage();
    lock.Lock();
    // A round visits every task that waits, so a round for each new one would be quadratic.
    changed_.wait_for(lock, stop, kRestPerTask * (fenced_.size() + retiring_.size()),
                      [] { return false; });
  }
}

void Reclaimer::CollectPassed(size_t patience) {
  const MutexLock lock(mutex_);
  for (auto next = fenced_.begin(); next != fenced_.end() && patience > 0;) {
    const auto task = next++;
    if (task->fence != nullptr && !task->fence->Passed()) {
      --patience;
      continue;
    }
    task->fence = nullptr;
    if (task->drop_before_release) {
      dropping_.splice(dropping_.end(), fenced_, task);
      continue;
    }
    garbage_.push_back(std::move(task->until_passed));
    if (task->membership != nullptr) {
      retiring_.splice(retiring_.end(), fenced_, task);
    } else {
      fenced_.erase(task);
    }
  }
}

absl::StatusOr<std::vector<Reclaimer::ReleaseState>> Reclaimer::AskIfRetired(
    const std::list<Task>& tasks) {
  const std::shared_ptr<DaemonStub> stub = connection_.Current();
  v1::ReleaseRequest request;
  std::vector<bool> known;
  connection_.state().Update([&](ClientState::Contents&) {
    for (auto task = tasks.begin(); task != tasks.end() && request.items_size() < kMaxReleaseItems;
         ++task) {
      Membership& membership = *task->membership;
      membership.windows.erase(task->window);
      v1::ReleaseRequest::Item& item = *request.add_items();
      item.mutable_member()->set_group_id(membership.group.group_id());
      item.mutable_member()->set_rank(membership.group.rank());
      item.set_number(task->window);
      // A daemon that refused the rank cannot speak for its group.
      known.push_back(membership.refusal.ok());
    }
  });
  if (stub == nullptr) return absl::UnavailableError("symmd is away");
  SYMM_ASSIGN_OR_RETURN(const v1::ReleaseReply reply, stub->Release(request));
  std::vector<ReleaseState> releases(known.size(), ReleaseState::kHeld);
  for (int i = 0; i < request.items_size(); ++i) {
    if (known[i] && i < reply.abandoned_size() && reply.abandoned(i))
      releases[i] = ReleaseState::kAbandoned;
    if (known[i] && i < reply.retired_size() && reply.retired(i))
      releases[i] = ReleaseState::kRetired;
  }
  return releases;
}

// Without the daemon's word, a window's memory is simply never reused.
void Reclaimer::CollectRetired() {
  std::list<Task> asking;
  MutexLock lock(mutex_);
  asking.swap(retiring_);
  while (!asking.empty()) {
    lock.Unlock();
    const absl::StatusOr<std::vector<ReleaseState>> answers = AskIfRetired(asking);
    lock.Lock();
    if (!answers.ok()) break;
    for (const ReleaseState release : *answers) {
      if (release != ReleaseState::kHeld && !asking.front().until_abandoned.empty())
        garbage_.push_back(std::exchange(asking.front().until_abandoned, {}));
      if (release == ReleaseState::kRetired) {
        garbage_.push_back(std::move(asking.front().until_retired));
        asking.pop_front();
      } else {
        retiring_.splice(retiring_.end(), asking, asking.begin());
      }
    }
  }
  retiring_.splice(retiring_.end(), asking);
}

void Reclaimer::DropGarbage() {
  std::list<Held> garbage;
  std::list<Task> dropping;
  MutexLock lock(mutex_);
  garbage.swap(garbage_);
  dropping.swap(dropping_);
  lock.Unlock();
  garbage.clear();
  if (dropping.empty()) return;
  for (Task& task : dropping) task.until_passed.clear();
  lock.Lock();
  retiring_.splice(retiring_.end(), dropping);
  fresh_ = true;
  changed_.notify_one();
}

}  // namespace symm::client
