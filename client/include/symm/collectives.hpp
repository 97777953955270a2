// Collectives on a stream.
#ifndef SYMM_COLLECTIVES_HPP_
#define SYMM_COLLECTIVES_HPP_

#include <symm/group.hpp>

namespace symm {

// With no copy, over the windows' group.
inline void AllReduce(Place input, Place output, uint64_t count, DataType type, Reduction reduction,
                      symm_stream_t stream, const CallOptions& options = {}) {
  const symm_call_options_t c_options = options.ToC();
  ThrowIfFailed(symm_all_reduce_window(input.window, input.offset, output.window, output.offset,
                                       count, static_cast<symm_dtype_t>(type),
                                       static_cast<symm_reduction_t>(reduction), &c_options,
                                       stream));
}

}  // namespace symm

#endif  // SYMM_COLLECTIVES_HPP_
