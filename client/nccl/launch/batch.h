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
  // Before a call goes to the real NCCL: within a group, opens one there too. That ends after
  // symm's calls have been launched, which never wait for another rank's host.
  void IncludeReal();
  bool OnlyReal() const { return real_ && calls_.empty() && set_ups_.empty() && !spoiled(); }
  // Closes a group that has only such calls, with the real NCCL's estimate.
  NcclResult Simulate(void* estimate);
  // Once one of a group's calls has been refused, its end does nothing but repeat that.
  void Spoil(const Failure& failure);
  bool spoiled() const { return failure_.has_value(); }

 private:
  int depth_ = 0;
  bool real_ = false;
  std::vector<NcclCall> calls_;
  std::vector<SetUp> set_ups_;
  std::optional<Failure> failure_;
};

}  // namespace symm::nccl
