# The Debian package: `tools/dev package`. It takes gRPC and the rest from the distribution, so
# build it on the release that it is for.

set(SYMM_PACKAGE_MAINTAINER "symm maintainers <root@localhost>" CACHE STRING
  "The Maintainer field of the .deb")

# What makes sense only under /usr. A plain install leaves it out.
function(symm_package_file source folder name)
  install(FILES ${source} DESTINATION ${folder} RENAME ${name} COMPONENT system EXCLUDE_FROM_ALL)
endfunction()

foreach(unit symmd.service symmd.socket symmd-admin.socket)
  symm_package_file(deploy/systemd/${unit} lib/systemd/system ${unit})
endforeach()
symm_package_file(deploy/systemd/sysusers.conf lib/sysusers.d symm.conf)
symm_package_file(deploy/systemd/tmpfiles.conf lib/tmpfiles.d symm.conf)
symm_package_file(deploy/symmd.conf /etc/symm symmd.conf)
foreach(program symmctl symmd)
  symm_package_file(deploy/completion/symmctl.bash share/bash-completion/completions ${program})
endforeach()
symm_package_file(deploy/completion/_symmctl share/zsh/vendor-completions _symmctl)
symm_package_file(deploy/systemd/etcd.conf share/doc/symm etcd.conf)
symm_package_file(deploy/prometheus/alerts.yml share/doc/symm alerts.yml)
install(DIRECTORY docs/ DESTINATION share/doc/symm COMPONENT system EXCLUDE_FROM_ALL)
install(DIRECTORY examples DESTINATION share/doc/symm COMPONENT system EXCLUDE_FROM_ALL)

foreach(page symmctl.1 symmd.conf.5 symmd.8)
  string(REGEX MATCH "[0-9]$" section ${page})
  set(built ${PROJECT_BINARY_DIR}/man/${page})
  configure_file(deploy/man/${page} ${built} @ONLY)
  install(CODE "execute_process(COMMAND gzip -9nkf \"${built}\" COMMAND_ERROR_IS_FATAL ANY)"
    COMPONENT system EXCLUDE_FROM_ALL)
  symm_package_file(${built}.gz share/man/man${section} ${page}.gz)
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS
  ${PROJECT_BINARY_DIR} symm Unspecified / ${PROJECT_BINARY_DIR} symm system /)
set(CPACK_PACKAGE_CONTACT ${SYMM_PACKAGE_MAINTAINER})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "Gives the processes of a GPU job memory that each can address directly, and
collectives and signals over it. This package has the daemon and its systemd
service, symmctl, the library and its headers.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# libsystemd is loaded at run time, where dpkg-shlibdeps cannot see it.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "init-system-helpers (>= 1.65), libsystemd0 (>= 246)")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
include(CPack)
