#include "client/nccl/set_up.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

namespace symm::nccl {
namespace {

// Of the set-ups that block. It outlives a caller that has left at the first failure.
struct Progress {
  std::mutex mutex;
  std::condition_variable changed;
  int running = 0;
  std::optional<Failure> failure;
};

void Conclude(const SetUp& set_up, SetUp::Finish& finish, Progress& progress) {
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
  const std::scoped_lock lock(progress.mutex);
  --progress.running;
  if (!progress.failure.has_value()) progress.failure = failure;
  progress.changed.notify_all();
}

}  // namespace

NcclResult RunTogether(const std::vector<SetUp>& set_ups) {
  const auto progress = std::make_shared<Progress>();
  progress->running = static_cast<int>(std::ranges::count(set_ups, true, &SetUp::blocking));
  try {
    for (const SetUp& set_up : set_ups) {
      SetUp::Finish finish = set_up.start();
      for (const auto& subject : set_up.subjects) subject->BeginSetUp();
      std::thread([set_up, finish = std::move(finish), progress]() mutable {
        Conclude(set_up, finish, *progress);
      }).detach();
    }
    std::unique_lock lock(progress->mutex);
    progress->changed.wait(lock,
                           [&] { return progress->running == 0 || progress->failure.has_value(); });
    if (const std::optional<Failure>& failure = progress->failure) throw *failure;
  } catch (...) {
    for (const SetUp& set_up : set_ups) set_up.undo();
    throw;
  }
  return std::ranges::all_of(set_ups, &SetUp::blocking) ? kNcclSuccess : kNcclInProgress;
}

}  // namespace symm::nccl
