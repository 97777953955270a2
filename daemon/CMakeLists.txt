symm_library(symm_daemon_core
  SOURCES core/activity.cc core/diagnosis.cc core/formation.cc core/group.cc core/group_restart.cc
          core/listing.cc core/multicast.cc core/quotas.cc core/registry.cc core/registry_groups.cc
          core/registry_restart.cc core/registry_retained.cc core/registry_windows.cc
          core/rendezvous.cc core/shrink.cc core/split.cc core/validation.cc core/vault.cc
          core/watchers.cc
  FOLDERS core
  USES symm_proto)

symm_library(symm_daemon_multicast
  SOURCES multicast/driver_object.cc multicast/workshop.cc
  FOLDERS multicast
  USES symm_daemon_core)

symm_library(symm_daemon_rpc
  SOURCES rpc/channel_server.cc rpc/event_loop.cc rpc/grpc_server.cc rpc/ledger.cc
          rpc/transport.cc
  FOLDERS rpc
  USES symm_daemon_multicast symm_service spdlog::spdlog ${SYMM_GRPC_REFLECTION})

include(service/targets.cmake)
