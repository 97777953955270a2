#include "client/nccl/launch/set_up.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "platform/mutex.h"

namespace symm::nccl {
namespace {

// Of the set-ups that block. It outlives a caller that has left at the first failure.
struct Completion {
  explicit Completion(int64_t blocking) : running(blocking) {}

  Mutex mutex;
  std::condition_variable changed;
  int64_t running SYMM_GUARDED_BY(mutex);
  std::optional<Failure> failure SYMM_GUARDED_BY(mutex);
};

void Conclude(const SetUp& set_up, SetUp::Finish& finish, Completion& completion) {
  std::optional<Failure> failure;
  try {
    // What it holds goes before the caller does, who may then exit.
    std::exchange(finish, nullptr)();
  } catch (...) {
    failure = Caught();
  }
  for (const auto& subject : set_up.subjects)
    subject->EndSetUp(set_up.blocking ? std::nullopt : failure);
  if (!set_up.blocking) return;
  const MutexLock lock(completion.mutex);
  --completion.running;
  if (!completion.failure.has_value()) completion.failure = failure;
  completion.changed.notify_all();
}

}  // namespace

NcclResult RunTogether(const std::vector<SetUp>& set_ups) {
  const auto completion =
      std::make_shared<Completion>(std::ranges::count(set_ups, true, &SetUp::blocking));
  try {
    for (const SetUp& set_up : set_ups) {
      SetUp::Finish finish = set_up.start();
      for (const auto& subject : set_up.subjects) subject->BeginSetUp();
      std::thread([set_up, finish = std::move(finish), completion]() mutable {
        Conclude(set_up, finish, *completion);
      }).detach();
    }
    MutexLock lock(completion->mutex);
    completion->changed.wait(lock, [&]() SYMM_REQUIRES(completion->mutex) {
      return completion->running == 0 || completion->failure.has_value();
    });
    if (const std::optional<Failure>& failure = completion->failure) throw *failure;
  } catch (...) {
    for (const SetUp& set_up : set_ups) set_up.undo();
    throw;
  }
  return std::ranges::all_of(set_ups, &SetUp::blocking) ? kNcclSuccess : kNcclInProgress;
}

}  // namespace symm::nccl
