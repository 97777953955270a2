// Turns a collective's C arguments into a launch. Everything that one rank can check alone is
// checked first, so a refused call changes nothing.
#pragma once

#include "client/src/api/boundary.h"

namespace symm::client {

// For each rank, in elements.
struct GivenParts {
  const uint64_t* counts = nullptr;
  const uint64_t* offsets = nullptr;
};

struct GivenCall {
  abi::Operation operation;
  symm_operand_t input;
  symm_operand_t output;
  uint64_t count = 0;  // The columns, if there are rows.
  std::optional<uint64_t> rows = {};
  GivenParts sends = {};
  GivenParts receives = {};
  symm_dtype_t dtype = 0;
  symm_reduction_t reduction = 0;
  int32_t root = 0;
  const symm_call_options_t* options = nullptr;
  symm_stream_t stream = nullptr;
};

// `input_window` spares a look-up, if the caller already holds it.
absl::Status LaunchCollective(Member& member, const GivenCall& given,
                              const WindowObject* input_window = nullptr);

}  // namespace symm::client
