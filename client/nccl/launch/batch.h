#pragma once

#include <optional>
#include <vector>

#include "client/nccl/launch/call.h"
#include "client/nccl/launch/set_up.h"

namespace symm::nccl {

// What a thread has asked for since its outermost ncclGroupStart. Outside a group, what is added
// is done at once.
class Batch {
 public:
  static Batch& OfThisThread();

  void Open() { ++depth_; }
  NcclResult Close();

  NcclResult Add(NcclCall call);
  NcclResult Add(SetUp set_up);
  // Once one of a group's calls has been refused, its end does nothing but repeat that.
  void Spoil(const Failure& failure);
  bool spoiled() const { return failure_.has_value(); }

 private:
  int depth_ = 0;
  std::vector<NcclCall> calls_;
  std::vector<SetUp> set_ups_;
  std::optional<Failure> failure_;
};

}  // namespace symm::nccl
