#include "client/nccl/launch/set_up.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

namespace symm::nccl {
namespace {

// Of the set-ups that block. It outlives a caller that has left at the first failure.
struct Completion {
  std::mutex mutex;
  std::condition_variable changed;
  int running = 0;
  std::optional<Failure> failure;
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
  const std::scoped_lock lock(completion.mutex);
  --completion.running;
  if (!completion.failure.has_value()) completion.failure = failure;
  completion.changed.notify_all();
}

}  // namespace

NcclResult RunTogether(const std::vector<SetUp>& set_ups) {
  const auto completion = std::make_shared<Completion>();
  completion->running = static_cast<int>(std::ranges::count(set_ups, true, &SetUp::blocking));
  try {
    for (const SetUp& set_up : set_ups) {
      SetUp::Finish finish = set_up.start();
      for (const auto& subject : set_up.subjects) subject->BeginSetUp();
      std::thread([set_up, finish = std::move(finish), completion]() mutable {
        Conclude(set_up, finish, *completion);
      }).detach();
    }
    std::unique_lock lock(completion->mutex);
    completion->changed.wait(
        lock, [&] { return completion->running == 0 || completion->failure.has_value(); });
    if (const std::optional<Failure>& failure = completion->failure) throw *failure;
  } catch (...) {
    for (const SetUp& set_up : set_ups) set_up.undo();
    throw;
  }
  return std::ranges::all_of(set_ups, &SetUp::blocking) ? kNcclSuccess : kNcclInProgress;
}

}  // namespace symm::nccl
