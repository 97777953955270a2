// The seam to what multiplies matrices.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <symm/core.hpp>

#include "proto/abi/fingerprint.h"

namespace symm::gemm {

// All that decides how a product is made. A and the output are packed by rows.
struct Shape {
  uint64_t m;
  uint64_t n;
  uint64_t k;
  uint64_t b_stride;
  abi::DataType a_type;
  abi::DataType b_type;
  abi::DataType output_type;
  abi::DataType bias_type;  // kNone without one.
  uint32_t flags;           // SYMM_PRODUCT_ ones.
  bool scales_by_row;
  bool accumulates;  // Into what the output holds.

  auto operator<=>(const Shape&) const = default;
};

struct Product {
  Shape shape;
  const std::byte* a;
  const std::byte* b;
  std::byte* output;
  const std::byte* bias;
  const float* a_scale;  // Each may be null.
  const float* b_scale;
  const float* output_scale;
};

// Errors are thrown as symm::Exception. One call at a time.
class Multiplier {
 public:
  virtual ~Multiplier() = default;

  // Refuses what Launch would.
  virtual void Prepare(const Product& product) = 0;
  virtual void Launch(const Product& product, int lane, symm_stream_t stream) = 0;
};

// What cuBLASLt's documentation recommends for sm_90 and later.
inline constexpr uint64_t kCublasBytesPerLane = 32 << 20;

// `workspace` has kCublasBytesPerLane for each lane.
std::unique_ptr<Multiplier> NewCublasMultiplier(int device, std::byte* workspace);
std::unique_ptr<Multiplier> NewHostMultiplier();

}  // namespace symm::gemm
