// A wait that can always end: for the ranks that it names, outside the group's collectives.
#ifndef SYMM_DEVICE_WAIT_CUH_
#define SYMM_DEVICE_WAIT_CUH_

#include <symm/device/reports.cuh>

namespace symm::device::detail {

struct Awaiting {
  abi::Activity activity;
  uint32_t channel;
  abi::RankSet sources;  // Empty if they are not known.
};

SYMM_DEVICE Awaiting AwaitingRank(abi::Activity activity, uint32_t channel, int source) {
  Awaiting awaiting{activity, channel, {}};
  if (source >= 0) awaiting.sources.Insert(source);
  return awaiting;
}

// Why the wait must end, if it must: the cause is otherwise kNone.
SYMM_DEVICE abi::Failure ReasonToStop(const Group& group, const Awaiting& awaiting,
                                      uint64_t waited_ns) {
  const abi::StatusPage& page = *StatusOf(group);
  const bool anyone = awaiting.sources.First() < 0;
  abi::RankSet lost{};
  abi::RankSet left{};
  for (int word = 0; word < abi::RankSet::kWords; ++word) {
    const uint64_t named = awaiting.sources.words[word];
    lost.words[word] = Primitives::LoadAcquire(&page.lost.words[word]) & (anyone ? ~named : named);
    left.words[word] = Primitives::LoadAcquire(&page.left.words[word]) & named;
  }
  const uint64_t abort = Primitives::LoadRelaxed(&page.abort);
  const uint64_t timeout_ns =
      group.timeout_ns != 0 ? group.timeout_ns : Primitives::LoadRelaxed(&page.timeout_ns);

  abi::Failure failure{};
  const auto blame = [&](bool guilty, abi::Cause cause, int64_t culprit) {
    if (!guilty || failure.cause != abi::Cause::kNone) return;
    failure.cause = cause;
    failure.culprit = static_cast<uint64_t>(culprit);
  };
  blame(abort != 0, abi::Cause::kAborted, static_cast<int64_t>(abort) - 1);
  blame(lost.First() >= 0, abi::Cause::kLost, lost.First());
  blame(left.First() >= 0, abi::Cause::kLeft, left.First());
  blame(waited_ns > timeout_ns, abi::Cause::kLate, awaiting.sources.First());
  failure.reporter = group.rank;
  failure.waited_ns = waited_ns;
  failure.missing = awaiting.sources;
  failure.activity = awaiting.activity;
  failure.channel = awaiting.channel;
  return failure;
}

// Shows the wait on the status page. False if it must end; `failure` then says why.
SYMM_DEVICE_COLD bool MayGoOn(const Group& group, const Awaiting& awaiting, uint64_t waited_ns,
                              abi::Failure& failure) {
  const int source = awaiting.sources.First();
  const int entry = source < 0 ? group.rank : source;
  abi::Wait& shown = StatusOf(group)->waits[entry];
  Primitives::StoreRelaxed(
      &StatusOf(group)->sightings[entry].call,
      static_cast<uint64_t>(awaiting.activity) | (uint64_t{awaiting.channel} << 32));
  Primitives::StoreRelaxed(&shown.waited_ns, waited_ns);
  Primitives::StoreRelaxed(&shown.sequence, abi::Wait::kOutsideCollectives);
  failure = ReasonToStop(group, awaiting, waited_ns);
  return failure.cause == abi::Cause::kNone && !HasFailed(group);
}

// Calls `ready` until it returns true, and never after that. False once the group has failed.
template <typename Ready>
SYMM_DEVICE bool Await(const Group& group, const Awaiting& awaiting, Ready ready) {
  if (HasFailed(group)) {
    Fail(group, {});
    return false;
  }
  uint64_t start = 0;
  uint64_t checks = 0;
  bool passed = true;
  SYMM_NO_UNROLL
  for (uint64_t polls = 0; !ready(); ++polls) {
    if (polls < Primitives::kEagerPolls) continue;
    Primitives::Pause(polls);
    const uint64_t now = Primitives::Now();
    if (polls == Primitives::kEagerPolls) start = now;
    const uint64_t waited = now > start ? now - start : 0;  // A GPU's timer can be set back.
    if (waited >> Primitives::kCheckIntervalLog2 == checks) continue;
    checks = waited >> Primitives::kCheckIntervalLog2;

    abi::Failure failure{};
    if (MayGoOn(group, awaiting, waited, failure)) continue;
    // A rank may have done its part and then gone; that breaks nobody.
    passed = ready();
    if (!passed) Fail(group, failure);
    break;
  }
  if (checks != 0) {
    const int source = awaiting.sources.First();
    Primitives::StoreRelaxed(&StatusOf(group)->waits[source < 0 ? group.rank : source].sequence,
                             uint64_t{0});
  }
  return passed;
}

}  // namespace symm::device::detail

#endif  // SYMM_DEVICE_WAIT_CUH_
