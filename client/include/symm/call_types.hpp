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
};
enum class Reduction : symm_reduction_t { kSum = SYMM_SUM };
enum class Algorithm : symm_algorithm_t {
  kAuto = SYMM_ALGORITHM_AUTO,
  kPush = SYMM_ALGORITHM_PUSH,
  kOneShot = SYMM_ALGORITHM_ONE_SHOT,
  kTwoShot = SYMM_ALGORITHM_TWO_SHOT,
  kPushTwoShot = SYMM_ALGORITHM_PUSH_TWO_SHOT,
};
// NOLINTEND(performance-enum-size)

// A byte offset in a window.
struct Place {
  // NOLINTNEXTLINE(google-explicit-constructor): a window stands for its start.
  Place(const Window& whole, uint64_t at = 0) : window(whole.get()), offset(at) {}

  symm_window_t* window;
  uint64_t offset;
};

struct CallOptions {
  Algorithm algorithm = Algorithm::kAuto;
  uint32_t blocks = 0;

  symm_call_options_t ToC() const {
    return {sizeof(symm_call_options_t), static_cast<symm_algorithm_t>(algorithm), blocks};
  }
};

}  // namespace symm

#endif  // SYMM_CALL_TYPES_HPP_
