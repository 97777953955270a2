/* An all-gather or a reduce-scatter that overlaps with your own work on each shard. It follows the
 * rules of <symm/collectives.h>. <symm/gemm.h> has these with matrix products as that work. */
#ifndef SYMM_PIPELINE_H_
#define SYMM_PIPELINE_H_

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <symm/collectives.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Side streams for one rank of a group. Its calls take turns. */
typedef struct symm_pipeline symm_pipeline_t;

SYMM_API symm_result_t symm_pipeline_create(symm_group_t* group, symm_pipeline_t** pipeline);
/* Work already launched still runs. */
SYMM_API symm_result_t symm_pipeline_destroy(symm_pipeline_t* pipeline);

#define SYMM_PIPELINE_LANES 2

/* The shards of `count` consecutive ranks: either one or all. */
typedef struct symm_stage {
  int32_t first;
  int32_t count;
  void* data;          /* To read in an all-gather, and to fill in a reduce-scatter. */
  const float* scales; /* Of those rows, if the all-gather has any. */
  symm_stream_t stream;
  int32_t lane; /* Stages of one lane run in order; those of different lanes may overlap. */
} symm_stage_t;

/* Called on the caller's thread, before the pipelined call returns, to launch work on the stage's
 * stream. It must not call the group. An error aborts the group, and becomes the call's, with
 * the text of symm_last_error(). */
typedef symm_result_t (*symm_stage_function_t)(void* context, const symm_stage_t* stage);

enum { SYMM_PIPELINE_ONE_LANE = 1 /* For stages that must not overlap each other. */ };

typedef struct symm_pipelined_call {
  size_t struct_size;
  /* Every rank passes the same for these seven. */
  uint64_t rows; /* Of one shard. */
  uint64_t columns;
  symm_dtype_t dtype;
  symm_reduction_t reduction; /* A reduce-scatter's; any but SYMM_SCALED_SUM. */
  /* SYMM_ALGORITHM_COPY_ENGINE makes a stage of each shard, while the engines move the others.
   * With any other there is one stage, and a plain collective by that algorithm. */
  symm_algorithm_t algorithm;
  uint32_t flags;
  /* In a window, at a multiple of 16. Until the call has ended, peers may read and write it. */
  symm_operand_t workspace;

  symm_operand_t input; /* An all-gather's shard. No copy: this. */
  const float* scales; /* One for each of its rows, to travel with it; NULL on all ranks or none. */
  void* output;        /* An all-gather's may be NULL. */
  symm_stage_function_t function;
  void* context;
} symm_pipelined_call_t;

SYMM_API symm_result_t symm_pipelined_all_gather(symm_pipeline_t* pipeline,
                                                 const symm_pipelined_call_t* call,
                                                 symm_stream_t stream);
SYMM_API symm_result_t symm_pipelined_reduce_scatter(symm_pipeline_t* pipeline,
                                                     const symm_pipelined_call_t* call,
                                                     symm_stream_t stream);

/* How much workspace those two take, whatever the algorithm. They read only the shard's size. */
SYMM_API symm_result_t symm_pipelined_all_gather_workspace(symm_group_t* group,
                                                           const symm_pipelined_call_t* call,
                                                           uint64_t* bytes);
SYMM_API symm_result_t symm_pipelined_reduce_scatter_workspace(symm_group_t* group,
                                                               const symm_pipelined_call_t* call,
                                                               uint64_t* bytes);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* SYMM_PIPELINE_H_ */
