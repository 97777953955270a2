#include "client/python/shim/process_group/arguments.h"

#include <numeric>

namespace symm::shim {

const at::Tensor& Only(const Tensors& tensors) {
  TORCH_CHECK_VALUE(tensors.size() == 1, "symm: the call takes one tensor a rank, not ",
                    tensors.size());
  CheckLike("the tensor", tensors[0], tensors[0]);
  return tensors[0];
}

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

void CheckParts(const char* whole_role, const Tensors& wholes, const Tensors& parts, int ranks) {
  TORCH_CHECK_VALUE(wholes.size() == parts.size() && !parts.empty(),
                    "symm: pass as many outputs as inputs, and at least one");
  for (size_t i = 0; i < parts.size(); ++i) {
    CheckLike(whole_role, wholes[i], parts[i]);
    CheckLike("a tensor", parts[i], parts[i]);
    TORCH_CHECK_VALUE(parts[i].device() == parts[0].device(),
                      "symm: put all tensors on one device");
    TORCH_CHECK_VALUE(wholes[i].numel() == parts[i].numel() * ranks, "symm: ", whole_role, " has ",
                      wholes[i].numel(), " elements: it must have ", parts[i].numel(),
                      " for each of the ", ranks, " ranks");
  }
}

std::vector<uint64_t> CountsOf(const char* role, const at::Tensor& tensor,
                               const std::vector<int64_t>& splits, const Elements& elements,
                               int ranks) {
  TORCH_CHECK_VALUE(tensor.dim() > 0, "symm: ", role, " needs a first dimension to split");
  const int64_t rows = tensor.size(0);
  if (splits.empty()) {
    TORCH_CHECK_VALUE(rows % ranks == 0, "symm: the first dimension of ", role, ", ", rows,
                      ", must divide among ", ranks, " ranks, unless you pass split sizes");
    return std::vector<uint64_t>(ranks, elements.Count(tensor) / ranks);
  }
  TORCH_CHECK_VALUE(std::cmp_equal(splits.size(), ranks) && std::ranges::min(splits) >= 0 &&
                        std::ranges::max(splits) <= rows &&
                        std::accumulate(splits.begin(), splits.end(), int64_t{0}) == rows,
                    "symm: the split sizes of ", role, ", ", c10::IntArrayRef(splits), ", must be ",
                    ranks, " numbers from 0 that add up to its first dimension, ", rows);
  std::vector<uint64_t> counts(splits.begin(), splits.end());
  for (uint64_t& count : counts) count *= elements.Count(tensor) / std::max<int64_t>(rows, 1);
  return counts;
}

}  // namespace symm::shim
