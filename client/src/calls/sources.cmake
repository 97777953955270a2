target_sources(symm_static PRIVATE src/calls/collectives.cc)
