#include "client/src/session/failure/synchronize.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <list>

#include "client/src/session/failure/watchdog.h"

namespace symm::client {
namespace {

using Reporters = std::vector<std::shared_ptr<FailureReporter>>;

std::list<FailureReporter::Listener> ListenTo(const Reporters& reporters) {
  std::list<FailureReporter::Listener> listeners;
  for (const auto& reporter : reporters) listeners.emplace_back(*reporter);
  return listeners;
}

absl::Status AddNewFailures(absl::Status failures, const Reporters& reporters) {
  for (const auto& reporter : reporters) {
    const absl::Status failure = reporter->ReportIfNew();
    if (failures.ok()) {
      failures = failure;
    } else if (!failure.ok()) {
      failures = {failures.code(), absl::StrCat(failures.message(), "; ", failure.message())};
    }
  }
  return failures;
}

}  // namespace

absl::Status SynchronizeAndReport(const Device& device, StreamHandle stream,
                                  const std::shared_ptr<FailureReporter>& member) {
  Reporters reporters = ProcessWide<Watchdog>().ReportersOn(device, stream);
  auto listeners = ListenTo(reporters);
  if (member != nullptr) listeners.emplace_back(*member);
  const absl::Status drained = device.executor->Synchronize(stream);
  listeners.clear();

  // The first failure gives the code, so causes come before their consequences.
  std::ranges::stable_partition(reporters, std::not_fn(&FailureReporter::EndsQueuedCalls));
  const absl::Status failures =
      AddNewFailures(member != nullptr ? member->Report().status : absl::OkStatus(), reporters);
  // A group's failure explains a trap better than the driver does.
  return failures.ok() ? drained : failures;
}

absl::Status CloseAndReport(const Device& device, Queue& queue) {
  Reporters in_the_way;
  if (!queue.Idle()) in_the_way = ProcessWide<Watchdog>().ReportersOn(device, queue.last_stream());
  // One whose calls end by themselves is no reason to refuse a regrouping.
  std::erase_if(in_the_way, std::mem_fn(&FailureReporter::EndsQueuedCalls));
  auto listeners = ListenTo(in_the_way);
  queue.Close();
  listeners.clear();
  std::erase_if(in_the_way, std::mem_fn(&FailureReporter::EndsQueuedCalls));
  return AddNewFailures(absl::OkStatus(), in_the_way);
}

}  // namespace symm::client
