symm_library(symm_daemon_core
  SOURCES core/activity.cc core/diagnosis.cc core/exports.cc core/formation.cc core/group.cc
          core/group_nodes.cc core/group_restart.cc core/group_share.cc core/group_withdrawal.cc
          core/launches.cc core/listing.cc core/multicast.cc
          core/numbers.cc core/quotas.cc core/registry.cc core/registry_groups.cc
          core/registry_nodes.cc core/registry_restart.cc core/registry_retained.cc
          core/registry_windows.cc core/registry_withdrawal.cc core/rendezvous.cc core/shrink.cc
          core/split.cc core/validation.cc core/vault.cc core/watchers.cc
  FOLDERS core
  USES symm_cluster_messages symm_proto)

symm_library(symm_daemon_multicast
  SOURCES multicast/driver_object.cc multicast/workshop.cc
  FOLDERS multicast
  USES symm_daemon_core)

# The part of rpc/ that links no gRPC, for the fuzzer.
symm_library(symm_daemon_channel
  SOURCES rpc/acceptor.cc rpc/allowance.cc rpc/channel_server.cc rpc/closer.cc
          rpc/descriptor_kinds.cc rpc/event_loop.cc rpc/gate.cc rpc/impatience.cc rpc/ledger.cc
  FOLDERS rpc
  USES symm_daemon_core spdlog::spdlog)

symm_library(symm_daemon_rpc
  SOURCES rpc/grpc_relay.cc rpc/grpc_server.cc rpc/health_service.cc rpc/stream_meter.cc
          rpc/transport.cc
  FOLDERS rpc
  USES symm_daemon_channel symm_daemon_multicast symm_service ${SYMM_GRPC_REFLECTION})

include(cluster/targets.cmake)
include(service/targets.cmake)

get_directory_property(targets BUILDSYSTEM_TARGETS)
symm_optimise_lightly(${targets})
