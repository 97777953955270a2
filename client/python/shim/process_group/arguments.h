// Checks the tensors of a process group's call. `role` names the argument in an error.
#pragma once

#include "client/python/shim/runtime/elements.h"
#include "client/python/shim/runtime/work.h"

namespace symm::shim {

// The one tensor of a call, and its one list.
const at::Tensor& Only(const Tensors& tensors);
const Tensors& OnlyList(const std::vector<Tensors>& lists);
// Each of `wholes` has a part the size of its entry in `parts` for each rank.
void CheckParts(const char* whole_role, const Tensors& wholes, const Tensors& parts, int ranks);
// A tensor like `own` for each rank, of which that of `rank` is as large. With `even`, all are.
void CheckList(const char* role, const Tensors& list, const at::Tensor& own, int rank, int ranks,
               bool even);
// What each rank has of a tensor whose rows are split by `splits`, or else evenly.
std::vector<uint64_t> CountsOf(const char* role, const at::Tensor& tensor,
                               const std::vector<int64_t>& splits, const Elements& elements,
                               int ranks);

}  // namespace symm::shim
