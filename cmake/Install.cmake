# A relocatable tree: bin/, lib/ and include/, with a CMake package and a pkg-config file.
# The folder names are fixed because the library finds the daemon at ../bin/symmd.

include(CMakePackageConfigHelpers)

if(SKBUILD)
  set(namelink NAMELINK_SKIP)
endif()
set_target_properties(symm PROPERTIES INSTALL_RPATH "$ORIGIN/symm")
set_target_properties(symm_gemm PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/symm")
set_target_properties(symmd symmctl PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/symm")
install(TARGETS symm symm_gemm EXPORT symm LIBRARY DESTINATION lib ${namelink})
set_target_properties(symm_nccl PROPERTIES INSTALL_RPATH "$ORIGIN/..;$ORIGIN/../symm")
# Otherwise CMake reserves room for those with empty entries, which mean the working directory.
set_target_properties(symm symm_gemm symm_nccl symmctl symmd PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS nccl LIBRARY DESTINATION lib/nccl ${namelink})
install(TARGETS symm_nccl LIBRARY DESTINATION lib/nccl NAMELINK_SKIP)
install(TARGETS symmd symmctl RUNTIME DESTINATION bin)
install(DIRECTORY client/include/symm DESTINATION include)
install(DIRECTORY kernels/device DESTINATION include/symm)
install(FILES proto/abi/board.h proto/abi/limits.h proto/abi/status_page.h DESTINATION include/symm/abi)
install(EXPORT symm NAMESPACE symm:: FILE symm-config.cmake DESTINATION lib/cmake/symm)

write_basic_package_version_file(symm-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/symm.pc.in symm.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/symm-config-version.cmake DESTINATION lib/cmake/symm)
if(NOT SKBUILD)
  install(FILES ${PROJECT_BINARY_DIR}/symm.pc DESTINATION lib/pkgconfig)
endif()

if(SYMM_BUNDLE_DEPENDENCIES)
  find_program(SYMM_PATCHELF patchelf REQUIRED)
  install(CODE "
    set(programs \"$<TARGET_FILE:symmd>\" \"$<TARGET_FILE:symmctl>\")
    set(patchelf \"${SYMM_PATCHELF}\")" COMPONENT bundle)
  install(SCRIPT cmake/Bundle.cmake COMPONENT bundle)
endif()
