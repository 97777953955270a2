# The daemon as a program: its options, its directory and its life cycle.

symm_library(symm_daemon_service
  SOURCES service/runtime_dir.cc service/serve.cc
  FOLDERS service
  USES symm_daemon_rpc)

add_executable(symmd main.cc)
target_link_libraries(symmd PRIVATE symm_daemon_service CLI11::CLI11 symm_warnings)
