/* What a kernel needs to know of a group and a window. Pass them by value. */
#ifndef SYMM_DEVICE_HANDLES_H_
#define SYMM_DEVICE_HANDLES_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include <stdint.h>

#define SYMM_NO_DEADLINE UINT64_MAX
#define SYMM_ANY_RANK (-1)

typedef struct symm_device_group {
  int32_t rank;
  int32_t size;
  /* For waits made through this copy: 0 follows the group's timeout. May be SYMM_NO_DEADLINE. */
  uint64_t timeout_ns;
  const uint64_t* boards; /* These two are the library's. */
  void* status;
} symm_device_group_t;

typedef struct symm_device_window {
  symm_device_group_t group;
  void* data;
  uint64_t bytes;
  const uint64_t* peers;
  void* pad;
  uint64_t pad_bytes;
  const uint64_t* pads;
  void* multicast; /* NULL if it has no multicast address. */
} symm_device_window_t;
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* SYMM_DEVICE_HANDLES_H_ */
