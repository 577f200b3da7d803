target_compile_definitions(omniattn_objects PRIVATE OA_WITH_CUDA)
target_sources(omniattn_objects PRIVATE
  blackwell.c
  compiler.c
  device.c
  driver.c
  hopper.c
  hopper_backward.c
  kernel.c
  launch.c
  mma.c
  mma_backward.c
  portable.c
  portable_backward.c
  tuning.c
  utility.c)

# Kernels ship as source: each plan compiles the one instantiation that it needs.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu kernels/*.cuh
  ${PROJECT_SOURCE_DIR}/src/utilities/*.def)
omniattn_embed(oa_cuda_sources ${kernel_sources} ${PROJECT_SOURCE_DIR}/src/arguments.def
  ${PROJECT_SOURCE_DIR}/src/dropout.def ${PROJECT_SOURCE_DIR}/src/tanh.def
  ${PROJECT_SOURCE_DIR}/src/expr/functions.def)
