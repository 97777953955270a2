# Sanitized builds spend much of their time parsing the same headers. Other builds go without, so a
# missing include still shows, and clang-tidy can use their commands.
function(symm_precompile headers)
  foreach(target IN LISTS ARGN)
    if(SYMM_SANITIZE AND TARGET ${target})
      target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${headers}>")
    endif()
  endforeach()
endfunction()

set(common
  algorithm filesystem fstream future iostream map random set thread absl/container/flat_hash_map.h
  absl/status/statusor.h absl/strings/str_format.h absl/strings/str_join.h absl/time/time.h
  google/protobuf/map_field_inl.h google/protobuf/message.h)
list(TRANSFORM common REPLACE ".+" "<\\0$<ANGLE-R>")

symm_precompile("${common}"
  symm_daemon_channel symm_daemon_cluster symm_daemon_core symm_daemon_service symm_daemon_topic
  symm_devices symm_session symm_static)
symm_precompile("${common};<nlohmann/json.hpp$<ANGLE-R>" symm_ctl)
symm_precompile("${common};<gmock/gmock.h$<ANGLE-R>" isolation_tests symm_tests threaded_tests)
if(TARGET threaded_tests)
  # It has an optimisation level of its own.
  set_source_files_properties(tests/kernels/watched_test.cc TARGET_DIRECTORY threaded_tests
    PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()
