#include "client/src/session/known_answer.h"

#include <absl/cleanup/cleanup.h>

#include <array>

#include "kernels/multicast_probe.h"
#include "kernels/planner.h"

namespace symm::client {
namespace {

using kernels::MulticastProbe;

uint64_t AreaOf(const WindowView& scratch) {
  return scratch.buffer->address() + MulticastProbe::kOffset;
}

absl::Status Seed(const Seat& seat, const WindowView& scratch) {
  return seat.device->memory->Write(AreaOf(scratch), MulticastProbe::Seed(seat.id.rank()));
}

absl::Status Probe(const Seat& seat, Queue& queue, const kernels::PlannerSetup& setup) {
  Executor& executor = *seat.device->executor;
  SYMM_ASSIGN_OR_RETURN(const StreamHandle stream, executor.CreateStream());
  const absl::Cleanup destroy = [&] { executor.DestroyStream(stream).IgnoreError(); };
  SYMM_RETURN_IF_ERROR(queue.Launch(kernels::Planner(setup).ProbeMulticast(), stream));
  return executor.Synchronize(stream);
}

absl::Status Verify(const Seat& seat, const WindowView& scratch) {
  std::array<std::byte, MulticastProbe::kBytes> area{};
  SYMM_RETURN_IF_ERROR(seat.device->memory->Read(AreaOf(scratch), area));
  if (MulticastProbe::Passed(area, seat.size)) return absl::OkStatus();
  return absl::InternalError(
      "the switch gave wrong sums; check nvidia-fabricmanager's log and the kernel's for Xid "
      "errors");
}

}  // namespace

std::vector<MulticastStep> KnownAnswerCheck(const Seat& seat, const WindowView& scratch,
                                            Queue& queue,
                                            std::function<kernels::PlannerSetup()> setup) {
  return {{v1::MULTICAST_STEP_SEED, [&] { return Seed(seat, scratch); }},
          {v1::MULTICAST_STEP_PROBE,
           [&, setup = std::move(setup)] { return Probe(seat, queue, setup()); }},
          {v1::MULTICAST_STEP_VERIFY, [&] { return Verify(seat, scratch); }}};
}

}  // namespace symm::client
