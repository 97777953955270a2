/* Matrix products fused with an all-gather or a reduce-scatter: libsymm_gemm. They follow the rules
 * of <symm/collectives.h>. GPUs use cuBLASLt, which is loaded at run time; the CPU uses plain
 * loops.
 *
 * cuBLASLt loads a kernel at its first use, which may wait for running kernels. If one process has
 * several ranks on a GPU, set CUDA_MODULE_LOADING=EAGER. */
#ifndef SYMM_GEMM_H_
#define SYMM_GEMM_H_

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <symm/collectives.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What one rank of a group needs for its products. Its calls take turns. */
typedef struct symm_gemm symm_gemm_t;

/* The workspace is a window of the group that nothing else uses while a call runs. It stays yours,
 * and must outlast the handle. The multicast form needs it to have a multicast address. */
SYMM_API symm_result_t symm_gemm_create(symm_group_t* group, symm_window_t* workspace,
                                        symm_gemm_t** gemm);
/* Work already launched still runs. */
SYMM_API symm_result_t symm_gemm_destroy(symm_gemm_t* gemm);

/* Scales are fp32 values on the device, by which 8-bit floats are multiplied. Other types take
 * none. A's and B's must both be for the whole tensor, or both by row and column. */
typedef int32_t symm_scaling_t;
enum {
  SYMM_SCALE_NONE = 0,
  SYMM_SCALE_TENSOR = 1, /* One value. A's must be the same on every rank of an all-gather. */
  /* One for each row of A, and for each column of B. An all-gather takes those of all ranks' rows.
   */
  SYMM_SCALE_ROWS = 2,
  SYMM_SCALE_SHARDED_ROWS = 3 /* An all-gather's: those of this rank's rows, which travel too. */
};

enum {
  SYMM_PRODUCT_COLUMN_MAJOR = 1,   /* Of B. 8-bit floats must be. */
  SYMM_PRODUCT_TF32 = 2,           /* Lets a GPU round fp32 inputs to TF32. */
  SYMM_PRODUCT_FAST_ACCUMULATE = 4 /* Lets it sum 8-bit floats' products in less than fp32. */
};

/* output = (A * B + bias) * output_scale, where B has `columns`. */
typedef struct symm_product {
  size_t struct_size;
  const void* b;
  uint64_t columns;
  uint64_t b_stride; /* Elements from one row of B to the next, or one column; 0 if packed. */
  const float* b_scale;
  const void* bias; /* One for each column, or NULL. bfloat16 if 8-bit inputs give 8 or 32 bits. */
  const float* output_scale; /* One value, for an output of 8-bit floats; or NULL. */
  void* output;              /* Packed, by rows. */
  symm_dtype_t b_dtype;      /* 0 for A's. Only 8-bit floats may differ, and not both be E5M2. */
  symm_dtype_t output_dtype; /* 0 for A's. Only 8-bit inputs may have another. */
  uint32_t flags;
  uint32_t reserved;
} symm_product_t;

enum {
  SYMM_SPLIT_ROWS = 0,
  /* An all-gather's A is divided by columns, and each shard's product is added to the output in
   * turn. A reduce-scatter's result is divided by columns. */
  SYMM_SPLIT_COLUMNS = 1
};

typedef struct symm_matmul {
  size_t struct_size;
  /* Packed, by rows: a shard for an all-gather, which makes no copy of one that is in a window. */
  symm_operand_t a;
  uint64_t rows; /* Of `a`, as are the columns. For 8-bit floats, 16 must divide its and B's. */
  uint64_t columns;
  symm_dtype_t dtype; /* SYMM_FLOAT32, SYMM_FLOAT16, SYMM_BFLOAT16 or an 8-bit float. */
  symm_scaling_t scaling;
  const float* a_scale;
  const symm_product_t* products; /* A reduce-scatter has one. */
  uint32_t product_count;
  int32_t split;
  void* gathered;             /* Gets the all-gather's shards, one after another; or NULL. */
  symm_reduction_t reduction; /* A reduce-scatter's: SYMM_SUM or SYMM_AVERAGE. */
  /* SYMM_ALGORITHM_COPY_ENGINE has a product for each shard, while the others move. Any other has
   * one collective, and one product for a split by rows: SYMM_ALGORITHM_MULTIMEM_ONE_SHOT is the
   * multicast form. AUTO takes the first for shards of 256 rows or more. If ranks share a GPU that
   * is 1,024, or 4,096 for a reduce-scatter. */
  symm_algorithm_t algorithm;
} symm_matmul_t;

/* As with cuBLAS, memory that only the products touch is not checked to be on the device. */

/* Multiplies the gathered A by each B. */
SYMM_API symm_result_t symm_all_gather_matmul(symm_gemm_t* gemm, const symm_matmul_t* call,
                                              symm_stream_t stream);
/* Rank r's output gets part r of every rank's product, reduced. Each product has the output's type,
 * and its own bias. */
SYMM_API symm_result_t symm_matmul_reduce_scatter(symm_gemm_t* gemm, const symm_matmul_t* call,
                                                  symm_stream_t stream);

/* How large a workspace those two need. They read only shapes and types. */
SYMM_API symm_result_t symm_all_gather_matmul_workspace(symm_group_t* group,
                                                        const symm_matmul_t* call, uint64_t* bytes);
SYMM_API symm_result_t symm_matmul_reduce_scatter_workspace(symm_group_t* group,
                                                            const symm_matmul_t* call,
                                                            uint64_t* bytes);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* SYMM_GEMM_H_ */
