// The kernels of FlashInfer's trtllm_allreduce_fusion, with sums in fp32 as vLLM asks for them.

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>

#define FLASHINFER_LOGGING_H_  // The header logs nothing, and this leaves spdlog out.
#include <flashinfer/comm/trtllm_allreduce_fusion.cuh>

#include "tests/bench/serving/launch.h"

namespace serving {
namespace {

namespace fusion = flashinfer::trtllm_allreduce_fusion;
using Pattern = fusion::AllReduceFusionPattern;
using Element = __nv_bfloat16;

template <Pattern kPattern, int kRanks>
cudaError_t StartPattern(const Launch& launch) {
  fusion::AllReduceFusionParams<Element> params{};
  params.nranks = kRanks;
  params.rank = launch.rank;
  params.size = launch.tokens * kHidden;
  params.hidden_dim = kHidden;
  params.workspace = static_cast<void**>(launch.table);
  params.allreduce_in = launch.in;
  params.allreduce_out = launch.out;
  params.norm_out = launch.out;
  params.residual_in = launch.residual;
  params.residual_out = launch.residual_out;
  params.rms_gamma = launch.weight;
  params.rms_eps = kEpsilon;
  params.pattern = kPattern;
  if (std::string_view(launch.kernel).ends_with("one-shot")) {
    return Start(
        launch,
        fusion::allreduce_fusion_kernel_oneshot_lamport<kPattern, Element, kRanks, true, true>,
        params);
  }
  std::array<int, kRanks> first_token, tokens;
  const int each = launch.tokens / kRanks, rest = launch.tokens % kRanks;
  for (int rank = 0; rank < kRanks; ++rank) {
    first_token[rank] = rank * each + std::min(rank, rest);
    tokens[rank] = each + (rank < rest ? 1 : 0);
  }
  return Start(launch,
               fusion::allreduce_fusion_kernel_twoshot_sync<kPattern, Element, kRanks, true>,
               params, first_token, tokens);
}

}  // namespace

extern "C" int start_flashinfer(const Launch* launch) {
  return WithConstant<2, 4, 8>(launch->ranks, [&]<int kRanks>() {
    return std::string_view(launch->kernel).starts_with("fused")
               ? StartPattern<Pattern::kARResidualRMSNorm, kRanks>(*launch)
               : StartPattern<Pattern::kAllReduce, kRanks>(*launch);
  });
}

}  // namespace serving
