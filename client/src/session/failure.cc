#include "client/src/session/failure.h"

#include <absl/strings/str_cat.h>

#include <initializer_list>
#include <vector>

#include "platform/text.h"

namespace symm::client {
namespace {

template <typename Enum>
const char* NameOf(Enum value, std::initializer_list<const char*> names) {
  const auto index = static_cast<size_t>(value);
  return index < names.size() ? std::data(names)[index] : "unknown";
}

const char* NameOf(abi::Operation operation) {
  return NameOf(operation, {"unknown", "barrier", "all_reduce"});
}

absl::Status Aborted(uint64_t rank) {
  return Error(absl::StatusCode::kCancelled, "rank %d aborted the group", rank);
}

absl::Status Explain(const abi::Failure& failure) {
  const abi::Call call = abi::Unpack(failure.reporter_call);
  const std::string step = absl::StrFormat("%s #%d", NameOf(call.operation), failure.sequence);
  std::vector<int> missing;
  for (int rank = 0; rank < abi::kMaxRanks; ++rank) {
    if (failure.missing.Contains(rank)) missing.push_back(rank);
  }
  switch (failure.cause) {
    case abi::Cause::kLost:
      return Error(absl::StatusCode::kAborted,
                   "rank %d died, or exited without leaving the group, before finishing %s",
                   failure.culprit, step);
    case abi::Cause::kLeft:
      return Error(absl::StatusCode::kAborted, "rank %d left the group without finishing %s",
                   failure.culprit, step);
    case abi::Cause::kLate:
      return Error(absl::StatusCode::kDeadlineExceeded,
                   "%s %s late for %s: rank %d gave up after %s", RankList(missing),
                   missing.size() == 1 ? "is" : "are", step, failure.reporter,
                   HumanDuration(absl::Nanoseconds(failure.waited_ns)));
    case abi::Cause::kMismatch:
      return Error(absl::StatusCode::kFailedPrecondition,
                   "ranks disagree on call #%d: rank %d called %s, rank %d called %s; every rank "
                   "must make the same calls in the same order",
                   failure.sequence, failure.reporter, Describe(call), failure.culprit,
                   Describe(abi::Unpack(failure.culprit_call)));
    case abi::Cause::kAborted:
      return Aborted(failure.culprit);
    default:
      return absl::InternalError("the status page has been overwritten");
  }
}

}  // namespace

std::string Describe(const abi::Call& call) {
  if (call.operation == abi::Operation::kBarrier) return "barrier";
  std::string text = absl::StrFormat(
      "%s(%d x %s, %s, %s, %d block%s", NameOf(call.operation), call.count,
      NameOf(call.type, {"none", "float32", "float16", "bfloat16"}),
      NameOf(call.reduction, {"none", "sum"}),
      NameOf(call.algorithm, {"auto", "push", "one_shot", "two_shot", "push_two_shot"}),
      call.blocks, call.blocks == 1 ? "" : "s");
  if (call.input.window != 0) {
    absl::StrAppendFormat(&text, ", from window %d at %d to window %d at %d%s", call.input.window,
                          call.input.offset, call.output.window, call.output.offset,
                          call.in_place ? ", in place" : "");
  }
  return text + ")";
}

Verdict ReadVerdict(const abi::StatusPage& page) {
  // The cause is written last, and the record never changes afterwards.
  if (abi::LoadWord(page.failure.cause) != abi::Cause::kNone) {
    return {Explain(page.failure), static_cast<int>(page.failure.culprit)};
  }
  if (const uint64_t abort = abi::LoadWord(page.abort); abort != 0) {
    return {Aborted(abort - 1), static_cast<int>(abort - 1)};
  }
  return {};
}

}  // namespace symm::client
