# Also builds on its own, against an installed symm:
#   cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(symm_examples LANGUAGES C CXX)
if(NOT TARGET symm::symm)
  find_package(symm REQUIRED)
endif()

set(in_cxx all_reduce first_all_reduce survive_a_crash)
foreach(example IN LISTS in_cxx)
  add_executable(${example} ${example}.cc)
  target_compile_features(${example} PRIVATE cxx_std_20)
endforeach()
add_executable(peer_table peer_table.c)

# Without nvcc these are plain C++, and run their kernels on the CPU.
set(with_kernels heap_copy producer_consumer ring_add two_windows)
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  # CMake knows this flag only from 3.25.2.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
foreach(example IN LISTS with_kernels)
  add_executable(${example} ${example}.cu)
  target_link_libraries(${example} PRIVATE symm::symm)
  set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  if(CMAKE_CUDA_COMPILER_LOADED)
    set_target_properties(${example} PROPERTIES CUDA_STANDARD 20)
  else()
    set_source_files_properties(${example}.cu PROPERTIES LANGUAGE CXX)
    target_compile_features(${example} PRIVATE cxx_std_20)
  endif()
endforeach()

foreach(example ${in_cxx} peer_table)
  target_link_libraries(${example} PRIVATE symm::symm $<TARGET_NAME_IF_EXISTS:symm_warnings>)
  set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

add_custom_target(tutorial)
add_dependencies(tutorial first_all_reduce ring_add survive_a_crash)
