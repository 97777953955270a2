#include "client/src/session/janitor.h"

#include <algorithm>

#include "proto/rules.h"

namespace symm::client {

using std::chrono::milliseconds;

Janitor::Janitor(Connection& connection)
    : connection_(connection), thread_([this](const std::stop_token& stop) { Work(stop); }) {}

Janitor::~Janitor() {
  thread_.request_stop();
  thread_.join();
  CollectPassed();
  if (fenced_.empty()) return;
  connection_.ExpectToLinger();
  // If no thread can be started, the memory is leaked rather than pulled from under a kernel.
  try {
    auto* unfinished = new std::list<Chore>(std::move(fenced_));
    std::thread([unfinished] {
      const std::unique_ptr<std::list<Chore>> owned(unfinished);
      for (const Chore& chore : *owned) chore.fence->Wait();
    }).detach();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

void Janitor::Add(Chore chore) {
  const std::scoped_lock lock(mutex_);
  fenced_.push_back(std::move(chore));
  fresh_ = true;
  changed_.notify_one();
}

// Behind a stalled stream there may be thousands of fences, which no allocation should walk.
void Janitor::Sweep() {
  constexpr size_t kPatience = 16;
  CollectPassed(kPatience);
  DropGarbage();
}

void Janitor::Settle() {
  AwaitFences([](const Chore&) { return true; });
  const std::scoped_lock lock(dropping_mutex_);
  CollectPassed();
  if (!paused()) DropGarbage();
}

void Janitor::Hurry() {
  const std::scoped_lock lock(mutex_);
  fresh_ = true;
  changed_.notify_one();
}

void Janitor::Drain(const Membership& membership) {
  AwaitFences([&](const Chore& chore) { return chore.membership.get() == &membership; });
}

void Janitor::AwaitFences(absl::FunctionRef<bool(const Chore&)> wanted) {
  std::vector<std::shared_ptr<Fence>> fences;
  {
    const std::scoped_lock lock(mutex_);
    for (const Chore& chore : fenced_) {
      if (chore.fence != nullptr && wanted(chore)) fences.push_back(chore.fence);
    }
  }
  for (const auto& fence : fences) fence->Wait();
}

std::shared_ptr<const void> Janitor::Pause() {
  const std::scoped_lock lock(mutex_);
  ++pauses_;
  return {this, [this](const void*) {
            const std::scoped_lock resume_lock(mutex_);
            --pauses_;
            fresh_ = true;
            changed_.notify_one();
          }};
}

bool Janitor::paused() const {
  const std::scoped_lock lock(mutex_);
  return pauses_ > 0;
}

bool Janitor::OwesDrops() const {
  const std::scoped_lock lock(mutex_);
  return !dropping_.empty() || std::ranges::any_of(fenced_, &Chore::drop_before_release);
}

// Ranks usually release a window at about the same time, so it asks often at first, then rarely.
void Janitor::Work(const std::stop_token& stop) {
  constexpr milliseconds kLongestRest(1000);
  constexpr std::chrono::microseconds kRestPerChore(5);
  milliseconds rest(1);
  std::unique_lock lock(mutex_);
  while (true) {
    if (fenced_.empty() && retiring_.empty()) {
      changed_.wait(lock, stop, [&] { return fresh_; });
    } else {
      changed_.wait_for(lock, stop, rest, [&] { return fresh_; });
    }
    if (stop.stop_requested()) return;
    rest = std::exchange(fresh_, false) ? milliseconds(1) : std::min(2 * rest, kLongestRest);
    lock.unlock();
    CollectPassed();
    CollectRetired();
    if (const std::scoped_lock dropping(dropping_mutex_); !paused()) DropGarbage();
    lock.lock();
    // A round visits every chore that waits, so a round for each new one would be quadratic.
    changed_.wait_for(lock, stop, kRestPerChore * (fenced_.size() + retiring_.size()),
                      [] { return false; });
  }
}

void Janitor::CollectPassed(size_t patience) {
  const std::scoped_lock lock(mutex_);
  for (auto next = fenced_.begin(); next != fenced_.end() && patience > 0;) {
    const auto chore = next++;
    if (chore->fence != nullptr && !chore->fence->Passed()) {
      --patience;
      continue;
    }
    chore->fence = nullptr;
    if (chore->drop_before_release) {
      dropping_.splice(dropping_.end(), fenced_, chore);
      continue;
    }
    garbage_.push_back(std::move(chore->until_passed));
    if (chore->membership != nullptr) {
      retiring_.splice(retiring_.end(), fenced_, chore);
    } else {
      fenced_.erase(chore);
    }
  }
}

absl::StatusOr<std::vector<Janitor::Standing>> Janitor::AskIfRetired(
    const std::list<Chore>& chores) {
  const std::shared_ptr<Link> link = connection_.Current();
  v1::ReleaseRequest request;
  std::vector<bool> known;
  connection_.holdings().Update([&](Holdings::Contents&) {
    for (auto chore = chores.begin();
         chore != chores.end() && request.items_size() < kMaxReleaseItems; ++chore) {
      Membership& membership = *chore->membership;
      membership.windows.erase(chore->window);
      v1::ReleaseRequest::Item& item = *request.add_items();
      item.mutable_member()->set_group_id(membership.group.group_id());
      item.mutable_member()->set_rank(membership.group.rank());
      item.set_number(chore->window);
      // A daemon that refused the rank cannot speak for its group.
      known.push_back(membership.refusal.ok());
    }
  });
  if (link == nullptr) return absl::UnavailableError("symmd is away");
  SYMM_ASSIGN_OR_RETURN(const v1::ReleaseReply reply, link->Release(request));
  std::vector<Standing> standings(known.size(), Standing::kHeld);
  for (int i = 0; i < request.items_size(); ++i) {
    if (known[i] && i < reply.abandoned_size() && reply.abandoned(i))
      standings[i] = Standing::kAbandoned;
    if (known[i] && i < reply.retired_size() && reply.retired(i)) standings[i] = Standing::kRetired;
  }
  return standings;
}

// Without the daemon's word, a window's memory is simply never reused.
void Janitor::CollectRetired() {
  std::list<Chore> asking;
  std::unique_lock lock(mutex_);
  asking.swap(retiring_);
  while (!asking.empty()) {
    lock.unlock();
    const absl::StatusOr<std::vector<Standing>> answers = AskIfRetired(asking);
    lock.lock();
    if (!answers.ok()) break;
    for (const Standing standing : *answers) {
      if (standing != Standing::kHeld && !asking.front().until_abandoned.empty())
        garbage_.push_back(std::exchange(asking.front().until_abandoned, {}));
      if (standing == Standing::kRetired) {
        garbage_.push_back(std::move(asking.front().until_retired));
        asking.pop_front();
      } else {
        retiring_.splice(retiring_.end(), asking, asking.begin());
      }
    }
  }
  retiring_.splice(retiring_.end(), asking);
}

void Janitor::DropGarbage() {
  std::list<Held> garbage;
  std::list<Chore> dropping;
  std::unique_lock lock(mutex_);
  garbage.swap(garbage_);
  dropping.swap(dropping_);
  lock.unlock();
  garbage.clear();
  if (dropping.empty()) return;
  for (Chore& chore : dropping) chore.until_passed.clear();
  lock.lock();
  retiring_.splice(retiring_.end(), dropping);
  fresh_ = true;
  changed_.notify_one();
}

}  // namespace symm::client
