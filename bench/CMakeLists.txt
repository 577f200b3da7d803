# What the command shares with the other programs, so that all time the same data.
add_library(omniattn_workloads OBJECT
  catalogue.c check.c inputs.c layout.c noise.c placement.c tensors.c timing.c visibility.c
  workload.c)
target_include_directories(omniattn_workloads PRIVATE ../cli ${PROJECT_SOURCE_DIR}/include)
set(workload_objects $<TARGET_OBJECTS:omniattn_workloads>)
target_sources(omniattn_cli PRIVATE ${workload_objects}
  bench.c call.c gradient_check.c gradient_reference.c measure.c report.c request.c session.c
  tune.c tune_report.c turns.c)

if(WIN32) # the rest are tools for tuning
  return()
endif()

add_compile_definitions($<$<PLATFORM_ID:Linux>:_XOPEN_SOURCE=700>)

add_executable(omniattn-record-time
  record_time/main.c record_time/native_cuda.c call.c ${workload_objects}
  ../cli/clock.c ../cli/device.c ../cli/failure.c ../cli/json.c ../cli/options.c)
target_include_directories(omniattn-record-time PRIVATE . ../cli)
target_link_libraries(omniattn-record-time PRIVATE
  omniattn::static ${CMAKE_DL_LIBS} $<$<BOOL:${UNIX}>:m>)
if(OMNIATTN_VULKAN)
  target_sources(omniattn-record-time PRIVATE record_time/native_vulkan.c)
  target_compile_definitions(omniattn-record-time PRIVATE BENCH_VULKAN)
  target_link_libraries(omniattn-record-time PRIVATE omniattn_vulkan_headers)
  add_subdirectory(ceiling)
endif()

# ggml's own CMake package would demand every backend's dependencies, BLAS among them.
find_path(GGML_INCLUDE_DIR ggml-vulkan.h)
find_library(GGML_BASE_LIBRARY ggml-base)
find_library(GGML_VULKAN_LIBRARY ggml-vulkan)
if(GGML_INCLUDE_DIR AND GGML_BASE_LIBRARY AND GGML_VULKAN_LIBRARY)
  add_executable(omniattn-ggml-peer EXCLUDE_FROM_ALL
    peers/ggml_peer.c peers/ggml_problem.c request.c turns.c ${workload_objects}
    ../cli/expr_inputs.c ../cli/failure.c ../cli/input_file.c ../cli/json.c ../cli/mask_file.c
    ../cli/mask_options.c ../cli/npy.c ../cli/options.c)
  target_include_directories(omniattn-ggml-peer PRIVATE . ../cli)
  target_include_directories(omniattn-ggml-peer SYSTEM PRIVATE ${GGML_INCLUDE_DIR})
  # Shared, since the static library's Vulkan symbols would meet those that ggml imports.
  target_link_libraries(omniattn-ggml-peer PRIVATE
    omniattn::shared ${GGML_VULKAN_LIBRARY} ${GGML_BASE_LIBRARY} $<$<BOOL:${UNIX}>:m>)
endif()
