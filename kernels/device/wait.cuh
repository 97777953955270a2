// Waits that can always end: the slow path of all of them, and the wait outside collectives.
#ifndef SYMM_DEVICE_WAIT_CUH_
#define SYMM_DEVICE_WAIT_CUH_

#include <symm/device/reports.cuh>

namespace symm::device::detail {

// How long a wait has lasted while its process ran. A GPU goes on when the process is suspended.
class RunningTime {
 public:
  SYMM_DEVICE uint64_t ns() const { return ns_; }

  // True about once a millisecond, when it has moved on.
  SYMM_DEVICE bool Advance(const abi::StatusPage& page) {
    const uint64_t now = Primitives::Now();
    if (now < last_) last_ = now;  // A GPU's timer can be set back.
    if ((now - last_) >> Primitives::kCheckIntervalLog2 == 0) return false;
    const auto heartbeat = static_cast<uint32_t>(Primitives::LoadRelaxed(&page.heartbeat));
    if (heartbeat != heartbeat_) allowance_ = abi::kLongestBeatNs;
    const auto step = static_cast<uint32_t>(now - last_ < allowance_ ? now - last_ : allowance_);
    heartbeat_ = heartbeat;
    allowance_ -= step;
    ns_ += step;
    last_ = now;
    return true;
  }

 private:
  uint64_t last_ = Primitives::Now();
  uint64_t ns_ = 0;
  uint32_t heartbeat_ = 0;
  uint32_t allowance_ = abi::kLongestBeatNs;
};

// Calls `ready` until it returns true, and never after that. Now and then it asks
// `must_end(waited_ns)`, which also shows the wait in the page's `entry`. False if that ended it.
template <typename Ready, typename MustEnd>
SYMM_DEVICE bool PollSlowly(abi::StatusPage& page, int entry, Ready ready, MustEnd must_end) {
  RunningTime waited;
  bool ending = false;
  bool passed = false;
  // It looks once more before it ends: a rank may have done its part and then gone.
  SYMM_NO_UNROLL
  for (uint32_t polls = 0;; ++polls) {
    passed = ready();
    if (passed || ending) break;
    Primitives::Pause(polls);
    ending = waited.Advance(page) && must_end(waited.ns());
  }
  if (waited.ns() != 0) Primitives::StoreRelaxed(&page.waits[entry].sequence, uint64_t{0});
  return passed;
}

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
SYMM_DEVICE_COLD bool MayGoOn(const Group& group, const Awaiting& awaiting, int entry,
                              uint64_t waited_ns, abi::Failure& failure) {
  abi::Wait& shown = StatusOf(group)->waits[entry];
  Primitives::StoreRelaxed(
      &StatusOf(group)->awaited_calls[entry].call,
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
  SYMM_NO_UNROLL
  for (uint32_t polls = 0; polls < Primitives::kEagerPolls; ++polls) {
    if (ready()) return true;
  }
  const int source = awaiting.sources.First();
  const int entry = source < 0 ? group.rank : source;
  abi::Failure failure{};
  const bool passed = PollSlowly(*StatusOf(group), entry, ready, [&](uint64_t waited_ns) {
    return !MayGoOn(group, awaiting, entry, waited_ns, failure);
  });
  if (!passed) Fail(group, failure);
  return passed;
}

}  // namespace symm::device::detail

#endif  // SYMM_DEVICE_WAIT_CUH_
