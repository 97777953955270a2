// <symm/fused.h> and <symm/pipeline.h>. These set each call's struct_size.
#ifndef SYMM_FUSED_HPP_
#define SYMM_FUSED_HPP_

#include <symm/fused.h>
#include <symm/pipeline.h>

#include <exception>
#include <symm/group.hpp>

namespace symm {
namespace detail {

template <typename Function, typename Call>
void LaunchFused(Function function, const Group& group, Call call, symm_stream_t stream,
                 const CallOptions& options) {
  call.struct_size = sizeof(call);
  detail::Launch(function, options, stream, group.get(), &call);
}

}  // namespace detail

inline void AllReduceRmsNorm(const Group& group, const symm_rms_norm_t& call, symm_stream_t stream,
                             const CallOptions& options = {}) {
  detail::LaunchFused(symm_all_reduce_rms_norm, group, call, stream, options);
}

inline void AllToAllCounted(const Group& group, const symm_counted_all_to_all_t& call,
                            symm_stream_t stream, const CallOptions& options = {}) {
  detail::LaunchFused(symm_all_to_all_counted, group, call, stream, options);
}

inline void MoeDispatch(const Group& group, const symm_moe_dispatch_t& call, symm_stream_t stream,
                        const CallOptions& options = {}) {
  detail::LaunchFused(symm_moe_dispatch, group, call, stream, options);
}

inline void MoeCombine(const Group& group, const symm_moe_combine_t& call, symm_stream_t stream,
                       const CallOptions& options = {}) {
  detail::LaunchFused(symm_moe_combine, group, call, stream, options);
}

// work(stage) takes the place of the call's function and context. What it throws is thrown on.
class Pipeline {
 public:
  explicit Pipeline(symm_group_t* group)
      : handle_(detail::Make<symm_pipeline_t>(symm_pipeline_create, group)) {}

  symm_pipeline_t* get() const { return handle_.get(); }

  template <typename Work>
  void AllGather(const symm_pipelined_call_t& call, symm_stream_t stream, Work work) const {
    Run(symm_pipelined_all_gather, call, stream, work);
  }
  template <typename Work>
  void ReduceScatter(const symm_pipelined_call_t& call, symm_stream_t stream, Work work) const {
    Run(symm_pipelined_reduce_scatter, call, stream, work);
  }

 private:
  template <typename Function, typename Work>
  void Run(Function function, symm_pipelined_call_t call, symm_stream_t stream, Work& work) const {
    struct Context {
      Work& work;
      std::exception_ptr thrown;
    } context{work, nullptr};
    call.struct_size = sizeof(call);
    call.context = &context;
    call.function = [](void* given, const symm_stage_t* stage) -> symm_result_t {
      auto& own = *static_cast<Context*>(given);
      try {
        own.work(*stage);
        return SYMM_OK;
      } catch (...) {
        own.thrown = std::current_exception();
        return SYMM_ERROR_SYSTEM;
      }
    };
    const symm_result_t result = function(get(), &call, stream);
    if (context.thrown) std::rethrow_exception(context.thrown);
    ThrowIfFailed(result);
  }

  detail::Owner<symm_pipeline_t, symm_pipeline_destroy> handle_;
};

}  // namespace symm

#endif  // SYMM_FUSED_HPP_
