// What describes a collective call.
#ifndef SYMM_CALL_TYPES_HPP_
#define SYMM_CALL_TYPES_HPP_

#include <symm/collectives.h>

#include <symm/memory.hpp>

namespace symm {

// NOLINTBEGIN(performance-enum-size): these have the width of the C types.
enum class DataType : symm_dtype_t {
  kFloat32 = SYMM_FLOAT32,
  kFloat16 = SYMM_FLOAT16,
  kBfloat16 = SYMM_BFLOAT16,
  kFloat64 = SYMM_FLOAT64,
  kFloat8E4M3 = SYMM_FLOAT8_E4M3,
  kFloat8E5M2 = SYMM_FLOAT8_E5M2,
  kInt8 = SYMM_INT8,
  kUint8 = SYMM_UINT8,
  kInt16 = SYMM_INT16,
  kInt32 = SYMM_INT32,
  kUint32 = SYMM_UINT32,
  kInt64 = SYMM_INT64,
  kUint64 = SYMM_UINT64,
};
enum class Reduction : symm_reduction_t {
  kSum = SYMM_SUM,
  kAverage = SYMM_AVERAGE,
  kScaledSum = SYMM_SCALED_SUM,
  kProduct = SYMM_PRODUCT,
  kMin = SYMM_MIN,
  kMax = SYMM_MAX,
  kAnd = SYMM_AND,
  kOr = SYMM_OR,
  kXor = SYMM_XOR,
  kWeightedSum = SYMM_WEIGHTED_SUM,
  kWrappingAverage = SYMM_WRAPPING_AVERAGE,
};
enum class Algorithm : symm_algorithm_t {
  kAuto = SYMM_ALGORITHM_AUTO,
  kPush = SYMM_ALGORITHM_PUSH,
  kOneShot = SYMM_ALGORITHM_ONE_SHOT,
  kTwoShot = SYMM_ALGORITHM_TWO_SHOT,
  kPushTwoShot = SYMM_ALGORITHM_PUSH_TWO_SHOT,
  kMultimemOneShot = SYMM_ALGORITHM_MULTIMEM_ONE_SHOT,
  kMultimemTwoShot = SYMM_ALGORITHM_MULTIMEM_TWO_SHOT,
  kCopyEngine = SYMM_ALGORITHM_COPY_ENGINE,
};
// NOLINTEND(performance-enum-size)

namespace detail {

template <typename Enum>
constexpr int32_t ToC(Enum value) {
  return static_cast<int32_t>(value);
}

}  // namespace detail

// A byte offset in a window.
struct Place {
  // NOLINTNEXTLINE(google-explicit-constructor): a window stands for its start.
  Place(const Window& whole, uint64_t at = 0) : window(whole.get()), offset(at) {}

  symm_window_t* window;
  uint64_t offset;
};

// An input or output: a place in a window, or an address.
struct Operand : symm_operand_t {
  // NOLINTBEGIN(google-explicit-constructor): each stands for itself in a call.
  Operand(const Window& whole, uint64_t offset = 0) : symm_operand_t{whole.get(), offset} {}
  Operand(Place place) : symm_operand_t{place.window, place.offset} {}
  Operand(const void* address) : symm_operand_t{symm_in_memory(address)} {}
  // NOLINTEND(google-explicit-constructor)
};

struct CallOptions {
  Algorithm algorithm = Algorithm::kAuto;
  uint32_t blocks = 0;
  double scale = 0;
  bool overlaps = false;
  bool may_copy_input = false;

  symm_call_options_t ToC() const {
    return {sizeof(symm_call_options_t), static_cast<symm_algorithm_t>(algorithm), blocks, scale,
            (overlaps ? uint64_t{SYMM_CALL_OVERLAPS} : 0) |
                (may_copy_input ? uint64_t{SYMM_CALL_MAY_COPY_INPUT} : 0)};
  }
};

namespace detail {

// Calls a C function whose last two parameters are the options and the stream.
template <typename Function, typename... Arguments>
void Launch(Function function, const CallOptions& options, symm_stream_t stream,
            const Arguments&... arguments) {
  const symm_call_options_t c_options = options.ToC();
  ThrowIfFailed(function(arguments..., &c_options, stream));
}

}  // namespace detail

}  // namespace symm

#endif  // SYMM_CALL_TYPES_HPP_
