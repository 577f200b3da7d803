add_executable(example_attention attention.c)
target_link_libraries(example_attention PRIVATE omniattn::shared $<$<BOOL:${UNIX}>:m>)

add_executable(example_block_mask block_mask.c)
target_link_libraries(example_block_mask PRIVATE omniattn::static $<$<BOOL:${UNIX}>:m>)

add_executable(example_generate generate.c)
target_link_libraries(example_generate PRIVATE omniattn::shared)

add_executable(example_train train.c)
target_link_libraries(example_train PRIVATE omniattn::shared)

add_custom_target(omniattn_examples)
add_dependencies(omniattn_examples example_attention example_block_mask example_generate
  example_train)

if(OMNIATTN_VULKAN)
  add_custom_command(
    OUTPUT top_k.inc
    COMMAND ${OMNIATTN_GLSLANG} --quiet --target-env vulkan1.2 -x -o top_k.inc
            ${CMAKE_CURRENT_SOURCE_DIR}/top_k.comp
    DEPENDS top_k.comp
    VERBATIM)
  file(CONFIGURE OUTPUT top_k_code.c CONTENT [[
#include <stddef.h>
#include <stdint.h>
const uint32_t top_k_code[] = {
#include "top_k.inc"
};
const size_t top_k_code_bytes = sizeof top_k_code;
]])
  add_executable(example_top_k top_k.c own_shader.c top_k.inc top_k_code.c)
  target_link_libraries(example_top_k PRIVATE
    omniattn::shared omniattn_vulkan_headers $<$<BOOL:${UNIX}>:m>)
  set_target_properties(example_top_k PROPERTIES OMNIATTN_BACKEND vulkan) # for its test
  add_dependencies(omniattn_examples example_top_k)
  add_subdirectory(engine)
endif()
