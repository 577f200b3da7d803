include(Dependencies.cmake)
include(Shaders.cmake)
include(Volk.cmake)

omniattn_split_arguments(pushed_bytes)
omniattn_shader(portable portable.comp)
omniattn_shader(writer writer.comp)
include(matrix.cmake)
include(backward.cmake)
foreach(utility RANGE 10) # each oa_utility
  omniattn_shader(utility_${utility} utility.comp DEFINES OA_UTILITY=${utility})
endforeach()
omniattn_embed_shaders()
include(Compiler.cmake)

omniattn_prepare_volk(${CMAKE_CURRENT_BINARY_DIR}/volk)

target_sources(omniattn_objects PRIVATE
  allocation.c
  architectures.c
  backend.c
  borrow.c
  capabilities.c
  device.c
  functions.c
  handles.c
  instance.c
  labels.c
  loader.c
  needs.c
  occupancy.c
  pipeline.c
  portable.c
  queue.c
  record.c
  requirements.c
  scored.c
  statistics.c
  utility.c
  writer.c)
target_link_libraries(omniattn_objects PRIVATE omniattn_vulkan_headers)
target_include_directories(omniattn_objects SYSTEM PRIVATE
  ${OMNIATTN_VULKAN_INCLUDE_DIR} ${CMAKE_CURRENT_BINARY_DIR}/volk)
target_compile_definitions(omniattn_objects PRIVATE
  OA_WITH_VULKAN OA_VK_PUSHED_ARGUMENT_BYTES=${pushed_bytes})
