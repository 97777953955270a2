# The tests of groups across nodes. Those in cluster_tests need etcd and etcdctl on the PATH.

target_sources(threaded_tests PRIVATE cluster/hints_test.cc cluster/topic_test.cc)
target_link_libraries(threaded_tests PRIVATE symm_daemon_topic)

symm_library(symm_test_rack SOURCES cluster/etcd_server.cc cluster/rack.cc FOLDERS cluster
  USES symm_test_support nlohmann_json::nlohmann_json)
add_dependencies(symm_test_rack member_program simulated_driver symmctl symmd)

add_executable(cluster_tests
  cluster/bad_input_test.cc cluster/failure_test.cc cluster/groups_test.cc
  cluster/stored_values_test.cc)
target_link_libraries(cluster_tests PRIVATE symm_daemon_topic symm_test_rack symm_warnings)
gtest_discover_tests(cluster_tests TEST_FILTER -FullRack.* DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
gtest_discover_tests(cluster_tests TEST_FILTER FullRack.* DISCOVERY_TIMEOUT 60
  PROPERTIES TIMEOUT 600 RUN_SERIAL ON)
