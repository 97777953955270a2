// Collectives on a stream.
#ifndef SYMM_COLLECTIVES_HPP_
#define SYMM_COLLECTIVES_HPP_

#include <span>
#include <string>
#include <symm/group.hpp>
#include <vector>

namespace symm {

// With no copy, over the windows' group.
inline void AllReduce(Place input, Place output, uint64_t count, DataType type, Reduction reduction,
                      symm_stream_t stream, const CallOptions& options = {}) {
  detail::Launch(symm_all_reduce_window, options, stream, input.window, input.offset, output.window,
                 output.offset, count, detail::ToC(type), detail::ToC(reduction));
}

// With no copy if both operands are in windows.
inline void AllReduce(const Group& group, Operand input, Operand output, uint64_t count,
                      DataType type, Reduction reduction, symm_stream_t stream,
                      const CallOptions& options = {}) {
  detail::Launch(symm_all_reduce_operands, options, stream, group.get(), input, output, count,
                 detail::ToC(type), detail::ToC(reduction));
}

inline void Reduce(const Group& group, Operand input, Operand output, uint64_t count, DataType type,
                   Reduction reduction, int root, symm_stream_t stream,
                   const CallOptions& options = {}) {
  detail::Launch(symm_reduce, options, stream, group.get(), input, output, count, detail::ToC(type),
                 detail::ToC(reduction), root);
}

inline void Broadcast(const Group& group, Operand input, Operand output, uint64_t count,
                      DataType type, int root, symm_stream_t stream,
                      const CallOptions& options = {}) {
  detail::Launch(symm_broadcast, options, stream, group.get(), input, output, count,
                 detail::ToC(type), root);
}

inline void AllGather(const Group& group, Operand input, Operand output, uint64_t count,
                      DataType type, symm_stream_t stream, const CallOptions& options = {}) {
  detail::Launch(symm_all_gather, options, stream, group.get(), input, output, count,
                 detail::ToC(type));
}

inline void Gather(const Group& group, Operand input, Operand output, uint64_t count, DataType type,
                   int root, symm_stream_t stream, const CallOptions& options = {}) {
  detail::Launch(symm_gather, options, stream, group.get(), input, output, count, detail::ToC(type),
                 root);
}

inline void ReduceScatter(const Group& group, Operand input, Operand output, uint64_t count,
                          DataType type, Reduction reduction, symm_stream_t stream,
                          const CallOptions& options = {}) {
  detail::Launch(symm_reduce_scatter, options, stream, group.get(), input, output, count,
                 detail::ToC(type), detail::ToC(reduction));
}

inline void Scatter(const Group& group, Operand input, Operand output, uint64_t count,
                    DataType type, int root, symm_stream_t stream,
                    const CallOptions& options = {}) {
  detail::Launch(symm_scatter, options, stream, group.get(), input, output, count,
                 detail::ToC(type), root);
}

inline void AllToAll(const Group& group, Operand input, Operand output, uint64_t count,
                     DataType type, symm_stream_t stream, const CallOptions& options = {}) {
  detail::Launch(symm_all_to_all, options, stream, group.get(), input, output, count,
                 detail::ToC(type));
}

inline void ReduceScatterLastDim(const Group& group, Operand input, Operand output, uint64_t rows,
                                 uint64_t columns, DataType type, Reduction reduction,
                                 symm_stream_t stream, const CallOptions& options = {}) {
  detail::Launch(symm_reduce_scatter_last_dim, options, stream, group.get(), input, output, rows,
                 columns, detail::ToC(type), detail::ToC(reduction));
}

// An entry for each rank, in elements. With no offsets the parts are packed in order.
struct Parts {
  std::span<const uint64_t> counts;
  std::span<const uint64_t> offsets = {};

  const uint64_t* CountsFor(const Group& group) const {
    const auto size = static_cast<size_t>(group.size());
    if (counts.size() == size && (offsets.empty() || offsets.size() == size)) return counts.data();
    throw Exception(SYMM_ERROR_INVALID_ARGUMENT,
                    "counts, and offsets if any, need an entry for each of the " +
                        std::to_string(size) + " ranks");
  }
  const uint64_t* OffsetsOrNull() const { return offsets.empty() ? nullptr : offsets.data(); }
};

inline void AllGatherV(const Group& group, Operand input, Operand output, const Parts& parts,
                       DataType type, symm_stream_t stream, const CallOptions& options = {}) {
  detail::Launch(symm_all_gather_v, options, stream, group.get(), input, output,
                 parts.CountsFor(group), parts.OffsetsOrNull(), detail::ToC(type));
}

inline void ReduceScatterV(const Group& group, Operand input, Operand output, const Parts& parts,
                           DataType type, Reduction reduction, symm_stream_t stream,
                           const CallOptions& options = {}) {
  detail::Launch(symm_reduce_scatter_v, options, stream, group.get(), input, output,
                 parts.CountsFor(group), parts.OffsetsOrNull(), detail::ToC(type),
                 detail::ToC(reduction));
}

inline void AllToAllV(const Group& group, Operand input, Operand output, const Parts& sends,
                      const Parts& receives, DataType type, symm_stream_t stream,
                      const CallOptions& options = {}) {
  detail::Launch(symm_all_to_all_v, options, stream, group.get(), input, output,
                 sends.CountsFor(group), sends.OffsetsOrNull(), receives.CountsFor(group),
                 receives.OffsetsOrNull(), detail::ToC(type));
}

inline void Send(const Group& group, const void* data, uint64_t count, DataType type, int peer,
                 symm_stream_t stream) {
  ThrowIfFailed(symm_send(group.get(), data, count, detail::ToC(type), peer, stream));
}

inline void Receive(const Group& group, void* data, uint64_t count, DataType type, int peer,
                    symm_stream_t stream) {
  ThrowIfFailed(symm_receive(group.get(), data, count, detail::ToC(type), peer, stream));
}

// Sends and receives that make progress together.
class Batch {
 public:
  Batch& Send(const void* data, uint64_t count, DataType type, int peer) {
    transfers_.push_back({SYMM_SEND, peer, const_cast<void*>(data), count, detail::ToC(type)});
    return *this;
  }
  Batch& Receive(void* data, uint64_t count, DataType type, int peer) {
    transfers_.push_back({SYMM_RECEIVE, peer, data, count, detail::ToC(type)});
    return *this;
  }
  void Launch(const Group& group, symm_stream_t stream) const {
    ThrowIfFailed(symm_send_receive(group.get(), transfers_.data(), transfers_.size(), stream));
  }

 private:
  std::vector<symm_transfer_t> transfers_;
};

}  // namespace symm

#endif  // SYMM_COLLECTIVES_HPP_
