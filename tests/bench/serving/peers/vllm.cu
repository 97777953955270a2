// The kernels of vLLM's custom all-reduce, on a registered input as in a graph.

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>

#include "custom_all_reduce.cuh"
#include "tests/bench/serving/launch.h"

namespace serving {
namespace {

template <int kRanks>
cudaError_t StartAllReduce(const Launch& launch) {
  vllm::RankSignals signals{};
  for (int rank = 0; rank < kRanks; ++rank) {
    signals.signals[rank] = static_cast<vllm::Signal*>(launch.scratch[rank]);
  }
  auto* one_stage = vllm::cross_device_reduce_1stage<nv_bfloat16, kRanks>;
  auto* two_stage = vllm::cross_device_reduce_2stage<nv_bfloat16, kRanks>;
  return Start(launch, std::string_view(launch.kernel) == "one-shot" ? one_stage : two_stage,
               static_cast<vllm::RankData*>(launch.table), signals, signals.signals[launch.rank],
               static_cast<nv_bfloat16*>(launch.out), launch.rank, launch.tokens * kRowVectors);
}

}  // namespace

extern "C" int start_vllm(const Launch* launch) {
  return WithConstant<2, 4, 6, 8>(launch->ranks,
                                  [&]<int kRanks>() { return StartAllReduce<kRanks>(*launch); });
}

}  // namespace serving
