symm_library(symm_daemon_core
  SOURCES core/formation.cc core/group.cc core/listing.cc core/multicast.cc core/registry.cc
          core/rendezvous.cc core/split.cc core/validation.cc
  FOLDERS core
  USES symm_proto)

symm_library(symm_daemon_multicast
  SOURCES multicast/driver_object.cc multicast/workshop.cc
  FOLDERS multicast
  USES symm_daemon_core)

symm_library(symm_daemon_rpc
  SOURCES rpc/channel_server.cc rpc/event_loop.cc rpc/grpc_server.cc rpc/runtime_dir.cc rpc/serve.cc
  FOLDERS rpc
  USES symm_daemon_multicast symm_service spdlog::spdlog ${SYMM_GRPC_REFLECTION})

add_executable(symmd main.cc)
target_link_libraries(symmd PRIVATE symm_daemon_rpc CLI11::CLI11 symm_warnings)
