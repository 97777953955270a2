// NCCL's functions, without the prefix. They throw where NCCL returns an error.
#pragma once

#include "client/nccl/abi.h"

namespace symm::nccl {

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are parts of declarations.
#define SYMM_NCCL_DECLARE(name, parameters, arguments) NcclResult name parameters;
#define SYMM_NCCL_DECLARE_COLLECTIVE(name, parameters, arguments) \
  NcclResult name SYMM_NCCL_AND_CONFIG parameters;
// NOLINTEND(bugprone-macro-parentheses)
SYMM_NCCL_FUNCTIONS(SYMM_NCCL_DECLARE)
SYMM_NCCL_FORWARDED(SYMM_NCCL_DECLARE)
SYMM_NCCL_COLLECTIVES(SYMM_NCCL_DECLARE_COLLECTIVE)

}  // namespace symm::nccl
