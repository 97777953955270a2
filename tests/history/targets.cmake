# The tests of the ranks' histories, and of naming stragglers.

target_sources(threaded_tests PRIVATE history/daemon_test.cc history/judgement_test.cc
  history/traffic_test.cc)
target_sources(symm_tests PRIVATE history/copier_test.cc history/recording_test.cc
  history/symmctl_test.cc)
