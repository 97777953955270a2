# The tests of kernels, and of the calls that launch them.

target_sources(symm_test_support PRIVATE support/cases.cc)

target_sources(threaded_tests PRIVATE
  kernels/arithmetic_test.cc kernels/collective_test.cc kernels/failure_test.cc kernels/mailbox_test.cc
  kernels/multimem_test.cc kernels/planning_test.cc kernels/rig.cc kernels/watched_test.cc)
target_link_libraries(threaded_tests PRIVATE symm_simulated_switch)
set_source_files_properties(kernels/watched_test.cc PROPERTIES COMPILE_OPTIONS -Og
  SKIP_PRECOMPILE_HEADERS ON)

target_sources(symm_tests PRIVATE 
  calls/collective_test.cc calls/example_test.cc calls/simulated_test.cc
  calls/refusal_test.cc calls/signal_test.cc calls/transfer_test.cc
  calls/fused_test.cc calls/gemm_test.cc calls/norm_forms_test.cc calls/norm_test.cc calls/pipeline_test.cc
  calls/links_test.cc device/device_test.cc tools/bench_test.cc)
target_link_libraries(symm_tests PRIVATE symm_gemm_static)

add_executable(product_program support/product_program.cc)
target_link_libraries(product_program PRIVATE symm_gemm_static symm_test_api symm_warnings)

# Under cuBLASLt's own name, in a folder that a test puts on the library path.
add_library(simulated_cublas MODULE support/simulated/cublas.cc)
target_link_libraries(simulated_cublas PRIVATE symm_test_support symm_warnings)
target_include_directories(simulated_cublas SYSTEM PRIVATE ${SYMM_CUBLAS_INCLUDE} ${SYMM_CUDA_INCLUDE}/cccl)
target_compile_options(simulated_cublas PRIVATE -Og)
set_target_properties(simulated_cublas PROPERTIES OUTPUT_NAME cublasLt SUFFIX .so.13
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/simulated_cublas)
add_dependencies(symm_tests product_program simulated_cublas)

add_library(nvtx_recorder MODULE support/nvtx_recorder.cc)
target_link_libraries(nvtx_recorder PRIVATE symm_cuda_headers symm_warnings)
set_target_properties(nvtx_recorder PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(symm_tests nvtx_recorder)

# Beside the tests, so that they travel together.
foreach(example heap_copy producer_consumer two_windows)
  add_custom_command(OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${example}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:${example}> ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
    DEPENDS ${example})
  set_target_properties(${example} PROPERTIES BUILD_RPATH "$ORIGIN/../lib")
  list(APPEND copies ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${example})
endforeach()
add_custom_target(examples_for_tests DEPENDS ${copies})
add_dependencies(symm_tests examples_for_tests)

if(SYMM_CUDA_ARCHITECTURES MATCHES "(9.|1..)$")  # The last is sm_90 or later.
  add_test(NAME Ptx.HasMultimemAndOnlySystemScope
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/device/ptx_test.sh
            $<TARGET_PROPERTY:symm_kernels,SYMM_PTX> $<TARGET_PROPERTY:symm_test_api,SYMM_PTX>)

  add_executable(kernel_symbols device/kernel_symbols.cc)
  target_link_libraries(kernel_symbols PRIVATE symm_kernels symm_warnings)
  add_test(NAME MachineCode.HasEveryKernelAndFewSystemFences
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/device/machine_code_test.sh
            $<TARGET_PROPERTY:symm_kernels,SYMM_CUBIN> $<TARGET_FILE:kernel_symbols>)
endif()
