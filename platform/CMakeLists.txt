symm_library(symm_platform
  SOURCES cuda_driver.cc fork_guard.cc process.cc shared_memory.cc status.cc text.cc unix_socket.cc
  USES symm_cuda_headers absl::cleanup absl::status absl::statusor absl::str_format absl::strings
       absl::time Threads::Threads ${CMAKE_DL_LIBS})
