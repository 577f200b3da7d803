# Compiles GLSL at build time.

set(shader_source_dir ${PROJECT_SOURCE_DIR}/shaders)
set(shader_binary_dir ${CMAKE_CURRENT_BINARY_DIR}/shaders)

# Writes the fields of src/arguments.def as two GLSL lists: those that fit the push constants beside
# the address of the rest, and the rest. Sets `pushed_bytes` to the size of the first.
function(omniattn_split_arguments pushed_bytes)
  set(definition ${PROJECT_SOURCE_DIR}/src/arguments.def)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${definition})
  file(READ ${definition} text)
  string(REGEX MATCHALL "\nOA_ARGUMENT\\([a-z0-9]+, [a-z0-9_]+\\)" fields "${text}")
  set(glsl_i32 int)
  set(glsl_u32 uint)
  set(glsl_f32 float)
  set(glsl_u64 uvec2)
  set(end 0)
  foreach(field IN LISTS fields)
    string(REGEX MATCH "\\(([a-z]([0-9]+)), (.+)\\)" field "${field}")
    set(declaration " ${glsl_${CMAKE_MATCH_1}} ${CMAKE_MATCH_3};")
    math(EXPR end "${end} + ${CMAKE_MATCH_2} / 8")
    if(end LESS_EQUAL 120)
      string(APPEND pushed "${declaration}")
      string(APPEND places "#define ARG_${CMAKE_MATCH_3} pushed.${CMAKE_MATCH_3}\n")
      set(${pushed_bytes} ${end} PARENT_SCOPE)
    else()
      string(APPEND stored "${declaration}")
      string(APPEND places "#define ARG_${CMAKE_MATCH_3} pushed.stored.${CMAKE_MATCH_3}\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT ${shader_binary_dir}/argument_fields.glsl
    CONTENT "#define PUSHED_FIELDS${pushed}\n#define STORED_FIELDS${stored}\n${places}")
endfunction()

# omniattn_shader(NAME SOURCE [VULKAN 1.3] [DEFINES NAME=VALUE...]) compiles shaders/SOURCE, by
# default for Vulkan 1.2, validates it, and adds NAME to the list `spirv_files`. The list
# `recipe_files` gets what compiler.c needs to compile it again.
function(omniattn_shader name source)
  cmake_parse_arguments(PARSE_ARGV 2 shader "" VULKAN DEFINES)
  if(NOT shader_VULKAN)
    set(shader_VULKAN 1.2)
  endif()
  list(TRANSFORM shader_DEFINES REPLACE "^([^=]+)=(.*)$" "#define \\1 \\2\n" OUTPUT_VARIABLE macros)
  list(JOIN macros "" macros)
  file(GENERATE OUTPUT ${shader_binary_dir}/${name}.recipe CONTENT "${source}\n${macros}")
  set(recipe_files ${recipe_files} ${shader_binary_dir}/${name}.recipe PARENT_SCOPE)
  list(TRANSFORM shader_DEFINES PREPEND -D)
  set(output ${shader_binary_dir}/${name}.spv)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${OMNIATTN_GLSLANG} --quiet --target-env vulkan${shader_VULKAN} ${shader_DEFINES}
            -I${shader_source_dir} -I${shader_binary_dir} -I${PROJECT_SOURCE_DIR}/src
            --depfile ${output}.d
            -o ${output} ${shader_source_dir}/${source}
    COMMAND ${OMNIATTN_SPIRV_VAL} --target-env vulkan${shader_VULKAN} ${output}
    DEPENDS ${shader_source_dir}/${source}
    DEPFILE ${output}.d
    COMMENT "Compiling and validating the shader ${name}"
    VERBATIM)
  set(spirv_files ${spirv_files} ${output} PARENT_SCOPE)
endfunction()

# Puts `spirv_files` in the library. They would be three quarters of it, were they not compressed.
set(OMNIATTN_SHADERS_FROM "" CACHE PATH "A finished build whose compiled shaders this one uses")
function(omniattn_embed_shaders)
  if(OMNIATTN_SHADERS_FROM)
    target_sources(omniattn_objects PRIVATE ${OMNIATTN_SHADERS_FROM}/backends/vulkan/oa_vk_shaders.c)
  else()
    omniattn_embed(oa_vk_shaders COMPRESSED ${spirv_files})
  endif()
endfunction()
