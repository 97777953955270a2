// cuBLASLt, loaded at run time so that the library also loads without it.
#pragma once

#include <cublasLt.h>

// clang-format off
#define SYMM_CUBLAS_FUNCTIONS(X)                                                                  \
  X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul)               \
  X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute)      \
  X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy) X(cublasLtMatmulAlgoGetHeuristic)  \
  X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy)                            \
  X(cublasLtMatmulPreferenceSetAttribute)
// clang-format on

// Calls it, and throws an error that names the function.
#define SYMM_LT(function, ...) Cublas::Get().Check(Cublas::Get().function(__VA_ARGS__), #function)

namespace symm::gemm {

struct Cublas {
  // Throws if there is none. The table lives until the process ends.
  static const Cublas& Get();

  void Check(cublasStatus_t status, const char* function) const;

  // NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define SYMM_DECLARE(name) decltype(&::name) name = nullptr;
  SYMM_CUBLAS_FUNCTIONS(SYMM_DECLARE)
#undef SYMM_DECLARE
};

}  // namespace symm::gemm
