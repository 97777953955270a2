// <symm/gemm.h>. These set each call's struct_size, but not its products'.
#ifndef SYMM_GEMM_HPP_
#define SYMM_GEMM_HPP_

#include <symm/gemm.h>

#include <symm/group.hpp>

namespace symm {

// Owns its workspace.
class Gemm {
 public:
  Gemm(const Group& group, Window workspace)
      : workspace_(std::move(workspace)),
        handle_(detail::Make<symm_gemm_t>(symm_gemm_create, group.get(), workspace_.get())) {}

  static uint64_t AllGatherWorkspace(const Group& group, const symm_matmul_t& call) {
    return Measure(symm_all_gather_matmul_workspace, group, call);
  }
  static uint64_t ReduceScatterWorkspace(const Group& group, const symm_matmul_t& call) {
    return Measure(symm_matmul_reduce_scatter_workspace, group, call);
  }

  symm_gemm_t* get() const { return handle_.get(); }
  const Window& workspace() const { return workspace_; }

  void AllGatherMatmul(symm_matmul_t call, symm_stream_t stream) const {
    call.struct_size = sizeof(call);
    ThrowIfFailed(symm_all_gather_matmul(get(), &call, stream));
  }
  void MatmulReduceScatter(symm_matmul_t call, symm_stream_t stream) const {
    call.struct_size = sizeof(call);
    ThrowIfFailed(symm_matmul_reduce_scatter(get(), &call, stream));
  }

 private:
  template <typename Function>
  static uint64_t Measure(Function function, const Group& group, symm_matmul_t call) {
    call.struct_size = sizeof(call);
    return detail::Query<uint64_t>(function, group.get(), &call);
  }

  Window workspace_;
  detail::Owner<symm_gemm_t, symm_gemm_destroy> handle_;
};

}  // namespace symm

#endif  // SYMM_GEMM_HPP_
