// A stand-in for cuBLASLt, on the simulated driver's streams:
//
//   D = d_scale * (alpha * (a_scale * op(A)) (B * b_scale) + beta * C + bias)
//
// Matrices are stored by columns. It refuses attributes that it would otherwise ignore, shapes that
// do not fit, and pointers less aligned than cuBLASLt requires or than the plan was promised.

#include <cublasLt.h>
#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

#include "platform/environment.h"
#include "tests/support/reference.h"

namespace symm::simulated {
namespace {

struct Layout {
  double At(const void* values, uint64_t row, uint64_t column) const {
    uint32_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(values) + Offset(row, column),
                test::SizeOf(type));
    return test::Decode(type, bits);
  }
  void Set(void* values, uint64_t row, uint64_t column, double value) const {
    const uint32_t bits = test::Encode(type, value);
    std::memcpy(static_cast<std::byte*>(values) + Offset(row, column), &bits, test::SizeOf(type));
  }
  uint64_t Offset(uint64_t row, uint64_t column) const {
    return (column * stride + row) * test::SizeOf(type);
  }

  DataType type;
  uint64_t rows;
  uint64_t columns;
  uint64_t stride;
};

struct Scale {
  double At(uint64_t index) const {
    if (values == nullptr) return 1;
    return values[mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F ? index : 0];
  }

  const float* values = nullptr;
  cublasLtMatmulMatrixScale_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
};

struct Description {
  cublasOperation_t operation = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  cudaDataType_t bias_type = CUDA_R_32F;
  const void* bias = nullptr;
  int8_t fast = 0;
  Scale a, b, d;
};

// Of A, B, C and D. A preference holds them, and hands them on to the algorithm.
using Alignments = std::array<uint32_t, 4>;

DataType TypeOf(cudaDataType_t type) {
  switch (type) {
    case CUDA_R_16F:
      return DataType::kFloat16;
    case CUDA_R_16BF:
      return DataType::kBfloat16;
    case CUDA_R_8F_E4M3:
      return DataType::kFloat8E4M3;
    case CUDA_R_8F_E5M2:
      return DataType::kFloat8E5M2;
    default:
      return DataType::kFloat32;
  }
}

template <typename T>
T& As(void* handle) {
  return *static_cast<T*>(handle);
}

template <typename Handle, typename T>
cublasStatus_t Create(Handle* handle, const T& value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Destroy(void* handle) {
  delete static_cast<T*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Assign(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

bool Aligned(const void* pointer, uintptr_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

struct Job {
  bool transposed() const { return how.operation == CUBLAS_OP_T; }

  bool IsValid(const Alignments& promised) const {
    return (transposed() ? a_layout.columns : a_layout.rows) == d_layout.rows &&
           (transposed() ? a_layout.rows : a_layout.columns) == b_layout.rows &&
           b_layout.columns == d_layout.columns && Aligned(a, promised[0]) &&
           Aligned(b, promised[1]) && Aligned(c, promised[2]) && Aligned(d, promised[3]) &&
           Aligned(how.a.values, 16) && Aligned(how.b.values, 16) && Aligned(how.d.values, 16);
  }

  void Run() const {
    const Layout bias{TypeOf(how.bias_type), d_layout.rows, 1, d_layout.rows};
    for (uint64_t j = 0; j < d_layout.columns; ++j) {
      for (uint64_t i = 0; i < d_layout.rows; ++i) {
        double value = 0;
        for (uint64_t k = 0; k < b_layout.rows; ++k)
          value +=
              (transposed() ? a_layout.At(a, k, i) : a_layout.At(a, i, k)) * b_layout.At(b, k, j);
        value *= alpha * how.a.At(i) * how.b.At(j);
        if (beta != 0) value += beta * c_layout.At(c, i, j);
        if (how.epilogue == CUBLASLT_EPILOGUE_BIAS) value += bias.At(how.bias, i, 0);
        d_layout.Set(d, i, j, value * how.d.At(0));
      }
    }
  }

  Description how;
  float alpha, beta;
  const void *a, *b, *c;
  void* d;
  Layout a_layout, b_layout, c_layout, d_layout;
};

// The job runs once, so it cannot be captured in a graph.
cublasStatus_t Submit(const Job& job, CUstream stream) {
  static const auto kLaunch = reinterpret_cast<decltype(&cuLaunchHostFunc)>(
      dlsym(dlopen(std::getenv(env::kCudaDriver), RTLD_NOW | RTLD_NOLOAD), "cuLaunchHostFunc"));
  auto owned = std::make_unique<Job>(job);
  const auto run = [](void* given) { std::unique_ptr<Job>(static_cast<Job*>(given))->Run(); };
  if (kLaunch == nullptr || kLaunch(stream, run, owned.get()) != CUDA_SUCCESS)
    return CUBLAS_STATUS_EXECUTION_FAILED;
  std::ignore = owned.release();
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are not our style.
#pragma GCC visibility push(default)
extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return Create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return Destroy<int>(handle); }

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "a failure";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  if (std::cmp_less(stride, rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return Create(layout, Layout{TypeOf(type), rows, columns, static_cast<uint64_t>(stride)});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description,
                                        cublasComputeType_t /*compute*/, cudaDataType_t scale) {
  return scale == CUDA_R_32F ? Create(description, Description{}) : CUBLAS_STATUS_NOT_SUPPORTED;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  return Destroy<Description>(description);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  auto& how = As<Description>(description);
  const auto set = [&](auto& field) { return Assign(field, value, bytes); };
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return set(how.operation);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return set(how.epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:
      return set(how.bias_type);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return set(how.bias);
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
      return set(how.fast);
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE:
      return set(how.a.mode);
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE:
      return set(how.b.mode);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
      return set(how.a.values);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
      return set(how.b.values);
    case CUBLASLT_MATMUL_DESC_D_SCALE_POINTER:
      return set(how.d.values);
    default:
      return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return Create(preference, Alignments{256, 256, 256, 256});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Destroy<Alignments>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return CUBLAS_STATUS_SUCCESS;
  auto& alignments = As<Alignments>(preference);
  const size_t matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return matrix < alignments.size() ? Assign(alignments[matrix], value, bytes)
                                    : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*description*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  std::memcpy(&results->algo, preference, sizeof(Alignments));
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t /*workspace_bytes*/, cudaStream_t stream) {
  const Job job{.how = As<Description>(description),
                .alpha = *static_cast<const float*>(alpha),
                .beta = *static_cast<const float*>(beta),
                .a = a,
                .b = b,
                .c = c,
                .d = d,
                .a_layout = As<Layout>(a_layout),
                .b_layout = As<Layout>(b_layout),
                .c_layout = As<Layout>(c_layout),
                .d_layout = As<Layout>(d_layout)};
  Alignments promised{};
  std::memcpy(promised.data(), algo, sizeof(promised));
  if (!job.IsValid(promised) || !Aligned(workspace, 256)) return CUBLAS_STATUS_INVALID_VALUE;
  return Submit(job, stream);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace symm::simulated
