#include "client/nccl/launch/schedule.h"

#include <algorithm>
#include <map>

namespace symm::nccl {
namespace {

// One communicator's part.
struct CommunicatorPlan {
  const Communicator* communicator;
  std::vector<symm_stream_t> given = {};
  std::vector<const NcclCall*> collectives = {};
  std::vector<NcclCall> transfers = {};
  bool apart = false;  // From a rank of its group on the same GPU, which it would otherwise block.

  symm_stream_t stream() const { return apart ? communicator->own_stream() : given[0]; }
};

struct Step {
  std::span<const NcclCall> calls;
  const CommunicatorPlan* plan;
  std::pair<size_t, size_t> place;  // Its turn, and then the order of the plans.
};

CommunicatorPlan& PlanOf(const NcclCall& call, std::vector<CommunicatorPlan>& plans) {
  const auto found =
      std::ranges::find(plans, call.communicator.get(), &CommunicatorPlan::communicator);
  return found != plans.end() ? *found
                              : plans.emplace_back(CommunicatorPlan{call.communicator.get()});
}

std::vector<CommunicatorPlan> PlansOf(const std::vector<NcclCall>& calls) {
  std::vector<CommunicatorPlan> plans;
  for (const NcclCall& call : calls) {
    CommunicatorPlan& plan = PlanOf(call, plans);
    if (std::ranges::count(plan.given, call.stream) == 0) plan.given.push_back(call.stream);
    if (call.transfers()) {
      plan.transfers.push_back(call);
    } else {
      plan.collectives.push_back(&call);
    }
  }
  std::ranges::stable_sort(
      plans, {}, [](const CommunicatorPlan& plan) { return plan.communicator->info().id; });
  for (CommunicatorPlan& plan : plans) {
    const symm_group_info_t& own = plan.communicator->info();
    plan.apart = std::ranges::any_of(plans, [&](const CommunicatorPlan& other) {
      const symm_group_info_t& theirs = other.communicator->info();
      return theirs.id == own.id && theirs.device == own.device && theirs.rank != own.rank;
    });
  }
  return plans;
}

std::vector<Step> StepsOf(const std::vector<CommunicatorPlan>& plans) {
  std::vector<Step> steps;
  std::map<std::pair<int, const CommunicatorPlan*>, size_t> turns;
  const auto add = [&](std::span<const NcclCall> together, const CommunicatorPlan& plan) {
    steps.push_back(
        {together,
         &plan,
         {turns[{plan.communicator->device(), plan.apart ? &plan : nullptr}]++, steps.size()}});
  };
  for (const CommunicatorPlan& plan : plans) {
    for (const NcclCall* call : plan.collectives) add({call, 1}, plan);
    if (!plan.transfers.empty()) add(plan.transfers, plan);
  }
  std::ranges::sort(steps, {}, &Step::place);
  return steps;
}

void OrderStreams(const std::vector<CommunicatorPlan>& plans, bool before) {
  for (const CommunicatorPlan& plan : plans) {
    for (const symm_stream_t given : plan.given) {
      if (given == plan.stream()) continue;
      ThrowIfFailed(symm_group_order_streams(plan.communicator->group(),
                                             before ? given : plan.stream(),
                                             before ? plan.stream() : given));
    }
  }
}

// Once part of a group has gone, peers would wait for the rest.
Failure GiveUp(std::span<const Step> rest, const Failure& cause) {
  for (const Step& step : rest) {
    const Communicator& communicator = *step.plan->communicator;
    if (!communicator.HasFailed()) symm_group_abort(communicator.group());
  }
  return {cause.result() == kNcclInvalidArgument ? kNcclInvalidUsage : cause.result(),
          absl::StrFormat("%s; earlier calls of the group had been launched, so its communicators "
                          "have been aborted",
                          cause.what())};
}

}  // namespace

void LaunchTogether(const std::vector<NcclCall>& calls) {
  const std::vector<CommunicatorPlan> plans = PlansOf(calls);
  const std::vector<Step> steps = StepsOf(plans);
  OrderStreams(plans, true);
  std::optional<Failure> failure;
  for (size_t i = 0; i < steps.size() && !failure.has_value(); ++i) {
    try {
      Launch(steps[i].calls, steps[i].plan->stream());
    } catch (const std::exception&) {
      failure = i == 0 ? Caught() : GiveUp(std::span(steps).subspan(i), Caught());
    }
  }
  OrderStreams(plans, false);
  if (failure.has_value()) throw *failure;
}

}  // namespace symm::nccl
