/* Buffers and windows. <symm/symm.h> has the rules that every call follows. */
#ifndef SYMM_MEMORY_H_
#define SYMM_MEMORY_H_

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <symm/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Buffers ---- */

/* Memory that can be shared. Its contents start undefined; its address is a multiple of 512. */
typedef struct symm_buffer symm_buffer_t;

enum {
  /* Shares its segment with no other buffer, as is anyway so above 1 MiB. Peers can reach the whole
   * segment of a buffer that they are given. */
  SYMM_BUFFER_OWN_SEGMENT = 1
};

typedef struct {
  size_t struct_size;
  void* data;
  uint64_t bytes;
  int32_t device;
} symm_buffer_info_t;

/* Allocating and freeing are local, and never wait for a peer. */
SYMM_API symm_result_t symm_buffer_allocate(symm_client_t* client, int device, uint64_t bytes,
                                            uint32_t flags, symm_buffer_t** buffer);
/* The memory stays until `stream` has passed this point and every rank has released its windows. */
SYMM_API symm_result_t symm_buffer_free(symm_buffer_t* buffer, symm_stream_t stream);
SYMM_API symm_result_t symm_buffer_get_info(symm_buffer_t* buffer, symm_buffer_info_t* info);

/* ---- Windows ---- */

/* A buffer on every rank of a group, each of which can address all of them. */
typedef struct symm_window symm_window_t;
typedef struct symm_pending_window symm_pending_window_t;

/* A table has an address for each rank, valid in this process. It translates only its own window:
 * the distances between peers differ from one window to the next. All last until the release. */
typedef struct {
  size_t struct_size;
  void* data; /* This rank's buffer: peers[rank]. */
  uint64_t bytes;
  uint64_t id;     /* As symmctl shows it. */
  uint64_t number; /* Among the group's windows, from 1, as errors show it. */
  const uint64_t* peers;
  const uint64_t* peers_on_device;
  /* A signal pad on each rank, outside the buffer. It starts zeroed; collectives never touch it. */
  uint64_t pad_bytes;
  const uint64_t* pads;
  const uint64_t* pads_on_device;
} symm_window_info_t;

/* Every rank passes a buffer of the same size, on its group's device, and the same `name` (NULL for
 * "window"). Succeeds on all ranks or on none. The buffer's contents are kept, and it may be in
 * several windows. After a failure a retry may work, unless a rank has gone or was late. */
SYMM_API symm_result_t symm_window_rendezvous(symm_group_t* group, symm_buffer_t* buffer,
                                              const char* name, symm_window_t** window);
/* As for joining. */
SYMM_API symm_result_t symm_window_rendezvous_start(symm_group_t* group, symm_buffer_t* buffer,
                                                    const char* name,
                                                    symm_pending_window_t** pending);
SYMM_API symm_result_t symm_window_rendezvous_finish(symm_pending_window_t* pending,
                                                     symm_window_t** window);
/* Allocates a buffer that the window owns, and makes the rendezvous. If one rank cannot allocate,
 * all hear why at once. */
SYMM_API symm_result_t symm_window_allocate(symm_group_t* group, uint64_t bytes, const char* name,
                                            symm_window_t** window);
/* Says that this rank is done with the window once `stream` has passed this point and the group's
 * earlier collectives have ended. Does not wait. Not allowed in a graph capture. */
SYMM_API symm_result_t symm_window_release(symm_window_t* window, symm_stream_t stream);
SYMM_API symm_result_t symm_window_get_info(symm_window_t* window, symm_window_info_t* info);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* SYMM_MEMORY_H_ */
