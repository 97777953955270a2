find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Apart from the product, and placed so that a copy beside an installed bin/ also runs.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
set(CMAKE_BUILD_RPATH "$ORIGIN/../lib/symm")

symm_library(symm_test_support
  SOURCES support/main.cc support/programs.cc support/reference.cc
  USES symm_devices GTest::gmock)
target_include_directories(symm_test_support PUBLIC ${PROJECT_SOURCE_DIR}/client/include)

add_library(symm_test_api STATIC support/api.cc support/gpu.cc)
target_link_libraries(symm_test_api PUBLIC symm_test_support symm_static PRIVATE symm_warnings)
symm_embed_kernels(symm_test_api symm_probe_image support/probes.cu)

add_executable(rank_program support/rank_program.cc)
target_link_libraries(rank_program PRIVATE symm_test_api symm_warnings)

# Threads but no gRPC, so ThreadSanitizer can run these.
add_executable(threaded_tests
  daemon/core_test.cc platform/text_test.cc)
target_link_libraries(threaded_tests PRIVATE symm_test_support symm_daemon_core symm_warnings)

add_executable(symm_tests
  client/arguments_test.cc client/group_test.cc client/process_test.cc
  client/range_allocator_test.cc client/window_test.cc daemon/server_test.cc tools/symmctl_test.cc)
target_link_libraries(symm_tests PRIVATE symm_test_api symm_ctl symm_warnings)
add_dependencies(symm_tests rank_program symmctl symmd)

include(data_plane.cmake)

# Optimising the tests themselves would only slow the build.
foreach(target symm_test_api rank_program threaded_tests symm_tests)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

gtest_discover_tests(threaded_tests NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
  PROPERTIES LABELS threaded TIMEOUT 300)
gtest_discover_tests(symm_tests NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
if(NOT SYMM_SANITIZE)
  add_test(NAME Install.ExamplesBuildAndRunAgainstAMovedTree
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/install_test.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(Install.ExamplesBuildAndRunAgainstAMovedTree PROPERTIES TIMEOUT 300)
endif()
