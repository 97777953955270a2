#include "client/python/shim/failure/pending_work.h"

#include "client/python/shim/runtime/gpu_work.h"
#include "client/python/shim/runtime/streams.h"

namespace symm::shim {

PendingWork::PendingWork(const Participants& participants) {
  for (const auto& participant : participants) {
    for (Condition& mark : participant->Mark()) Add(std::move(mark));
    if (const auto gpu = participant->gpu()) Add(MarkStream(CurrentStream(*gpu)));
  }
}

bool PendingWork::Ended() {
  std::erase_if(marks_, [](const Condition& mark) { return mark(); });
  return marks_.empty();
}

Condition MarkGroup(std::shared_ptr<const Group> group) {
  return [group = std::move(group)] {
    int32_t idle = 0;
    return symm_group_is_idle(group->get(), &idle) != SYMM_OK || idle != 0;
  };
}

void AwaitWork(FailureDomain& domain, std::string_view what, milliseconds timeout,
               const Condition& done) {
  domain.Await(
      {.what = what,
       .timeout = timeout,
       .done = done,
       .rest =
           [&](microseconds waited) {
             if (waited >= milliseconds(2)) ReleaseHeldStreams(&domain);
             BackOff(waited);
           },
       .withdraw = [](const Exception& why) { return why.result() != SYMM_ERROR_TIMEOUT; }});
  domain.Check();
  FreeFinishedOperands();
}

void AwaitStream(FailureDomain& domain, c10::Device device) {
  AwaitWork(domain, "its stream", {}, MarkStream(CurrentStream(device)));
  RaiseUnheard();
  CheckContext(device);
}

void AwaitWithinCall(FailureDomain& domain, c10::Device device) {
  try {
    AwaitStream(domain, device);
  } catch (const std::exception&) {
    if (!domain.HasFailed()) domain.Fail(domain.Blame(SYMM_ERROR_ABORTED, "gave up in a call"));
    throw;
  }
}

void Synchronize(const DomainPtr& domain) {
  RefuseIfInert();
  const Participants participants = ParticipantsOf(domain);
  PendingWork pending(participants);
  // It stands in for torch.cuda.synchronize, also in a group that has yet to use a GPU.
  const auto on_gpu = [](const auto& participant) { return participant->gpu().has_value(); };
  if (const auto gpu = GpuInUse(); gpu.has_value() && std::ranges::none_of(participants, on_gpu))
    pending.Add(MarkStream(CurrentStream(*gpu)));
  AwaitWork(*domain, "its calls", {}, [&] {
    RaiseUnheard();
    return pending.Ended();
  });
  CheckCalls(*domain);
  for (const auto& participant : participants) {
    if (const auto gpu = participant->gpu()) CheckContext(*gpu);
  }
}

void CheckCalls(FailureDomain& domain) {
  RefuseIfInert();
  const std::string error = domain.TakeUnheard();
  domain.Check();
  TORCH_CHECK_WITH(DistBackendError, error.empty(), kEarlierFailure, error);
}

}  // namespace symm::shim
