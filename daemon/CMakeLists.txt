symm_library(symm_daemon_core
  SOURCES core/number_set.cc core/registry.cc core/validation.cc
          core/clients/client_table.cc core/clients/quotas.cc
          core/groups/formation.cc core/groups/formation_table.cc core/groups/group.cc
          core/groups/group_table.cc core/groups/requests.cc
          core/groups/shrink.cc core/groups/splits.cc core/groups/withdrawal.cc
          core/inspect/activity.cc core/inspect/diagnosis.cc core/inspect/listing.cc
          core/inspect/call_comparison.cc core/inspect/group_history.cc core/inspect/histories.cc
          core/inspect/stragglers.cc core/inspect/traffic.cc core/inspect/watchers.cc
          core/replication/multicast_relay.cc core/replication/peers.cc
          core/replication/replica.cc core/replication/replicator.cc
          core/restart/recovery.cc
          core/retained/retained_buffers.cc
          core/windows/exports.cc core/windows/multicast_set_up.cc core/windows/multicast_table.cc
          core/windows/rendezvous.cc core/windows/rendezvous_table.cc core/windows/requests.cc
          core/windows/window_table.cc
  FOLDERS core
  USES symm_cluster_messages symm_proto)

symm_library(symm_daemon_multicast
  SOURCES multicast/allocator.cc multicast/driver_object.cc
  FOLDERS multicast
  USES symm_daemon_core)

# The part of rpc/ that links no gRPC, for the fuzzer.
symm_library(symm_daemon_channel
  SOURCES rpc/acceptor.cc rpc/channel_server.cc rpc/closer.cc
          rpc/event_loop.cc rpc/gate.cc rpc/interrupt_timer.cc
          rpc/state_file.cc
  FOLDERS rpc
  USES symm_daemon_core spdlog::spdlog)

symm_library(symm_daemon_rpc
  SOURCES rpc/grpc/grpc_relay.cc rpc/grpc/grpc_server.cc
          rpc/grpc/stream_meter.cc
  FOLDERS rpc
  USES symm_daemon_channel symm_service gRPC::grpc++_reflection)

include(cluster/targets.cmake)
include(service/targets.cmake)

get_directory_property(targets BUILDSYSTEM_TARGETS)
symm_optimise_lightly(${targets})
target_compile_options(symmd PRIVATE -O0)  # Most of it is CLI11.
