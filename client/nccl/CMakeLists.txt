# Both go in lib/nccl, off the default library path. The adapter calls only libsymm's C ABI.
symm_library(symm_nccl_static
  SOURCES adapter.cc batch.cc call.cc collectives.cc communicator.cc config.cc creation.cc errors.cc
          gpu_context.cc lifetime.cc memory.cc process.cc schedule.cc set_up.cc staged_copy.cc unique_id.cc
  USES symm_platform absl::flat_hash_map)
target_include_directories(symm_nccl_static PUBLIC ../include ${PROJECT_BINARY_DIR}/layers/public)

symm_shared_library(symm_nccl symm_nccl_static)
target_link_libraries(symm_nccl PRIVATE symm symm_platform absl::flat_hash_map)

add_library(nccl SHARED loader.c)
target_compile_definitions(nccl PRIVATE _GNU_SOURCE SYMM_NCCL_ADAPTER="$<TARGET_SONAME_FILE_NAME:symm_nccl>")
target_link_libraries(nccl PRIVATE ${CMAKE_DL_LIBS} symm_warnings)
target_link_options(nccl PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
add_dependencies(nccl symm_nccl)
set_target_properties(nccl PROPERTIES SOVERSION 2)
set_target_properties(nccl symm_nccl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/nccl)
