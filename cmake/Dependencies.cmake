# Libraries from the distribution. `tools/dev setup` installs them.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(Protobuf REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
find_library(SYMM_GRPC_REFLECTION grpc++_reflection HINTS ${GRPC_LIBRARY_DIRS} REQUIRED)
find_program(SYMM_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
# Only the header: symmd loads libsystemd when systemd has started it.
find_path(SYMM_SYSTEMD_INCLUDE systemd/sd-daemon.h REQUIRED)
