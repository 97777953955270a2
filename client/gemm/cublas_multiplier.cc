// Products on a GPU. cuBLASLt stores by columns, so it is given the transposed problem: its first
// factor is our B, and its second our A.

#include <symm/gemm.h>

#include <array>
#include <map>

#include "client/gemm/cublas.h"
#include "client/gemm/errors.h"
#include "client/gemm/multiplier.h"
#include "platform/gpu/cuda_driver.h"
#include "proto/abi/names.h"

namespace symm::gemm {
namespace {

using abi::DataType;

constexpr size_t kMaxPlans = 1024;

template <typename Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, cublasStatus_t (*)(Pointer)>;

cudaDataType_t ToCuda(DataType type) {
  switch (type) {
    case DataType::kFloat16:
      return CUDA_R_16F;
    case DataType::kBfloat16:
      return CUDA_R_16BF;
    case DataType::kFloat8E4M3:
      return CUDA_R_8F_E4M3;
    case DataType::kFloat8E5M2:
      return CUDA_R_8F_E5M2;
    default:
      return CUDA_R_32F;
  }
}

Owned<cublasLtMatrixLayout_t> LayoutOf(DataType type, uint64_t rows, uint64_t columns,
                                       uint64_t stride) {
  cublasLtMatrixLayout_t layout = nullptr;
  SYMM_LT(cublasLtMatrixLayoutCreate, &layout, ToCuda(type), rows, columns,
          static_cast<int64_t>(stride));
  return {layout, Cublas::Get().cublasLtMatrixLayoutDestroy};
}

// Of B, A and the output, in bytes.
using Alignments = std::array<uint32_t, 3>;

Alignments AlignmentsOf(const Product& product) {
  const auto of = [](const void* one, const void* other = nullptr) {
    const uintptr_t bits =
        reinterpret_cast<uintptr_t>(one) | reinterpret_cast<uintptr_t>(other) | 256;
    return static_cast<uint32_t>(bits & -bits);
  };
  return {of(product.b), of(product.a), of(product.output, product.bias)};
}

class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Product& product) : handle_(handle) {
    const Shape& shape = product.shape;
    const bool by_columns = (shape.flags & SYMM_PRODUCT_COLUMN_MAJOR) != 0;
    first_ = LayoutOf(shape.b_type, by_columns ? shape.k : shape.n, by_columns ? shape.n : shape.k,
                      shape.b_stride);
    second_ = LayoutOf(shape.a_type, shape.k, shape.m, shape.k);
    output_ = LayoutOf(shape.output_type, shape.n, shape.m, shape.n);
    // It is never read if it is an 8-bit float, which cuBLASLt does not take for it.
    addend_ =
        LayoutOf(ElementBytes(shape.output_type) == 1 ? DataType::kBfloat16 : shape.output_type,
                 shape.n, shape.m, shape.n);

    const bool tf32 = shape.a_type == DataType::kFloat32 && (shape.flags & SYMM_PRODUCT_TF32) != 0;
    cublasLtMatmulDesc_t description = nullptr;
    SYMM_LT(cublasLtMatmulDescCreate, &description,
            tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    description_.reset(description);
    Set(CUBLASLT_MATMUL_DESC_TRANSA, by_columns ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (shape.bias_type != DataType::kNone) {
      Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      Set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, ToCuda(shape.bias_type));
    }
    if (ElementBytes(shape.a_type) == 1 && (shape.flags & SYMM_PRODUCT_FAST_ACCUMULATE) != 0)
      Set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    if (shape.scales_by_row) {
      Set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
      Set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    }
    Point(product);
    Choose(product);
  }

  void Launch(const Product& product, void* workspace, symm_stream_t stream) const {
    const float alpha = 1;
    const float beta = product.shape.accumulates ? 1 : 0;
    Point(product);
    SYMM_LT(cublasLtMatmul, handle_, description_.get(), &alpha, product.b, first_.get(), product.a,
            second_.get(), &beta,
            ElementBytes(product.shape.output_type) == 1 ? nullptr : product.output, addend_.get(),
            product.output, output_.get(), &choice_.algo, workspace, kCublasBytesPerLane,
            static_cast<cudaStream_t>(stream));
  }

 private:
  template <typename T>
  void Set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    SYMM_LT(cublasLtMatmulDescSetAttribute, description_.get(), attribute,
            static_cast<const void*>(&value), sizeof(T));
  }

  void Point(const Product& product) const {
    Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.b_scale);
    Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.a_scale);
    Set(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, product.output_scale);
  }

  void Choose(const Product& product) {
    cublasLtMatmulPreference_t preference = nullptr;
    SYMM_LT(cublasLtMatmulPreferenceCreate, &preference);
    const Owned<cublasLtMatmulPreference_t> owner(preference,
                                                  Cublas::Get().cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      SYMM_LT(cublasLtMatmulPreferenceSetAttribute, preference, attribute, &value, sizeof(value));
    };
    const Alignments alignments = AlignmentsOf(product);
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kCublasBytesPerLane);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[2]);
    int found = 0;
    const cublasStatus_t status = Cublas::Get().cublasLtMatmulAlgoGetHeuristic(
        handle_, description_.get(), first_.get(), second_.get(), addend_.get(), output_.get(),
        preference, 1, &choice_, &found);
    if (status == CUBLAS_STATUS_SUCCESS && found > 0) return;
    const Shape& shape = product.shape;
    Throw(SYMM_ERROR_UNSUPPORTED,
          "cuBLASLt cannot multiply %d x %d %s by %d x %d %s into %s%s%s on this GPU", shape.m,
          shape.k, NameOf(shape.a_type), shape.k, shape.n, NameOf(shape.b_type),
          NameOf(shape.output_type), shape.scales_by_row ? ", with scales by row" : "",
          product.bias != nullptr ? ", with a bias" : "");
  }

  cublasLtHandle_t handle_;
  Owned<cublasLtMatmulDesc_t> description_{nullptr, Cublas::Get().cublasLtMatmulDescDestroy};
  Owned<cublasLtMatrixLayout_t> first_{nullptr, nullptr};
  Owned<cublasLtMatrixLayout_t> second_{nullptr, nullptr};
  Owned<cublasLtMatrixLayout_t> addend_{nullptr, nullptr};
  Owned<cublasLtMatrixLayout_t> output_{nullptr, nullptr};
  cublasLtMatmulHeuristicResult_t choice_{};
};

class CublasMultiplier final : public Multiplier {
 public:
  CublasMultiplier(int ordinal, std::byte* workspace)
      : cuda_(*Must(SYMM_ERROR_UNAVAILABLE, CudaDriver::Load())), workspace_(workspace) {
    // libsymm keeps the context retained for as long as the process lasts.
    CUdevice device = 0;
    Must(SYMM_ERROR_SYSTEM, SYMM_CU(cuda_, cuDeviceGet, &device, ordinal));
    Must(SYMM_ERROR_SYSTEM, SYMM_CU(cuda_, cuDevicePrimaryCtxRetain, &context_, device));
    cuda_.cuDevicePrimaryCtxRelease(device);
    const ScopedSetUp scope(cuda_, context_);
    SYMM_LT(cublasLtCreate, &handle_);
  }
  CublasMultiplier(const CublasMultiplier&) = delete;
  CublasMultiplier& operator=(const CublasMultiplier&) = delete;
  ~CublasMultiplier() override {
    const ScopedSetUp scope(cuda_, context_);
    cublas_.cublasLtDestroy(handle_);
  }

  void Prepare(const Product& product) override {
    const ScopedContext scope(cuda_, context_);
    PlanFor(product);
  }

  void Launch(const Product& product, int lane, symm_stream_t stream) override {
    const ScopedContext scope(cuda_, context_);
    PlanFor(product).Launch(product, workspace_ + lane * kCublasBytesPerLane, stream);
  }

 private:
  const Plan& PlanFor(const Product& product) {
    if (plans_.size() >= kMaxPlans) plans_.clear();
    return plans_.try_emplace({product.shape, AlignmentsOf(product)}, handle_, product)
        .first->second;
  }

  const Cublas& cublas_ = Cublas::Get();
  const CudaDriver& cuda_;
  std::byte* const workspace_;
  CUcontext context_ = nullptr;
  cublasLtHandle_t handle_ = nullptr;
  std::map<std::pair<Shape, Alignments>, Plan> plans_;
};

}  // namespace

std::unique_ptr<Multiplier> NewCublasMultiplier(int device, std::byte* workspace) {
  return std::make_unique<CublasMultiplier>(device, workspace);
}

}  // namespace symm::gemm
