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
find_package(gRPC CONFIG REQUIRED)
# Only the header: symmd loads libsystemd when systemd has started it.
find_path(SYMM_SYSTEMD_INCLUDE systemd/sd-daemon.h REQUIRED)
