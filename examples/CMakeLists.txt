# Also builds on its own, against an installed symm:
#   cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(symm_examples LANGUAGES C CXX)
if(NOT TARGET symm::symm)
  find_package(symm REQUIRED)
endif()

add_executable(all_reduce all_reduce.cc)
target_compile_features(all_reduce PRIVATE cxx_std_20)
add_executable(peer_table peer_table.c)

foreach(example all_reduce peer_table)
  target_link_libraries(${example} PRIVATE symm::symm $<TARGET_NAME_IF_EXISTS:symm_warnings>)
  set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
