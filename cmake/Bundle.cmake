# Runs at install time: copies the shared libraries that `programs` need into lib/symm.
# The C and C++ runtimes, zlib and OpenSSL stay the system's, which keeps them patched.

cmake_policy(VERSION 3.25)
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z|ssl|crypto|[a-z]*san)\\.so")
set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/symm")
message(STATUS "Bundling shared dependencies in ${folder}")
file(MAKE_DIRECTORY "${folder}")
foreach(library IN LISTS libraries)
  get_filename_component(name "${library}" NAME)
  file(REMOVE "${folder}/${name}")
  file(COPY_FILE "${library}" "${folder}/${name}")
  execute_process(COMMAND "${patchelf}" --set-rpath "$ORIGIN" "${folder}/${name}"
    COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_PREFIX}/lib/symm/${name}")
endforeach()
