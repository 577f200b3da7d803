add_executable(omniattn-ceiling
  main.c probe.c ../noise.c ../turns.c
  ../../cli/clock.c ../../cli/device.c ../../cli/failure.c ../../cli/json.c ../../cli/options.c)
target_include_directories(omniattn-ceiling PRIVATE .. ../../cli ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(omniattn-ceiling PRIVATE
  omniattn::static omniattn_vulkan_headers $<$<BOOL:${UNIX}>:m>)

function(omniattn_ceiling_shader name vulkan)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.spv)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${OMNIATTN_GLSLANG} --quiet --target-env vulkan${vulkan} -o ${output}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.comp
    DEPENDS ${name}.comp arguments.glsl
    VERBATIM)
  omniattn_embed(ceiling_${name} INTO omniattn-ceiling ${output})
endfunction()

omniattn_ceiling_shader(read 1.2)
omniattn_ceiling_shader(matrix 1.3)
