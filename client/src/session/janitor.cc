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

void Janitor::Hurry() {
  const std::scoped_lock lock(mutex_);
  fresh_ = true;
  changed_.notify_one();
}

void Janitor::Drain(const v1::MemberId& member) {
  std::vector<std::shared_ptr<Fence>> fences;
  {
    const std::scoped_lock lock(mutex_);
    for (const Chore& chore : fenced_) {
      if (chore.fence != nullptr && chore.window.has_value() &&
          chore.window->member().group_id() == member.group_id() &&
          chore.window->member().rank() == member.rank()) {
        fences.push_back(chore.fence);
      }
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
    if (!paused()) DropGarbage();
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
    if (chore->window.has_value()) {
      retiring_.splice(retiring_.end(), fenced_, chore);
    } else {
      fenced_.erase(chore);
    }
  }
}

// Without the daemon's word, a window's memory is simply never reused.
void Janitor::CollectRetired() {
  std::list<Chore> asking;
  std::unique_lock lock(mutex_);
  asking.swap(retiring_);
  while (!asking.empty()) {
    lock.unlock();
    v1::ReleaseRequest request;
    for (auto chore = asking.begin();
         chore != asking.end() && request.items_size() < kMaxReleaseItems; ++chore) {
      *request.add_items() = chore->window.value_or(v1::ReleaseRequest::Item());
    }
    const absl::StatusOr<v1::ReleaseReply> reply = connection_.Release(request);
    lock.lock();
    if (!reply.ok() || reply->retired_size() != request.items_size()) break;
    for (const bool retired : reply->retired()) {
      if (retired) {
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
