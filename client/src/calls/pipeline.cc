#include "client/src/calls/pipeline.h"

#include "kernels/planning/plans.h"

namespace symm::client {
namespace {

using abi::Operation;
using kernels::EngineCopy;
using kernels::Step;

class Schedule {
 public:
  Schedule(Member& member, const PipelinedCall& call, std::span<const StreamHandle> sides,
           symm_result_t& refusal)
      : member_(member),
        call_(call),
        layout_(call.layout),
        rank_(member.rank()),
        refusal_(refusal) {
    // The host's null stream runs everything at once, in the order issued.
    const bool in_line = member.device().is_host() && call.stream == nullptr;
    copier_ = in_line ? nullptr : sides[0];
    lanes_.push_back(call.stream);
    if (!in_line && (call.given.flags & SYMM_PIPELINE_ONE_LANE) == 0)
      lanes_.insert(lanes_.end(), sides.begin() + 1, sides.end());
  }

  // Each rank pulls, from its successor first, so every link carries one shard at a time.
  absl::Status AllGather(Queue& queue) {
    const kernels::Operand& input = call_.request.input;
    std::byte* const output = call_.request.output.address;
    std::byte* const gathered = output != nullptr ? output : call_.workspace.address;
    const auto scales_on = [&](int rank, int of) {
      return call_.workspace.On(rank) + layout_.ScalesOffset() + of * ScaleBytes();
    };
    std::vector<Step> opening;
    if (!input.in_window() && layout_.shard != 0)
      opening.emplace_back(EngineCopy{call_.workspace.address + rank_ * layout_.shard,
                                      input.address, layout_.shard});
    if (ScaleBytes() != 0)
      opening.emplace_back(EngineCopy{scales_on(rank_, rank_), call_.given.scales, ScaleBytes()});

    return Between(queue, std::move(opening), {}, [&] {
      SYMM_RETURN_IF_ERROR(Stage(rank_, 1, input.address, call_.given.scales, 0));
      for (int step = 1; step < layout_.ranks; ++step) {
        const int source = (rank_ + step) % layout_.ranks;
        const uint64_t at = source * layout_.shard;
        const std::byte* shard =
            input.in_window() ? input.On(source) : call_.workspace.On(source) + at;
        SYMM_RETURN_IF_ERROR(Copy(gathered + at, shard, layout_.shard, copier_));
        SYMM_RETURN_IF_ERROR(
            Copy(scales_on(rank_, source), scales_on(source, source), ScaleBytes(), copier_));
        SYMM_RETURN_IF_ERROR(queue.Follow(lanes_[LaneOf(step)], copier_));
        SYMM_RETURN_IF_ERROR(
            Stage(source, 1, gathered + at, scales_on(rank_, source), LaneOf(step)));
      }
      if (output == nullptr) return absl::OkStatus();
      return Copy(output + rank_ * layout_.shard, input.address, layout_.shard, copier_);
    });
  }

  // Each rank pushes, and makes its own part last, which hides the last copy. The engines cannot
  // see the greetings' verdict, so they write only to the peers' workspace, which is scratch.
  absl::Status ReduceScatter(Queue& queue) {
    std::vector<const std::byte*> parts(layout_.ranks);
    for (int rank = 0; rank < layout_.ranks; ++rank)
      parts[rank] = call_.workspace.address + layout_.Slot(rank);
    const Step sum = kernels::PlanLocalReduction(member_.planner(), call_.request, parts);
    return Between(queue, {}, {sum}, [&] {
      for (int step = 0; step < layout_.ranks - 1; ++step) {
        const int target = (rank_ + 1 + step) % layout_.ranks;
        std::byte* const part = call_.workspace.address + layout_.Slot(layout_.ranks + step);
        SYMM_RETURN_IF_ERROR(Stage(target, 1, part, nullptr, LaneOf(step)));
        SYMM_RETURN_IF_ERROR(queue.Follow(copier_, lanes_[LaneOf(step)]));
        SYMM_RETURN_IF_ERROR(
            Copy(call_.workspace.On(target) + layout_.Slot(rank_), part, layout_.shard, copier_));
      }
      return Stage(rank_, 1, call_.workspace.address + layout_.Slot(rank_), nullptr,
                   LaneOf(layout_.ranks - 1));
    });
  }

  absl::Status AllGatherAtOnce() {
    std::byte* const output = call_.request.output.address;
    std::byte* const scales = call_.workspace.address + layout_.ScalesOffset();
    SYMM_RETURN_IF_ERROR(
        Collective(Operation::kAllGather, call_.given.input, call_.given.workspace));
    if (ScaleBytes() != 0) {
      SYMM_RETURN_IF_ERROR(LaunchCollective(member_, {.operation = Operation::kAllGather,
                                                      .input = symm_in_memory(call_.given.scales),
                                                      .output = symm_in_memory(scales),
                                                      .count = layout_.rows,
                                                      .dtype = SYMM_FLOAT32,
                                                      .stream = call_.stream}));
    }
    SYMM_RETURN_IF_ERROR(Stage(0, layout_.ranks, call_.workspace.address, scales, 0));
    if (output != nullptr)
      SYMM_RETURN_IF_ERROR(
          Copy(output, call_.workspace.address, layout_.ranks * layout_.shard, call_.stream));
    return TakeTurn();
  }

  absl::Status ReduceScatterAtOnce() {
    SYMM_RETURN_IF_ERROR(TakeTurn());
    SYMM_RETURN_IF_ERROR(Stage(0, layout_.ranks, call_.workspace.address, nullptr, 0));
    return Collective(Operation::kReduceScatter, call_.given.workspace,
                      symm_in_memory(call_.given.output));
  }

  abi::Operation operation() const {
    return kernels::Reduces(call_.request.operation) ? Operation::kPipelinedReduceScatter
                                                     : Operation::kPipelinedAllGather;
  }
  // Whether the peers have been left waiting for the rest of the call.
  bool half_done() const { return half_done_; }

 private:
  uint64_t ScaleBytes() const {
    return call_.given.scales != nullptr ? layout_.rows * sizeof(float) : 0;
  }
  int LaneOf(int step) const { return step % static_cast<int>(lanes_.size()); }

  absl::Status Copy(void* to, const void* from, uint64_t bytes, StreamHandle stream) const {
    return bytes == 0 ? absl::OkStatus() : member_.device().executor->Copy(to, from, bytes, stream);
  }

  absl::Status Stage(int first, int count, void* data, const void* scales, int lane) {
    const symm_stage_t stage{
        first,        count, data, static_cast<const float*>(ScaleBytes() != 0 ? scales : nullptr),
        lanes_[lane], lane};
    refusal_ = call_.given.function(call_.given.context, &stage);
    half_done_ |= refusal_ != SYMM_OK;
    return refusal_ == SYMM_OK ? absl::OkStatus() : absl::InternalError(symm_last_error());
  }

  // Puts this point of the stream in the group's order, so that calls never share the workspace.
  absl::Status TakeTurn() const {
    return member_.Submit(
        [&](Queue& queue) { return queue.Run({}, Order::kInGroup, call_.stream); });
  }

  absl::Status Collective(Operation operation, symm_operand_t input, symm_operand_t output) const {
    const symm_call_options_t options{sizeof(options), call_.given.algorithm};
    return LaunchCollective(member_, {.operation = operation,
                                      .input = input,
                                      .output = output,
                                      .count = call_.request.count,
                                      .dtype = call_.given.dtype,
                                      .options = &options,
                                      .stream = call_.stream,
                                      .reduction = call_.given.reduction,
                                      .row_length = call_.given.columns});
  }

  abi::Call Described() const {
    return {.operation = operation(),
            .type = call_.request.type,
            .reduction = call_.request.reduction,
            .algorithm = abi::Algorithm::kCopyEngine,
            .count = call_.request.count,
            .input = call_.request.input.place,
            .output = call_.workspace.place,
            .row_length = call_.given.columns,
            .one_lane = (call_.given.flags & SYMM_PIPELINE_ONE_LANE) != 0,
            .has_scales = ScaleBytes() != 0};
  }

  // The side streams rejoin after an error too: otherwise a capture could not end.
  absl::Status Between(Queue& queue, std::vector<Step> opening, std::vector<Step> closing,
                       absl::FunctionRef<absl::Status()> stages) {
    opening.emplace_back(kernels::PlanOpening(member_.planner(), Described()));
    closing.insert(closing.begin(), kernels::PlanClosing(member_.planner(), Described()));
    SYMM_RETURN_IF_ERROR(queue.Run(opening, Order::kInGroup, call_.stream));
    half_done_ = true;
    std::vector<StreamHandle> sides = lanes_;
    sides[0] = copier_;
    absl::Status status;
    for (StreamHandle side : sides) status.Update(queue.Follow(side, call_.stream));
    if (status.ok()) status = stages();
    for (StreamHandle side : sides) status.Update(queue.Follow(call_.stream, side));
    status.Update(queue.Run(std::span(closing).first(status.ok() ? closing.size() : 0),
                            Order::kInGroup, call_.stream));
    half_done_ = !status.ok();
    return status;
  }

  Member& member_;
  const PipelinedCall& call_;
  const PipelineLayout& layout_;
  const int rank_;
  symm_result_t& refusal_;
  StreamHandle copier_ = nullptr;
  std::vector<StreamHandle> lanes_;
  bool half_done_ = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Pipeline>> Pipeline::Open(std::shared_ptr<Member> member) {
  auto pipeline = std::make_shared<Pipeline>(std::move(member));
  for (StreamHandle& side : pipeline->sides_) {
    SYMM_ASSIGN_OR_RETURN(side, pipeline->member_->device().executor->CreateStream());
  }
  return pipeline;
}

Pipeline::~Pipeline() {
  for (StreamHandle side : sides_) {
    if (side != nullptr) member_->device().executor->DestroyStream(side).IgnoreError();
  }
}

absl::Status Pipeline::Run(const PipelinedCall& call, symm_result_t& refusal) {
  const MutexLock lock(mutex_);
  Schedule schedule(*member_, call, sides_, refusal);
  const bool reduces = kernels::Reduces(call.request.operation);
  absl::Status status;
  if (call.request.algorithm == abi::Algorithm::kCopyEngine) {
    status = member_->Submit(
        [&](Queue& queue) {
          return reduces ? schedule.ReduceScatter(queue) : schedule.AllGather(queue);
        },
        schedule.operation());
  } else {
    status = reduces ? schedule.ReduceScatterAtOnce() : schedule.AllGatherAtOnce();
  }
  if (schedule.half_done()) member_->Abort().IgnoreError();
  return status;
}

}  // namespace symm::client
