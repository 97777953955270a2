# Compiles each folder of a target as one translation unit, since parsing the same headers would
# otherwise be most of the build. A folder's unit includes those of its subfolders that are in the
# same target. So names in anonymous namespaces must differ within a unit.

function(symm_unify_target target)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  # Protobuf's files reuse their static names.
  list(FILTER sources EXCLUDE REGEX "\\.pb\\.cc$")
  list(LENGTH sources count)
  if(count LESS 2)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # g++ takes an included source for a header, which could be in several units.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  file(REAL_PATH ${PROJECT_SOURCE_DIR} root)
  foreach(source IN LISTS sources)
    file(REAL_PATH ${source} path BASE_DIRECTORY ${folder})
    # Such as daemon/core, client/nccl or client/src/session.
    file(RELATIVE_PATH relative ${root} ${path})
    cmake_path(GET relative PARENT_PATH parent)
    string(REGEX MATCH "^(client/src/|tools/symmctl/|[^/]+/)?[^/]+" parent ${parent})
    cmake_path(GET parent FILENAME unit)
    set_source_files_properties(${path} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${unit})
  endforeach()
endfunction()

function(symm_unify folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    symm_unify_target(${target})
  endforeach()
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    symm_unify(${subfolder})
  endforeach()
endfunction()

if(SYMM_UNITY_BUILD)
  symm_unify(${PROJECT_SOURCE_DIR})
endif()
