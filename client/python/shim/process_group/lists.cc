// The process group's collectives on a tensor for each rank. They go through one flat tensor.

#include <ATen/ATen.h>

#include "client/python/shim/process_group/backend.h"

namespace symm::shim {
namespace {

using c10d::OpType;

class Flat {
 public:
  // With `filled`, it starts as a copy of the parts.
  Flat(const Tensors& parts, const Elements& elements, bool filled) : parts_(parts) {
    int64_t total = 0;
    for (const at::Tensor& part : parts) {
      total += part.numel();
      counts_.push_back(elements.Count(part));
    }
    whole_ = at::empty({total}, parts.front().options().dtype(elements.dtype));
    if (filled) ForEach([](const at::Tensor& part, const at::Tensor& slice) { slice.copy_(part); });
  }

  const at::Tensor& whole() const { return whole_; }
  Operand data() const { return whole_.data_ptr(); }
  Parts counts() const { return {counts_}; }
  bool even() const { return std::ranges::count(counts_, counts_[0]) == std::ssize(counts_); }
  void CopyOut() const {
    ForEach([](const at::Tensor& part, const at::Tensor& slice) { part.copy_(slice); });
  }

 private:
  template <typename Visit>
  void ForEach(Visit visit) const {
    int64_t at = 0;
    for (const at::Tensor& part : parts_) {
      visit(part, whole_.narrow(0, at, part.numel()).view(part.sizes()));
      at += part.numel();
    }
  }

  const Tensors& parts_;
  std::vector<uint64_t> counts_;
  at::Tensor whole_;
};

// A tensor like `own` for each rank, of which that of `rank` is as large. With `even`, all are.
void CheckList(const char* role, const Tensors& list, const at::Tensor& own, int rank, int ranks,
               bool even) {
  TORCH_CHECK_VALUE(std::cmp_equal(list.size(), ranks), "symm: ", role, " has ", list.size(),
                    " tensors: pass one for each of the ", ranks, " ranks");
  for (int i = 0; i < ranks; ++i) {
    CheckLike(role, list[i], own);
    TORCH_CHECK_VALUE((i != rank && !even) || list[i].numel() == own.numel(), "symm: tensor ", i,
                      " of ", role, " has ", list[i].numel(), " elements: it must have ",
                      own.numel());
  }
}

const Tensors& OnlyList(const std::vector<Tensors>& lists) {
  TORCH_CHECK_VALUE(lists.size() == 1, "symm: the call takes one list of tensors, not ",
                    lists.size());
  return lists[0];
}

void AllGatherInto(Strategy& strategy, const Group& group, symm_stream_t stream,
                   const Tensors& outputs, const at::Tensor& input, const CallOptions& how) {
  const Elements elements = AsBytes(input.scalar_type());
  const at::Tensor from = Packed(input, elements.dtype);
  const Flat to(outputs, elements, /*filled=*/false);
  if (to.even()) {
    strategy.AllGather(group, stream, elements, from, to.whole(), how);
  } else {
    AllGatherV(group, from.data_ptr(), to.data(), to.counts(), elements.carrier, stream, how);
  }
  to.CopyOut();
}

}  // namespace

WorkPtr Backend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                           const c10d::AllgatherOptions& options) {
  const Tensors& list = OnlyList(outputs);
  CheckList("the output list", list, Only(inputs), rank_, size_, /*even=*/false);
  return Run(OpType::ALLGATHER, list, inputs, options,
             [list, inputs, strategy = strategy_, how = HowToRun(options.asyncOp)](
                 const Group& group, symm_stream_t stream) {
               AllGatherInto(*strategy, group, stream, list, inputs[0], how);
             });
}

// outputs[rank][i] gets that rank's inputs[i].
WorkPtr Backend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                     const c10d::AllgatherOptions& options) {
  TORCH_CHECK_VALUE(!inputs.empty(), "symm: pass at least one input");
  std::vector<Tensors> lists(inputs.size());
  Tensors all;
  for (const Tensors& of_rank : outputs) {
    TORCH_CHECK_VALUE(of_rank.size() == inputs.size(),
                      "symm: each rank's list needs an output for each input");
    for (size_t i = 0; i < inputs.size(); ++i) lists[i].push_back(all.emplace_back(of_rank[i]));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    CheckLike("an input", inputs[i], inputs[0]);
    CheckList("the output list", lists[i], inputs[i], rank_, size_, /*even=*/false);
  }
  return Run(OpType::ALLGATHER_COALESCED, all, inputs, options,
             [lists, inputs, strategy = strategy_, how = HowToRun(options.asyncOp)](
                 const Group& group, symm_stream_t stream) {
               for (size_t i = 0; i < inputs.size(); ++i)
                 AllGatherInto(*strategy, group, stream, lists[i], inputs[i], how);
             });
}

WorkPtr Backend::gather(std::vector<Tensors>& outputs, Tensors& inputs,
                        const c10d::GatherOptions& options) {
  CheckRank("the root", options.rootRank);
  const int root = static_cast<int>(options.rootRank);
  const at::Tensor& input = Only(inputs);
  const Tensors list = root == rank_ ? OnlyList(outputs) : Tensors();
  if (root == rank_) CheckList("the gather list", list, input, rank_, size_, /*even=*/true);
  return Run(OpType::GATHER, list, inputs, options, [=](const Group& group, symm_stream_t stream) {
    const Elements elements = AsBytes(input.scalar_type());
    const at::Tensor from = Packed(input, elements.dtype);
    std::optional<Flat> to;
    if (!list.empty()) to.emplace(list, elements, /*filled=*/false);
    Gather(group, from.data_ptr(), to ? to->data() : Operand(nullptr), elements.Count(from),
           elements.carrier, root, stream);
    if (to) to->CopyOut();
  });
}

WorkPtr Backend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ScatterOptions& options) {
  CheckRank("the root", options.rootRank);
  const int root = static_cast<int>(options.rootRank);
  const at::Tensor& output = Only(outputs);
  const Tensors list = root == rank_ ? OnlyList(inputs) : Tensors();
  if (root == rank_) CheckList("the scatter list", list, output, rank_, size_, /*even=*/true);
  return Run(OpType::SCATTER, outputs, list, options,
             [=](const Group& group, symm_stream_t stream) {
               const Elements elements = AsBytes(output.scalar_type());
               const at::Tensor to = RoomFor(output, elements.dtype);
               std::optional<Flat> from;
               if (!list.empty()) from.emplace(list, elements, /*filled=*/true);
               Scatter(group, from ? from->data() : Operand(nullptr), to.data_ptr(),
                       elements.Count(to), elements.carrier, root, stream);
               Unpack(output, to);
             });
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                const c10d::ReduceScatterOptions& options) {
  const at::Tensor& output = Only(outputs);
  const Tensors& list = OnlyList(inputs);
  CheckList("the input list", list, output, rank_, size_, /*even=*/false);
  const Reducer reducer(options.reduceOp, output.scalar_type());
  return Run(OpType::REDUCE_SCATTER, outputs, list, options,
             [=, strategy = strategy_, how = HowToRun(options.asyncOp)](const Group& group,
                                                                        symm_stream_t stream) {
               const Flat from(list, *reducer, /*filled=*/true);
               reducer.Input(from.whole(), /*may_change=*/true);
               const at::Tensor to = RoomFor(output, reducer->dtype);
               if (from.even()) {
                 strategy->ReduceScatter(group, stream, *reducer, from.whole(), to, how);
               } else {
                 ReduceScatterV(group, from.data(), to.data_ptr(), from.counts(), reducer->carrier,
                                reducer->reduction, stream, how);
               }
               Unpack(output, to);
             });
}

// Always the uneven form: a rank whose own parts are equal cannot tell whether its peers' are.
WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  TORCH_CHECK_VALUE(std::cmp_equal(inputs.size(), size_), "symm: pass an input for each of the ",
                    size_, " ranks");
  CheckList("the output list", outputs, inputs[rank_], rank_, size_, /*even=*/false);
  CheckList("the input list", inputs, outputs[rank_], rank_, size_, /*even=*/false);
  return Run(OpType::ALLTOALL, outputs, inputs, options,
             [=](const Group& group, symm_stream_t stream) {
               const Elements elements = AsBytes(inputs[0].scalar_type());
               const Flat from(inputs, elements, /*filled=*/true);
               const Flat to(outputs, elements, /*filled=*/false);
               AllToAllV(group, from.data(), to.data(), from.counts(), to.counts(),
                         elements.carrier, stream);
               to.CopyOut();
             });
}

}  // namespace symm::shim
