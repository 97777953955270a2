# Sharing a program's own memory with its peers.

add_executable(sharing_rank sharing/sharing_rank.cc)
target_link_libraries(sharing_rank PRIVATE symm_test_api symm_warnings)
target_sources(threaded_tests PRIVATE daemon/exports_test.cc)
target_sources(symm_tests PRIVATE sharing/sharing_test.cc)
add_dependencies(symm_tests sharing_rank)
