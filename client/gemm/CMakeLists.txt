# cuBLASLt is loaded at run time. Its header comes from the toolkit, or else from NVIDIA's wheel.
find_path(SYMM_CUBLAS_INCLUDE cublasLt.h
  HINTS ${SYMM_CUDA_INCLUDE} ${PROJECT_SOURCE_DIR}/.deps/cublas
  PATH_SUFFIXES nvidia/cu13/include)
if(NOT SYMM_CUBLAS_INCLUDE)
  message(FATAL_ERROR "cublasLt.h was not found. Run `tools/dev setup`, or pass -DSYMM_CUBLAS_INCLUDE=DIR.")
endif()

# It calls only libsymm's C ABI. From the kernels it takes the float formats, which are headers.
symm_library(symm_gemm_static
  SOURCES cublas.cc cublas_multiplier.cc gemm.cc host_multiplier.cc matmul.cc
  USES symm_kernels symm_platform absl::function_ref)
target_include_directories(symm_gemm_static PUBLIC ../include)
target_include_directories(symm_gemm_static SYSTEM PRIVATE ${SYMM_CUBLAS_INCLUDE} ${SYMM_CUDA_INCLUDE}/cccl)

symm_shared_library(symm_gemm symm_gemm_static)
add_library(symm::gemm ALIAS symm_gemm)
set_target_properties(symm_gemm PROPERTIES EXPORT_NAME gemm)
target_link_libraries(symm_gemm PUBLIC symm PRIVATE symm_platform)
