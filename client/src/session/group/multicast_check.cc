#include "client/src/session/group/multicast_check.h"

#include <absl/cleanup/cleanup.h>

#include <array>

#include "kernels/multicast_probe.h"
#include "kernels/planning/plans.h"

namespace symm::client {
namespace {

using kernels::MulticastProbe;

uint64_t AreaOf(const WindowView& scratch) {
  return scratch.buffer->address() + MulticastProbe::kOffset;
}

absl::Status Seed(const LocalRank& self, const WindowView& scratch) {
  return self.device->memory->Write(AreaOf(scratch), MulticastProbe::Seed(self.id.rank()));
}

absl::Status Probe(const LocalRank& self, Queue& queue, const kernels::PlannerSetup& setup) {
  Executor& executor = *self.device->executor;
  SYMM_ASSIGN_OR_RETURN(const StreamHandle stream, executor.CreateStream());
  const absl::Cleanup destroy = [&] { executor.DestroyStream(stream).IgnoreError(); };
  SYMM_RETURN_IF_ERROR(queue.Launch(kernels::PlanMulticastProbe(kernels::Planner(setup)), stream));
  return executor.Synchronize(stream);
}

absl::Status Verify(const LocalRank& self, const WindowView& scratch) {
  std::array<std::byte, MulticastProbe::kBytes> area{};
  SYMM_RETURN_IF_ERROR(self.device->memory->Read(AreaOf(scratch), area));
  if (MulticastProbe::Passed(area, self.size)) return absl::OkStatus();
  return absl::InternalError(
      "the switch gave wrong sums; check nvidia-fabricmanager's log and the kernel's for Xid "
      "errors");
}

}  // namespace

std::vector<MulticastStep> MulticastCheck(const LocalRank& self, const WindowView& scratch,
                                          Queue& queue,
                                          std::function<kernels::PlannerSetup()> setup) {
  return {{v1::MULTICAST_STEP_SEED, [&] { return Seed(self, scratch); }},
          {v1::MULTICAST_STEP_PROBE,
           [&, setup = std::move(setup)] { return Probe(self, queue, setup()); }},
          {v1::MULTICAST_STEP_VERIFY, [&] { return Verify(self, scratch); }}};
}

}  // namespace symm::client
