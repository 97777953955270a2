// The kernels of SGLang's custom all-reduce v2, and of its two fused norms.

#include <string_view>

#include "distributed/custom_all_reduce.cuh"
#include "distributed/custom_all_reduce_rmsnorm.cuh"
#include "sgl_kernel/distributed/push/epilogue/residual_rms_norm.cuh"
#include "sgl_kernel/distributed/push/kernel.cuh"
#include "sgl_kernel/distributed/push/prologue/load.cuh"
#include "tests/bench/serving/launch.h"

namespace serving {
namespace {

namespace distributed = sglang::device::distributed;
namespace push = distributed::push;
using Element = __nv_bfloat16;

bool IsOneShot(const Launch& launch) {
  return std::string_view(launch.kernel).ends_with("one-shot");
}

template <uint32_t kRanks>
distributed::PushWorkSpace<kRanks> PushWorkspace(const Launch& launch) {
  distributed::PushWorkSpace<kRanks> workspace{};
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    workspace.workspaces[rank] = static_cast<uint8_t*>(launch.scratch[rank]);
  }
  workspace.counter = static_cast<distributed::EpochCounter*>(launch.counter);
  workspace.slot_bytes = launch.slot_bytes;
  return workspace;
}

template <uint32_t kRanks>
cudaError_t StartPush(const Launch& launch) {
  sglang::AllReducePushParams<kRanks> params{};
  params.input = launch.in;
  params.output = launch.out;
  params.num_vecs = launch.tokens * kRowVectors;
  params.rank = launch.rank;
  params.ws = PushWorkspace<kRanks>(launch);
  auto* one_shot = sglang::all_reduce_1shot_push_kernel<Element, kRanks, true>;
  auto* two_shot = sglang::all_reduce_2shot_push_kernel<Element, kRanks, true>;
  return Start(launch, IsOneShot(launch) ? one_shot : two_shot, params);
}

template <uint32_t kRanks>
cudaError_t StartPull(const Launch& launch) {
  sglang::AllReducePullParams<kRanks> params{};
  params.output = launch.out;
  params.num_vecs = launch.tokens * kRowVectors;
  params.rank = launch.rank;
  params.graph_params = static_cast<void* const*>(launch.table);
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    params.ws.semaphores[rank] = static_cast<distributed::Semaphore*>(launch.scratch[rank]);
  }
  using Vector = sglang::device::AlignedVector<__nv_bfloat162, 4>;
  using Access = sglang::LoadStoreImpl<Vector, kRanks, true>;
  auto* one_shot = sglang::all_reduce_1shot_pull_kernel<Access, Element, kRanks, true>;
  auto* two_shot = sglang::all_reduce_2shot_pull_kernel<Access, Element, kRanks, true>;
  return Start(launch, IsOneShot(launch) ? one_shot : two_shot, params);
}

template <uint32_t kRanks>
cudaError_t StartFused(const Launch& launch) {
  sglang::AllReduceRMSNormParams<kRanks> params{};
  params.input = launch.in;
  params.residual = launch.residual;
  params.weight = launch.weight;
  params.output = launch.out;
  params.residual_out = launch.residual_out;
  params.num_rows = launch.tokens;
  params.row_vecs = kRowVectors;
  params.rows_per_rank = (launch.tokens + kRanks - 1) / kRanks;
  params.rank = launch.rank;
  params.eps = kEpsilon;
  params.inv_hidden = 1.0F / kHidden;
  params.partials = static_cast<uint64_t*>(launch.partials);
  params.ws = PushWorkspace<kRanks>(launch);
  auto* one_shot = sglang::all_reduce_rmsnorm_1shot_push_kernel<Element, kRanks, true>;
  auto* narrow = sglang::all_reduce_rmsnorm_2shot_push_kernel<Element, kRanks, 256, 4, true>;
  auto* wide = sglang::all_reduce_rmsnorm_2shot_push_kernel<Element, kRanks, 1024, 4, true>;
  auto* two_shot = launch.block == 256 ? narrow : wide;
  return Start(launch, IsOneShot(launch) ? one_shot : two_shot, params);
}

// The fused norm that gives each row a cluster.
template <uint32_t kRanks, uint32_t kCluster>
cudaError_t StartRows(const Launch& launch) {
  using Load = push::Load;
  using Norm = push::ResidualRMSNorm<kHidden>;
  push::PushParams<kRanks, Load, Norm> params{};
  params.prologue.partial = static_cast<const Element*>(launch.in);
  params.epilogue.out = static_cast<Element*>(launch.out);
  params.epilogue.residual = static_cast<const Element*>(launch.residual);
  params.epilogue.residual_out = static_cast<Element*>(launch.residual_out);
  params.epilogue.norm_weight = static_cast<const Element*>(launch.weight);
  params.epilogue.eps = kEpsilon;
  params.ws = PushWorkspace<kRanks>(launch);
  params.rank = launch.rank;
  auto* one_shot =
      push::fused_all_reduce_1shot<kRanks, kHidden, kCluster, true, false, false, 1, Load, Norm>;
  auto* two_shot =
      push::fused_all_reduce_2shot<kRanks, kHidden, kCluster, true, false, false, 0, Load, Norm>;
  return Start<Clusters::kOwnAlongY>(launch, IsOneShot(launch) ? one_shot : two_shot, params);
}

template <uint32_t kRanks>
cudaError_t StartNamed(const Launch& launch) {
  const std::string_view kernel = launch.kernel;
  if (kernel.starts_with("push")) return StartPush<kRanks>(launch);
  if (kernel.starts_with("pull")) return StartPull<kRanks>(launch);
  if (kernel.starts_with("fused")) return StartFused<kRanks>(launch);
  return WithConstant<1, 2, 4, 8>(
      launch.cluster, [&]<int kCluster>() { return StartRows<kRanks, kCluster>(launch); });
}

}  // namespace

extern "C" int start_sglang(const Launch* launch) {
  return WithConstant<2, 4, 6, 8>(launch->ranks,
                                  [&]<int kRanks>() { return StartNamed<kRanks>(*launch); });
}

}  // namespace serving
