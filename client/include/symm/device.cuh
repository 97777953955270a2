// symm inside your own kernels. Header-only; needs C++17.
//
// Get a symm::device::Window from symm_window_get_device_handle, and pass it to the kernel by
// value. A place is named by its address on this rank, and the window translates it for a peer.
// Calls that take a scope (Thread, Warp or Block) are made by all its threads together.
//
// Apart from multimem, it all works on a CPU thread too, for host groups, with or without nvcc.
// Arguments are not checked.
#ifndef SYMM_DEVICE_CUH_
#define SYMM_DEVICE_CUH_

#include <symm/device/access.cuh>
#include <symm/device/atomics.cuh>
#include <symm/device/collectives.cuh>
#include <symm/device/multimem.cuh>
#include <symm/device/signals.cuh>

#endif  // SYMM_DEVICE_CUH_
