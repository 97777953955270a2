#include "client/src/session/synchronize.h"

#include <absl/strings/str_cat.h>

#include <list>

#include "client/src/session/watchdog.h"

namespace symm::client {

absl::Status WaitAndReport(const Device& device, StreamHandle stream,
                           absl::FunctionRef<absl::Status()> wait,
                           const std::shared_ptr<FailureReporter>& member) {
  const auto others = Watchdog::Get().ReportersOn(device, stream);
  std::list<FailureReporter::Listener> listeners;
  if (member != nullptr) listeners.emplace_back(*member);
  for (const auto& other : others) listeners.emplace_back(*other);
  absl::Status drained = wait();
  listeners.clear();

  absl::Status failures = member != nullptr ? member->Report().status : absl::OkStatus();
  for (const auto& other : others) {
    const absl::Status failure = other->ReportIfNew();
    if (failures.ok()) {
      failures = failure;
    } else if (!failure.ok()) {
      failures = {failures.code(), absl::StrCat(failures.message(), "; ", failure.message())};
    }
  }
  // A group's failure explains a trap better than the driver does.
  return failures.ok() ? drained : failures;
}

}  // namespace symm::client
