symm_library(symm_kernels
  SOURCES host/emulation.cc host/grid.cc planner.cc tuning.cc
  USES symm_abi Threads::Threads)
symm_embed_kernels(symm_kernels symm_kernel_image cuda/kernels.cu)
