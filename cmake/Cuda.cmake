# Kernels are compiled to a fat binary, embedded, and loaded through the driver. Only the examples
# link the CUDA runtime.

find_program(SYMM_NVCC nvcc
  HINTS ${PROJECT_SOURCE_DIR}/.deps/cuda/nvidia/cu13 ENV CUDA_HOME
  PATHS /usr/local/cuda
  PATH_SUFFIXES bin nvidia/cu13/bin)
if(NOT SYMM_NVCC)
  message(FATAL_ERROR "nvcc was not found. Run `tools/dev setup`, or pass -DSYMM_NVCC=PATH.")
endif()
execute_process(COMMAND ${SYMM_NVCC} --version OUTPUT_VARIABLE nvcc_banner)
if(NOT nvcc_banner MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 13)
  message(FATAL_ERROR "${SYMM_NVCC} is older than CUDA 13. Run `tools/dev setup`.")
endif()
file(REAL_PATH ${SYMM_NVCC} nvcc_path)
get_filename_component(nvcc_folder ${nvcc_path} DIRECTORY)
find_path(SYMM_CUDA_INCLUDE cuda.h HINTS ${nvcc_folder}/../include REQUIRED)

# For the examples, which use CMake's own CUDA support as a user would. PTX serves any later GPU.
if(SYMM_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_COMPILER ${nvcc_path})
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  list(GET SYMM_CUDA_ARCHITECTURES 0 CMAKE_CUDA_ARCHITECTURES)
else()
  set(CMAKE_CUDA_COMPILER NOTFOUND)
endif()
if(NOT EXISTS ${nvcc_folder}/../lib64)  # NVIDIA's wheels have lib/, where their nvcc does not look.
  set(CMAKE_CUDA_FLAGS_INIT "-L\"${nvcc_folder}/../lib\"")
endif()

add_library(symm_cuda_headers INTERFACE)
target_include_directories(symm_cuda_headers SYSTEM INTERFACE ${SYMM_CUDA_INCLUDE})

# Compiles `source` with `target`'s include paths, and defines `symbol` in `target` as the image:
#   extern "C" const char symbol[];
# With no architectures, that is an empty string.
# The target's SYMM_PTX and SYMM_CUBIN properties are the paths of the last architecture's code.
function(symm_embed_kernels target symbol source)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.fatbin)
  if(NOT SYMM_CUDA_ARCHITECTURES)
    set(image /dev/null)
  endif()
  set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embed.c.in ${wrapper} @ONLY)
  target_sources(${target} PRIVATE ${wrapper})
  if(NOT SYMM_CUDA_ARCHITECTURES)
    return()
  endif()
  set_source_files_properties(${wrapper} PROPERTIES OBJECT_DEPENDS ${image})

  # Most of the build waits for this, so it takes every core that its architectures can use.
  # The limit on registers is for functions that kernels call through a pointer.
  set(flags --threads 0 -std=c++20 -O3 -fmad=false -maxrregcount=64 --expt-relaxed-constexpr
            -ccbin ${CMAKE_CXX_COMPILER})
  foreach(architecture IN LISTS SYMM_CUDA_ARCHITECTURES)
    # No kernel needs more than sm_90 offers, so later GPUs share its PTX, which takes longest to make.
    set(ptx ${architecture})
    if(ptx GREATER 90)
      set(ptx 90)
    endif()
    list(APPEND flags -gencode arch=compute_${ptx},code=sm_${architecture})
    list(APPEND all_ptx ${ptx})
    set(last ${architecture})
  endforeach()
  # PTX of the last one lets the driver compile for newer GPUs.
  list(APPEND flags -gencode arch=compute_${ptx},code=compute_${ptx})
  if(SYMM_WARNINGS_AS_ERRORS)
    list(APPEND flags -Werror all-warnings)
  endif()

  set(kept ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.parts)
  file(MAKE_DIRECTORY ${kept})
  get_filename_component(stem ${source} NAME_WE)
  list(REMOVE_DUPLICATES all_ptx)
  list(LENGTH all_ptx count)
  if(count GREATER 1)
    string(APPEND stem .compute_${ptx})
  endif()
  set_target_properties(${target} PROPERTIES SYMM_PTX ${kept}/${stem}.ptx
                                             SYMM_CUBIN ${kept}/${stem}.sm_${last}.cubin)
  add_custom_command(OUTPUT ${image}
    COMMAND ${nvcc_path} -fatbin ${flags} --keep --keep-dir ${kept} -MD -MF ${image}.d -o ${image}
            "-I$<JOIN:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,;-I>"
            ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source}
    DEPFILE ${image}.d
    COMMENT "Compiling ${source} for ${SYMM_CUDA_ARCHITECTURES}"
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()
