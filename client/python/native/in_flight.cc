#include "client/python/native/in_flight.h"

#include <deque>
#include <map>

#include "platform/process_wide.h"

namespace symm::python {
namespace {

struct InFlight {
  Event end;
  Held held;
};

// Never destroyed: arrays cannot be dropped once the interpreter has gone.
using CallsByStream = std::map<std::pair<int, symm_stream_t>, std::deque<InFlight>>;

}  // namespace

bool HoldUntilPassed(Held& held, int device, symm_stream_t stream) {
  symm_event_t* event = nullptr;
  const symm_result_t result = symm_event_record(device, stream, &event);
  if (result == SYMM_ERROR_INVALID_ARGUMENT) return false;
  ThrowIfFailed(result);
  ProcessWide<CallsByStream>()[{device, stream}].push_back({Event(event), std::move(held)});
  return true;
}

void DropPassed() {
  // Dropped last, since that runs Python code, which may call symm.
  std::vector<InFlight> passed;
  for (auto& [stream, calls] : ProcessWide<CallsByStream>()) {
    for (; !calls.empty() && calls.front().end.Passed(); calls.pop_front())
      passed.push_back(std::move(calls.front()));
  }
  std::erase_if(ProcessWide<CallsByStream>(),
                [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace symm::python
