// A user's kernel with a bug.

#undef NDEBUG
#include <cassert>

extern "C" __global__ void fail_an_assertion() { assert(threadIdx.x > 0); }
