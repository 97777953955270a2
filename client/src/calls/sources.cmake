target_sources(symm_static PRIVATE
  src/calls/checks.cc src/calls/collectives.cc src/calls/request.cc src/calls/signals.cc
  src/calls/transfers.cc)
target_sources(symm_session PRIVATE src/session/tuning_file.cc)
