# What the command shares with the peer programs, so that all time the same data.
set(workload_sources check.c noise.c tensors.c workload.c)
target_sources(omniattn_cli PRIVATE ${workload_sources} bench.c measure.c report.c)

# ggml's own CMake package would demand every backend's dependencies, BLAS among them.
find_path(GGML_INCLUDE_DIR ggml-vulkan.h)
find_library(GGML_BASE_LIBRARY ggml-base)
find_library(GGML_VULKAN_LIBRARY ggml-vulkan)
if(GGML_INCLUDE_DIR AND GGML_BASE_LIBRARY AND GGML_VULKAN_LIBRARY)
  add_executable(omniattn-ggml-peer EXCLUDE_FROM_ALL
    peers/ggml_peer.c ${workload_sources} ../cli/failure.c ../cli/json.c ../cli/options.c)
  target_include_directories(omniattn-ggml-peer PRIVATE . ../cli)
  target_include_directories(omniattn-ggml-peer SYSTEM PRIVATE ${GGML_INCLUDE_DIR})
  # Shared, since the static library's Vulkan symbols would meet those that ggml imports.
  target_link_libraries(omniattn-ggml-peer PRIVATE
    omniattn::shared ${GGML_VULKAN_LIBRARY} ${GGML_BASE_LIBRARY} $<$<BOOL:${UNIX}>:m>)
endif()
