include(Dependencies.cmake)
include(Shaders.cmake)

omniattn_split_arguments(pushed_bytes)
omniattn_embed(oa_vk_shaders ${spirv_files})

target_link_libraries(omniattn_objects PRIVATE omniattn_vulkan_headers)
target_compile_definitions(omniattn_objects PRIVATE OA_VK_PUSHED_ARGUMENT_BYTES=${pushed_bytes})
