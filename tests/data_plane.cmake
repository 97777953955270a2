# The tests of kernels, and of the calls that launch them.

target_sources(threaded_tests PRIVATE
  kernels/all_reduce_test.cc kernels/failure_test.cc kernels/planning_test.cc kernels/rig.cc
  kernels/watched_test.cc)
set_source_files_properties(kernels/watched_test.cc PROPERTIES COMPILE_OPTIONS -Og)

target_sources(symm_tests PRIVATE calls/collective_test.cc calls/refusal_test.cc)
