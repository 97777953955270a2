# The benchmarks that are programs. docs/benchmarks.md describes them.

foreach(program daemon_scale history_cost host_cost straggler_rank suspend_cost window_scaling)
  add_executable(${program} bench/programs/${program}.cc)
  target_link_libraries(${program} PRIVATE symm_test_api symm_warnings)
  add_dependencies(${program} symmctl symmd)
endforeach()
target_compile_options(host_cost PRIVATE -O2)
if(TARGET nccl_time)
  target_compile_options(nccl_time PRIVATE -O2)
endif()

add_executable(cluster_scale bench/programs/cluster_scale.cc)
target_link_libraries(cluster_scale PRIVATE symm_test_rack symm_warnings)

add_library(flashinfer_share MODULE bench/programs/flashinfer_share.cc)
target_link_libraries(flashinfer_share PRIVATE ${CMAKE_DL_LIBS} symm_cuda_headers symm_warnings)
set_target_properties(flashinfer_share PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
