# The tests of `symmctl report`, and the NCCL that they give it.

add_library(simulated_nccl MODULE tools/simulated_nccl.cc)
target_link_libraries(simulated_nccl PRIVATE ${CMAKE_DL_LIBS} symm_warnings)
set_target_properties(simulated_nccl PROPERTIES CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

target_sources(symm_tests PRIVATE tools/report_test.cc)
add_dependencies(symm_tests simulated_nccl nccl)
