// The C entry points of <symm/gemm.h>.

#include <symm/fused.hpp>
#include <utility>

#include "client/gemm/errors.h"
#include "client/gemm/matmul.h"
#include "platform/handle_table.h"
#include "platform/mutex.h"

namespace symm::gemm {
namespace {

// Each lane's room for cuBLASLt, each lane's for scales, and then the pipeline's.
struct Layout {
  Layout(symm_group_t* group, const symm_group_info_t& info, Collective collective,
         const Matmul& matmul)
      : scales(info.device == kHost ? 0 : SYMM_PIPELINE_LANES * kCublasBytesPerLane),
        scales_per_lane((matmul.MostScales() * sizeof(float) / 512 + 2) * 512),
        pipeline(scales + SYMM_PIPELINE_LANES * scales_per_lane) {
    const symm_pipelined_call_t call = matmul.Pipelined();
    ThrowIfFailed(collective == Collective::kAllGather
                      ? symm_pipelined_all_gather_workspace(group, &call, &bytes)
                      : symm_pipelined_reduce_scatter_workspace(group, &call, &bytes));
    bytes += pipeline;
  }

  uint64_t scales;
  uint64_t scales_per_lane;
  uint64_t pipeline;
  uint64_t bytes = 0;
};

// cuBLASLt wants scales at multiples of 16, and a shard's, or a single one, may start anywhere.
// B's are misaligned only if there is one.
template <typename Copy>
Product WithAlignedScales(Product product, std::byte* room, Copy copy) {
  for (const float** scale : {&product.b_scale, &product.output_scale, &product.a_scale}) {
    const bool many = scale == &product.a_scale && product.shape.scales_by_row;
    if (reinterpret_cast<uintptr_t>(*scale) % 16 != 0) {
      copy(room, *scale, (many ? product.shape.m : 1) * sizeof(float));
      *scale = reinterpret_cast<const float*>(room);
    }
    room += 16;
  }
  return product;
}

class Gemm {
 public:
  Gemm(symm_group_t* group, symm_window_t* workspace)
      : group_(group),
        info_(detail::GetInfo(symm_group_get_info, group)),
        workspace_(workspace),
        room_(detail::GetInfo(symm_window_get_info, workspace)),
        pipeline_(group),
        multiplier_(info_.device == kHost ? NewHostMultiplier()
                                          : NewCublasMultiplier(info_.device, At(0))) {
    Require(reinterpret_cast<uintptr_t>(room_.data) % 256 == 0,
            "the workspace must start at a multiple of 256");
  }

  void Run(Collective collective, const symm_matmul_t* given, symm_stream_t stream) {
    const MutexLock lock(mutex_);
    Matmul matmul(collective, given, info_);
    const Layout layout(group_, info_, collective, matmul);
    Require(layout.bytes <= room_.bytes, "the workspace has %d bytes, and this call needs %d",
            room_.bytes, layout.bytes);
    matmul.Locate();
    symm_pipelined_call_t call = matmul.Pipelined();
    call.workspace = symm_in_window(workspace_, layout.pipeline);

    // A refusal must come before the peers are involved.
    const symm_stage_t trial{0, call.algorithm == SYMM_ALGORITHM_COPY_ENGINE ? 1 : info_.size,
                             At(layout.pipeline), reinterpret_cast<float*>(At(layout.scales))};
    matmul.ForEachProduct(trial, true, [&](const Product& product) {
      multiplier_->Prepare(WithAlignedScales(product, At(layout.scales), [](auto...) {}));
    });

    bool first = true;
    const auto work = [&](const symm_stage_t& stage) {
      const auto copy = [&](void* to, const void* from, uint64_t bytes) {
        ThrowIfFailed(symm_copy(info_.device, to, from, bytes, stage.stream));
      };
      std::byte* const room = At(layout.scales + stage.lane * layout.scales_per_lane);
      matmul.ForEachProduct(stage, std::exchange(first, false), [&](const Product& product) {
        multiplier_->Launch(WithAlignedScales(product, room, copy), stage.lane, stage.stream);
      });
    };
    collective == Collective::kAllGather ? pipeline_.AllGather(call, stream, work)
                                         : pipeline_.ReduceScatter(call, stream, work);
  }

 private:
  std::byte* At(uint64_t offset) const { return static_cast<std::byte*>(room_.data) + offset; }

  symm_group_t* const group_;
  const symm_group_info_t info_;
  symm_window_t* const workspace_;
  const symm_window_info_t room_;
  const Pipeline pipeline_;
  Mutex mutex_;  // One call at a time uses the workspace and the multiplier.
  const std::unique_ptr<Multiplier> multiplier_;
};

// Never destroyed, so that a process may exit without cleaning up.
HandleTable<Gemm>& Handles() {
  static auto* const handles = new HandleTable<Gemm>("gemm");
  return *handles;
}

symm_result_t Enter(absl::FunctionRef<void()> body) noexcept {
  try {
    body();
    return SYMM_OK;
  } catch (const Exception& error) {
    return symm_set_last_error(error.result(), error.what());
  } catch (const std::bad_alloc&) {
    return symm_set_last_error(SYMM_ERROR_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return symm_set_last_error(SYMM_ERROR_SYSTEM, error.what());
  }
}

symm_result_t Run(symm_gemm_t* gemm, Collective collective, const symm_matmul_t* call,
                  symm_stream_t stream) {
  return Enter([&] {
    Must(SYMM_ERROR_INVALID_ARGUMENT, Handles().Find(gemm))->Run(collective, call, stream);
  });
}

symm_result_t Measure(symm_group_t* group, Collective collective, const symm_matmul_t* call,
                      uint64_t* bytes) {
  return Enter([&] {
    Require(bytes != nullptr, "the pointer for the result is NULL");
    const auto info = detail::GetInfo(symm_group_get_info, group);
    *bytes = Layout(group, info, collective, Matmul(collective, call, info)).bytes;
  });
}

}  // namespace

extern "C" {

SYMM_API symm_result_t symm_gemm_create(symm_group_t* group, symm_window_t* workspace,
                                        symm_gemm_t** gemm) {
  return Enter([&] {
    Require(gemm != nullptr, "the pointer for the result is NULL");
    *gemm = static_cast<symm_gemm_t*>(Handles().Add(std::make_shared<Gemm>(group, workspace)));
  });
}

SYMM_API symm_result_t symm_gemm_destroy(symm_gemm_t* gemm) {
  return Enter([&] { Must(SYMM_ERROR_INVALID_ARGUMENT, Handles().Take(gemm)); });
}

SYMM_API symm_result_t symm_all_gather_matmul(symm_gemm_t* gemm, const symm_matmul_t* call,
                                              symm_stream_t stream) {
  return Run(gemm, Collective::kAllGather, call, stream);
}

SYMM_API symm_result_t symm_matmul_reduce_scatter(symm_gemm_t* gemm, const symm_matmul_t* call,
                                                  symm_stream_t stream) {
  return Run(gemm, Collective::kReduceScatter, call, stream);
}

SYMM_API symm_result_t symm_all_gather_matmul_workspace(symm_group_t* group,
                                                        const symm_matmul_t* call,
                                                        uint64_t* bytes) {
  return Measure(group, Collective::kAllGather, call, bytes);
}

SYMM_API symm_result_t symm_matmul_reduce_scatter_workspace(symm_group_t* group,
                                                            const symm_matmul_t* call,
                                                            uint64_t* bytes) {
  return Measure(group, Collective::kReduceScatter, call, bytes);
}

}  // extern "C"
}  // namespace symm::gemm
