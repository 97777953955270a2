// Collectives, sends and receives whose arguments have been checked, and their launches.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "client/nccl/communicator/communicator.h"

namespace symm::nccl {

enum class Kind : uint8_t {
  kAllReduce,
  kReduceScatter,
  kReduce,
  kAllGather,
  kAllToAll,
  kBroadcast,
  kGather,
  kScatter,
  kSend,
  kReceive,
};

struct NcclCall {
  Kind kind;
  const void* input = nullptr;
  void* output = nullptr;
  int peer_or_root = 0;
  symm_stream_t stream = nullptr;
  std::shared_ptr<Communicator> communicator = nullptr;
  // What is only moved counts as bytes, since NCCL lets ranks differ in its type.
  size_t count = 0;
  size_t bytes = 0;
  symm_dtype_t type = SYMM_UINT8;
  symm_reduction_t reduction = 0;
  std::optional<Weight> weight = std::nullopt;
  CallConfig config = {};

  bool reduces() const { return kind <= Kind::kReduce; }
  bool transfers() const { return kind >= Kind::kSend; }
};

// One collective, or transfers of one communicator that make progress together.
void Launch(std::span<const NcclCall> calls, symm_stream_t stream);

}  // namespace symm::nccl
