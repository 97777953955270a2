symm_library(symm_platform
  SOURCES gpu/cuda_driver.cc fork_guard.cc launch.cc gpu/nvml.cc process.cc gpu/shareable_handle.cc
          shared_memory.cc status.cc text.cc text_file.cc unix_socket.cc
  USES symm_cuda_headers absl::cleanup absl::flat_hash_map absl::status absl::statusor
       absl::str_format absl::strings absl::time Threads::Threads ${CMAKE_DL_LIBS})

# NVML is loaded at run time. Some toolkits lack its header, which then comes from NVIDIA's wheel.
find_path(SYMM_NVML_INCLUDE nvml.h
  HINTS ${SYMM_CUDA_INCLUDE} ${PROJECT_SOURCE_DIR}/.deps/nvml
  PATH_SUFFIXES nvidia/cu13/include)
if(NOT SYMM_NVML_INCLUDE)
  message(FATAL_ERROR "nvml.h was not found. Run `tools/dev setup`, or pass -DSYMM_NVML_INCLUDE=DIR.")
endif()
add_library(symm_nvml_header INTERFACE)
target_include_directories(symm_nvml_header SYSTEM INTERFACE ${SYMM_NVML_INCLUDE})
target_link_libraries(symm_platform PRIVATE symm_nvml_header)
