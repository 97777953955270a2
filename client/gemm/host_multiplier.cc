// Products on the CPU, in fp32. It is there so that the same program runs without a GPU, not for
// speed.

#include <symm/gemm.h>

#include <cstring>
#include <vector>

#include "client/gemm/multiplier.h"
#include "kernels/arithmetic/float8.h"
#include "kernels/host/float16.h"

namespace symm::gemm {
namespace {

using abi::DataType;

float Read(DataType type, const std::byte* values, uint64_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, values + index * ElementBytes(type), ElementBytes(type));
  switch (type) {
    case DataType::kFloat16:
      return kernels::Float16ToFloat(static_cast<uint16_t>(bits));
    case DataType::kBfloat16:
      return kernels::Bfloat16ToFloat(static_cast<uint16_t>(bits));
    case DataType::kFloat8E4M3:
      return kernels::Float8E4M3::Widen(bits);
    case DataType::kFloat8E5M2:
      return kernels::Float8E5M2::Widen(bits);
    default:
      return std::bit_cast<float>(bits);
  }
}

void Write(DataType type, std::byte* values, uint64_t index, float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  if (type == DataType::kFloat16) bits = kernels::FloatToFloat16(value);
  if (type == DataType::kBfloat16) bits = kernels::FloatToBfloat16(value);
  if (type == DataType::kFloat8E4M3) bits = kernels::Float8E4M3::Narrow(value);
  if (type == DataType::kFloat8E5M2) bits = kernels::Float8E5M2::Narrow(value);
  std::memcpy(values + index * ElementBytes(type), &bits, ElementBytes(type));
}

// With the memory that it needs, so that running it cannot fail.
struct Job {
  explicit Job(const Product& given)
      : product(given), b(given.shape.k * given.shape.n), sums(given.shape.n) {}

  void Run() {
    const Shape& shape = product.shape;
    const bool by_columns = (shape.flags & SYMM_PRODUCT_COLUMN_MAJOR) != 0;
    for (uint64_t k = 0; k < shape.k; ++k) {
      for (uint64_t n = 0; n < shape.n; ++n) {
        b[k * shape.n + n] = Read(shape.b_type, product.b,
                                  by_columns ? n * shape.b_stride + k : k * shape.b_stride + n);
      }
    }
    for (uint64_t m = 0; m < shape.m; ++m) {
      std::ranges::fill(sums, 0.F);
      for (uint64_t k = 0; k < shape.k; ++k) {
        const float a = Read(shape.a_type, product.a, m * shape.k + k);
        for (uint64_t n = 0; n < shape.n; ++n) sums[n] += a * b[k * shape.n + n];
      }
      for (uint64_t n = 0; n < shape.n; ++n) Finish(m, n);
    }
  }

  void Finish(uint64_t m, uint64_t n) const {
    const Shape& shape = product.shape;
    float value = sums[n];
    if (product.a_scale != nullptr) {
      value *= product.a_scale[shape.scales_by_row ? m : 0] *
               product.b_scale[shape.scales_by_row ? n : 0];
    }
    if (shape.accumulates) value += Read(shape.output_type, product.output, m * shape.n + n);
    if (product.bias != nullptr) value += Read(shape.bias_type, product.bias, n);
    if (product.output_scale != nullptr) value *= *product.output_scale;
    Write(shape.output_type, product.output, m * shape.n + n, value);
  }

  const Product product;
  std::vector<float> b;
  std::vector<float> sums;
};

class HostMultiplier final : public Multiplier {
 public:
  void Prepare(const Product& /*product*/) override {}

  void Launch(const Product& product, int /*lane*/, symm_stream_t stream) override {
    auto job = std::make_unique<Job>(product);
    const auto run = [](void* owned) { std::unique_ptr<Job>(static_cast<Job*>(owned))->Run(); };
    ThrowIfFailed(symm_host_launch(run, job.get(), stream));
    std::ignore = job.release();
  }
};

}  // namespace

std::unique_ptr<Multiplier> NewHostMultiplier() { return std::make_unique<HostMultiplier>(); }

}  // namespace symm::gemm
