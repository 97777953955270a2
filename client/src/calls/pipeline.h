// The schedules of <symm/pipeline.h>.
//
// A barrier opens the call and another closes it, both on the caller's stream. Between them one
// side stream has the copies, and stages take turns on the lanes. No kernel waits for a peer while
// a stage runs: it would hold a multiprocessor that a full-grid product counts on.
#pragma once

#include <array>

#include "client/src/calls/request.h"
#include "platform/mutex.h"

namespace symm::client {

// Where things are in the workspace, in bytes.
struct PipelineLayout {
  // All-gather: every rank's shard, packed, and then their scales.
  uint64_t ScalesOffset() const { return Padded(ranks * shard); }
  uint64_t AllGatherBytes() const { return ScalesOffset() + Padded(ranks * rows * sizeof(float)); }
  // Reduce-scatter: a slot for the part from each rank, then one for the part to each peer.
  uint64_t Slot(int index) const { return index * Padded(shard); }
  uint64_t ReduceScatterBytes() const { return Slot(2 * ranks - 1); }

  static uint64_t Padded(uint64_t bytes) { return kernels::RoundUp(bytes, 512); }

  int ranks;
  uint64_t rows;
  uint64_t shard;
};

// A call that has passed its checks.
struct PipelinedCall {
  const symm_pipelined_call_t& given;
  kernels::Request request;  // Of one shard.
  PipelineLayout layout;
  kernels::Operand workspace;
  symm_stream_t stream;
};

// Thread-safe.
class Pipeline {
 public:
  static absl::StatusOr<std::shared_ptr<Pipeline>> Open(std::shared_ptr<Member> member);
  explicit Pipeline(std::shared_ptr<Member> member) : member_(std::move(member)) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  Member& member() const { return *member_; }
  // `refusal` gets what a stage's function returned, if that is why the call failed.
  absl::Status Run(const PipelinedCall& call, symm_result_t& refusal);

 private:
  const std::shared_ptr<Member> member_;
  Mutex mutex_;                                            // One call at a time uses the streams.
  std::array<StreamHandle, SYMM_PIPELINE_LANES> sides_{};  // The copies', then each further lane's.
};

}  // namespace symm::client
