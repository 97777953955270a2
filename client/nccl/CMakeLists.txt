# Both go in lib/nccl, off the default library path. The adapter calls only libsymm's C ABI.
symm_library(symm_nccl_static
  SOURCES api/adapter.cc api/collectives.cc api/creation.cc api/lifetime.cc api/memory.cc
          bootstrap/client.cc bootstrap/endpoint.cc bootstrap/process_server.cc bootstrap/server.cc
          communicator/communicator.cc communicator/config.cc communicator/errors.cc
          communicator/gpu_context.cc communicator/process.cc communicator/unique_id.cc
          handover/handover.cc handover/join_attempt.cc handover/real_communicator.cc
          handover/real_nccl.cc
          launch/batch.cc launch/call.cc launch/schedule.cc launch/set_up.cc
  USES symm_platform absl::flat_hash_map)
target_include_directories(symm_nccl_static PUBLIC ../include ${PROJECT_BINARY_DIR}/layers/public)

symm_shared_library(symm_nccl symm_nccl_static)
target_link_libraries(symm_nccl PRIVATE symm symm_platform absl::flat_hash_map ${CMAKE_DL_LIBS})

add_library(nccl SHARED loader.c)
target_compile_definitions(nccl PRIVATE _GNU_SOURCE SYMM_NCCL_ADAPTER="$<TARGET_SONAME_FILE_NAME:symm_nccl>")
target_link_libraries(nccl PRIVATE ${CMAKE_DL_LIBS} symm_warnings)
target_link_options(nccl PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
add_dependencies(nccl symm_nccl)
set_target_properties(nccl PROPERTIES SOVERSION 2)
set_target_properties(nccl symm_nccl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/nccl)
