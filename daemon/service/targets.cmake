# The daemon as a program: its settings, its sockets, systemd, metrics and its life cycle.

add_executable(symmd
  service/buffer_store.cc service/config_file.cc service/file_restorer.cc service/main.cc
  service/process_setup.cc service/serve.cc service/settings.cc service/socket_dir.cc
  service/sockets.cc service/systemd.cc
  service/metrics/metrics.cc service/metrics/metrics_server.cc service/metrics/tcp_address.cc)
symm_expose_folder(symmd PRIVATE service)
target_include_directories(symmd SYSTEM PRIVATE ${SYMM_SYSTEMD_INCLUDE})
target_link_libraries(symmd PRIVATE
  symm_daemon_cluster symm_daemon_multicast symm_daemon_rpc CLI11::CLI11 PkgConfig::PROMETHEUS
  symm_warnings)
