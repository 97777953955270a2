/* Collectives on a stream. <symm/symm.h> has the rules that every call follows. */
#ifndef SYMM_COLLECTIVES_H_
#define SYMM_COLLECTIVES_H_

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <symm/memory.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Collectives ----
 *
 * Each only launches, and may be captured in a CUDA graph. A group's calls run in the order issued,
 * even from different streams; the caller orders a graph replay against the group's other work.
 * A call that fails after its launch shows in symm_group_check. */

typedef int32_t symm_dtype_t;
enum { SYMM_FLOAT32 = 1, SYMM_FLOAT16 = 2, SYMM_BFLOAT16 = 3 };

typedef int32_t symm_reduction_t;
enum { SYMM_SUM = 1 };

/* All give the same bits. */
typedef int32_t symm_algorithm_t;
enum {
  SYMM_ALGORITHM_AUTO = 0,
  SYMM_ALGORITHM_PUSH = 1,
  SYMM_ALGORITHM_ONE_SHOT = 2,
  SYMM_ALGORITHM_TWO_SHOT = 3,
  SYMM_ALGORITHM_PUSH_TWO_SHOT = 4
};

/* Must be the same on every rank. */
typedef struct {
  size_t struct_size;
  symm_algorithm_t algorithm;
  uint32_t blocks; /* To spread the message over, up to the group's max_blocks. */
} symm_call_options_t;

/* No rank's stream passes it until every rank's has reached it. */
SYMM_API symm_result_t symm_barrier(symm_group_t* group, symm_stream_t stream);

/* On any memory that the device can reach, aligned to its elements. `output` is `input` or does not
 * overlap it. Sums in rank order in fp32 and rounds once. `options` may be NULL.
 * Unmapped memory is refused, except in a graph capture, where it may be mapped later. Read-only
 * output is not detected. */
SYMM_API symm_result_t symm_all_reduce(symm_group_t* group, const void* input, void* output,
                                       uint64_t count, symm_dtype_t dtype,
                                       symm_reduction_t reduction,
                                       const symm_call_options_t* options, symm_stream_t stream);
/* The same with no copy. Every rank passes the same windows, of one group, and the same byte
 * offsets. Multiples of 16 are fastest. */
SYMM_API symm_result_t symm_all_reduce_window(symm_window_t* input, uint64_t input_offset,
                                              symm_window_t* output, uint64_t output_offset,
                                              uint64_t count, symm_dtype_t dtype,
                                              symm_reduction_t reduction,
                                              const symm_call_options_t* options,
                                              symm_stream_t stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* SYMM_COLLECTIVES_H_ */
