#include "client/nccl/schedule.h"

#include <algorithm>
#include <map>

namespace symm::nccl {
namespace {

// One communicator's part.
struct Lane {
  const Communicator* communicator;
  std::vector<symm_stream_t> given = {};
  std::vector<const Call*> collectives = {};
  std::vector<Call> transfers = {};
  bool apart = false;  // From a rank of its group on the same GPU, which it would otherwise block.

  symm_stream_t stream() const { return apart ? communicator->own_stream() : given[0]; }
};

struct Step {
  std::span<const Call> calls;
  const Lane* lane;
  std::pair<size_t, size_t> place;  // Its turn, and then the order of the lanes.
};

Lane& LaneOf(const Call& call, std::vector<Lane>& lanes) {
  const auto found = std::ranges::find(lanes, call.communicator.get(), &Lane::communicator);
  return found != lanes.end() ? *found : lanes.emplace_back(Lane{call.communicator.get()});
}

std::vector<Lane> LanesOf(const std::vector<Call>& calls) {
  std::vector<Lane> lanes;
  for (const Call& call : calls) {
    Lane& lane = LaneOf(call, lanes);
    if (std::ranges::count(lane.given, call.stream) == 0) lane.given.push_back(call.stream);
    if (call.transfers()) {
      lane.transfers.push_back(call);
    } else {
      lane.collectives.push_back(&call);
    }
  }
  std::ranges::stable_sort(lanes, {},
                           [](const Lane& lane) { return lane.communicator->info().id; });
  for (Lane& lane : lanes) {
    const symm_group_info_t& own = lane.communicator->info();
    lane.apart = std::ranges::any_of(lanes, [&](const Lane& other) {
      const symm_group_info_t& theirs = other.communicator->info();
      return theirs.id == own.id && theirs.device == own.device && theirs.rank != own.rank;
    });
  }
  return lanes;
}

std::vector<Step> StepsOf(const std::vector<Lane>& lanes) {
  std::vector<Step> steps;
  std::map<std::pair<int, const Lane*>, size_t> turns;
  const auto add = [&](std::span<const Call> together, const Lane& lane) {
    steps.push_back(
        {together,
         &lane,
         {turns[{lane.communicator->device(), lane.apart ? &lane : nullptr}]++, steps.size()}});
  };
  for (const Lane& lane : lanes) {
    for (const Call* call : lane.collectives) add({call, 1}, lane);
    if (!lane.transfers.empty()) add(lane.transfers, lane);
  }
  std::ranges::sort(steps, {}, &Step::place);
  return steps;
}

void OrderStreams(const std::vector<Lane>& lanes, bool before) {
  for (const Lane& lane : lanes) {
    for (const symm_stream_t given : lane.given) {
      if (given == lane.stream()) continue;
      ThrowIfFailed(symm_group_order_streams(lane.communicator->group(),
                                             before ? given : lane.stream(),
                                             before ? lane.stream() : given));
    }
  }
}

// Once part of a group has gone, peers would wait for the rest.
Failure GiveUp(std::span<const Step> rest, const Failure& cause) {
  for (const Step& step : rest) {
    const Communicator& communicator = *step.lane->communicator;
    if (!communicator.HasFailed()) symm_group_abort(communicator.group());
  }
  return {cause.result() == kNcclInvalidArgument ? kNcclInvalidUsage : cause.result(),
          absl::StrFormat("%s; earlier calls of the group had been launched, so its communicators "
                          "have been aborted",
                          cause.what())};
}

}  // namespace

void LaunchTogether(const std::vector<Call>& calls) {
  const std::vector<Lane> lanes = LanesOf(calls);
  const std::vector<Step> steps = StepsOf(lanes);
  OrderStreams(lanes, true);
  std::optional<Failure> failure;
  for (size_t i = 0; i < steps.size() && !failure.has_value(); ++i) {
    try {
      Launch(steps[i].calls, steps[i].lane->stream());
    } catch (const std::exception&) {
      failure = i == 0 ? Caught() : GiveUp(std::span(steps).subspan(i), Caught());
    }
  }
  OrderStreams(lanes, false);
  if (failure.has_value()) throw *failure;
}

}  // namespace symm::nccl
