#pragma once

namespace symm::shim {

// From now on, declares the segments of torch's caching allocator to symm, so that eager calls on
// its tensors need no copy. It starts CUDA. A repeat does nothing.
void DeclareSegments();

}  // namespace symm::shim
