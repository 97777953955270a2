# The daemon as a program: its settings, its sockets, systemd, metrics and its life cycle.

symm_library(symm_daemon_service
  SOURCES service/buffer_store.cc service/config_file.cc service/metrics.cc
          service/metrics_server.cc service/process_setup.cc service/serve.cc service/settings.cc
          service/socket_dir.cc service/sockets.cc service/systemd.cc service/tcp_address.cc
          service/upkeep.cc
  FOLDERS service
  USES symm_daemon_cluster symm_daemon_rpc)
target_include_directories(symm_daemon_service SYSTEM PRIVATE ${SYMM_SYSTEMD_INCLUDE})

add_executable(symmd main.cc)
target_link_libraries(symmd PRIVATE symm_daemon_service CLI11::CLI11 symm_warnings)
