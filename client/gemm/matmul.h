// One call of <symm/gemm.h>: its checks, and which products each stage makes.
#pragma once

#include <absl/functional/function_ref.h>
#include <symm/gemm.h>
#include <symm/pipeline.h>

#include <vector>

#include "client/gemm/multiplier.h"

namespace symm::gemm {

enum class Collective : uint8_t { kAllGather, kReduceScatter };

class Matmul {
 public:
  // Checks shapes and types. Errors are thrown as symm::Exception.
  Matmul(Collective collective, const symm_matmul_t* call, const symm_group_info_t& group);

  // Checks the addresses, which ForEachProduct needs.
  void Locate();

  // All but its workspace and its function.
  symm_pipelined_call_t Pipelined() const;
  // The most scales of A that one product takes.
  uint64_t MostScales() const;
  void ForEachProduct(const symm_stage_t& stage, bool first_stage,
                      absl::FunctionRef<void(const Product&)> visit) const;

 private:
  bool gathers() const { return collective_ == Collective::kAllGather; }
  bool by_rows() const { return call_.split == SYMM_SPLIT_ROWS; }
  Product Describe(const symm_product_t& given) const;
  void Gathered(const symm_stage_t& stage, int shard, Product& part) const;
  void Scattered(const symm_stage_t& stage, int shard, Product& part) const;

  const Collective collective_;
  const int ranks_;
  const bool shares_gpu_;
  const symm_matmul_t call_;
  std::vector<Product> wholes_;  // As if nothing were split.
};

}  // namespace symm::gemm
