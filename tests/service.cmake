# symmd as a service: its settings, its directories, systemd, metrics and the package.

target_sources(symm_tests PRIVATE
  service/config_test.cc service/directory_test.cc service/metrics_test.cc service/mock_systemd.cc
  service/systemd_test.cc)
