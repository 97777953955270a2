/* What the GPUs are, and how they are joined. GPUs are CUDA ordinals. Nothing here creates a
 * context or needs the daemon. <symm/symm.h> has the rules that every call follows. */
#ifndef SYMM_TOPOLOGY_H_
#define SYMM_TOPOLOGY_H_

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <symm/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NVLinks are counted by NVML, once for the process. Without it the counts are -1. */
typedef struct symm_gpu_info {
  size_t struct_size;
  char uuid[48]; /* As nvidia-smi and symmctl show it. */
  char name[128];
  int32_t multicast; /* Whether the GPU supports it. symm_group_info_t says if a group has it. */
  int32_t nvlinks;   /* That are active. */
  int32_t switch_nvlinks; /* Those of them that go to an NVSwitch. */
} symm_gpu_info_t;

typedef struct symm_link_info {
  size_t struct_size;
  int32_t peer_access; /* Whether `from` can address the memory of `to`, as a group needs. */
  int32_t nvlinks;     /* That can carry traffic between them; 0 for PCIe. */
  int32_t switch_nvlinks;
  int32_t native_atomics; /* Whether its atomics on that memory are indivisible. */
} symm_link_info_t;

SYMM_API symm_result_t symm_gpu_get_info(int gpu, symm_gpu_info_t* info);
SYMM_API symm_result_t symm_link_get_info(int from, int to, symm_link_info_t* info);

/* Tries to make a fabric handle. SYMM_ERROR_UNSUPPORTED if the GPU has none;
 * SYMM_ERROR_PERMISSION if this process has no IMEX channel. */
SYMM_API symm_result_t symm_gpu_probe_fabric(int gpu);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* SYMM_TOPOLOGY_H_ */
