/* The binary interface of NCCL 2.32: what libnccl.so.2 and the adapter behind it share. */
#pragma once

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#define SYMM_NCCL_VERSION 23207

typedef enum {
  kNcclSuccess,
  kNcclCudaError,
  kNcclSystemError,
  kNcclInternalError,
  kNcclInvalidArgument,
  kNcclInvalidUsage,
  kNcclRemoteError,
  kNcclInProgress,
  kNcclTimeout
} NcclResult;

typedef struct {
  char bytes[128];
} NcclId;

#define SYMM_NCCL_REDUCTION const void *in, void *out, size_t count, int type, int op
#define SYMM_NCCL_MOVE const void *in, void *out, size_t count, int type
#define SYMM_NCCL_WHERE void *comm, void *stream

/* X(name, parameters, arguments). Handles and configurations are void*, and enums int. */
/* clang-format off */
#define SYMM_NCCL_COLLECTIVES(X)                                                                   \
  X(AllReduce, (SYMM_NCCL_REDUCTION, SYMM_NCCL_WHERE), (in, out, count, type, op, comm, stream))   \
  X(ReduceScatter, (SYMM_NCCL_REDUCTION, SYMM_NCCL_WHERE),                                         \
    (in, out, count, type, op, comm, stream))                                                      \
  X(Reduce, (SYMM_NCCL_REDUCTION, int root, SYMM_NCCL_WHERE),                                      \
    (in, out, count, type, op, root, comm, stream))                                                \
  X(AllGather, (SYMM_NCCL_MOVE, SYMM_NCCL_WHERE), (in, out, count, type, comm, stream))            \
  X(AlltoAll, (SYMM_NCCL_MOVE, SYMM_NCCL_WHERE), (in, out, count, type, comm, stream))             \
  X(Broadcast, (SYMM_NCCL_MOVE, int root, SYMM_NCCL_WHERE),                                        \
    (in, out, count, type, root, comm, stream))                                                    \
  X(Gather, (SYMM_NCCL_MOVE, int root, SYMM_NCCL_WHERE),                                           \
    (in, out, count, type, root, comm, stream))                                                    \
  X(Scatter, (SYMM_NCCL_MOVE, int root, SYMM_NCCL_WHERE),                                          \
    (in, out, count, type, root, comm, stream))

#define SYMM_NCCL_FUNCTIONS(X)                                                                     \
  X(GetUniqueId, (NcclId* id), (id))                                                               \
  X(CommInitRank, (void** made, int size, NcclId id, int rank), (made, size, id, rank))            \
  X(CommInitRankConfig, (void** made, int size, NcclId id, int rank, const void* config),          \
    (made, size, id, rank, config))                                                                \
  X(CommInitRankScalable,                                                                          \
    (void** made, int size, int rank, int count, const NcclId* ids, const void* config),           \
    (made, size, rank, count, ids, config))                                                        \
  X(CommInitAll, (void** made, int size, const int* devices), (made, size, devices))               \
  X(CommSplit, (void* comm, int color, int key, void** made, const void* config),                  \
    (comm, color, key, made, config))                                                              \
  X(CommShrink,                                                                                    \
    (void* comm, const int* ranks, int count, void** made, const void* config, int flags),         \
    (comm, ranks, count, made, config, flags))                                                     \
  X(CommGetUniqueId, (void* comm, NcclId* id), (comm, id))                                         \
  X(CommGrow, (void* comm, int size, const NcclId* id, int rank, void** made, const void* config), \
    (comm, size, id, rank, made, config))                                                          \
  X(CommFinalize, (void* comm), (comm))                                                            \
  X(CommDestroy, (void* comm), (comm))                                                             \
  X(CommAbort, (void* comm), (comm))                                                               \
  X(CommRevoke, (void* comm, int flags), (comm, flags))                                            \
  X(CommGetAsyncError, (void* comm, NcclResult* state), (comm, state))                             \
  X(CommCount, (void* comm, int* size), (comm, size))                                              \
  X(CommUserRank, (void* comm, int* rank), (comm, rank))                                           \
  X(CommCuDevice, (void* comm, int* device), (comm, device))                                       \
  X(CommMemStats, (void* comm, int which, uint64_t* value), (comm, which, value))                  \
  X(MemAlloc, (void** data, size_t bytes), (data, bytes))                                          \
  X(MemFree, (void* data), (data))                                                                 \
  X(CommRegister, (void* comm, void* data, size_t bytes, void** made), (comm, data, bytes, made))  \
  X(CommDeregister, (void* comm, void* handle), (comm, handle))                                    \
  X(CommWindowRegister, (void* comm, void* data, size_t bytes, void** made, int flags),            \
    (comm, data, bytes, made, flags))                                                              \
  X(CommWindowDeregister, (void* comm, void* window), (comm, window))                              \
  X(WinGetUserPtr, (void* comm, void* window, void** data), (comm, window, data))                  \
  X(RedOpCreatePreMulSum, (int* op, const void* scalar, int type, int residence, void* comm),      \
    (op, scalar, type, residence, comm))                                                           \
  X(RedOpDestroy, (int op, void* comm), (op, comm))                                                \
  X(Bcast, (void* data, size_t count, int type, int root, SYMM_NCCL_WHERE),                        \
    (data, count, type, root, comm, stream))                                                       \
  X(Send, (const void* in, size_t count, int type, int peer, SYMM_NCCL_WHERE),                     \
    (in, count, type, peer, comm, stream))                                                         \
  X(Recv, (void* out, size_t count, int type, int peer, SYMM_NCCL_WHERE),                          \
    (out, count, type, peer, comm, stream))                                                        \
  X(GroupStart, (void), ())                                                                        \
  X(GroupEnd, (void), ())                                                                          \
  X(GroupSimulateEnd, (void* estimate), (estimate))
/* clang-format on */

/* A collective also has a form with a configuration at the end, which is the adapter's only one. */
#define SYMM_NCCL_AND_CONFIG(...) (__VA_ARGS__, const void* config)

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are parts of declarations. */
typedef struct {
#define SYMM_NCCL_FIELD(name, parameters, arguments) NcclResult(*name) parameters;
#define SYMM_NCCL_COLLECTIVE_FIELD(name, parameters, arguments) \
  NcclResult(*name) SYMM_NCCL_AND_CONFIG parameters;
  SYMM_NCCL_FUNCTIONS(SYMM_NCCL_FIELD)
  SYMM_NCCL_COLLECTIVES(SYMM_NCCL_COLLECTIVE_FIELD)
  const char* (*last_error)(void);
  const char* (*with_cause)(int result, const char* text);
  NcclResult (*refuse)(const char* function, const char* feature);
} NcclAdapter;
/* NOLINTEND(bugprone-macro-parentheses) */
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */
