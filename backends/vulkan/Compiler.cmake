# The optional compiler of score expressions: glslang's shared library, which is opened at run time,
# and the shaders' sources.

option(OMNIATTN_VULKAN_COMPILER "Run score expressions on Vulkan, if glslang's headers are found" ON)

function(omniattn_find_glslang_library)
  # Only a shared library will do.
  set(CMAKE_FIND_LIBRARY_SUFFIXES ${CMAKE_SHARED_LIBRARY_SUFFIX})
  find_library(OMNIATTN_GLSLANG_LIBRARY glslang
    HINTS ENV VULKAN_SDK PATH_SUFFIXES lib bin Bin DOC "glslang's shared library")
  find_path(OMNIATTN_GLSLANG_INCLUDE_DIR glslang/Include/glslang_c_interface.h
    HINTS ENV VULKAN_SDK PATH_SUFFIXES include Include)
endfunction()

if(OMNIATTN_VULKAN_COMPILER)
  omniattn_find_glslang_library()
endif()
if(NOT (OMNIATTN_VULKAN_COMPILER AND OMNIATTN_GLSLANG_INCLUDE_DIR))
  message(STATUS "Without glslang's headers, Vulkan will refuse score expressions")
  target_sources(omniattn_objects PRIVATE compiler_absent.c)
  return()
endif()

file(STRINGS ${OMNIATTN_GLSLANG_INCLUDE_DIR}/glslang/build_info.h major
  REGEX "^#define GLSLANG_VERSION_MAJOR ")
string(REGEX MATCH "[0-9]+" major "${major}")
if(WIN32)
  set(name glslang.dll)
elseif(APPLE)
  set(name libglslang.${major}.dylib)
else()
  set(name libglslang.so.${major})
endif()

# The library holds no path of this machine. Programs in the build folder find glslang by a link.
if(OMNIATTN_GLSLANG_LIBRARY)
  cmake_path(REPLACE_FILENAME OMNIATTN_GLSLANG_LIBRARY ${name} OUTPUT_VARIABLE path)
  set_target_properties(omniattn_objects PROPERTIES OMNIATTN_GLSLANG_FILE ${path})
  if(PROJECT_IS_TOP_LEVEL AND NOT WIN32)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/omniattn)
    file(CREATE_LINK ${path} ${PROJECT_BINARY_DIR}/lib/omniattn/${name} SYMBOLIC)
  endif()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${shader_source_dir}/*.comp ${shader_source_dir}/*.glsl)
omniattn_embed(oa_vk_sources ${recipe_files} ${sources} ${shader_binary_dir}/argument_fields.glsl
  ${PROJECT_SOURCE_DIR}/src/dropout.def ${PROJECT_SOURCE_DIR}/src/tanh.def
  ${PROJECT_SOURCE_DIR}/src/expr/functions.def)
target_sources(omniattn_objects PRIVATE compiler.c)
target_include_directories(omniattn_objects SYSTEM PRIVATE ${OMNIATTN_GLSLANG_INCLUDE_DIR})
target_compile_definitions(omniattn_objects PRIVATE OA_GLSLANG_NAME="${name}")
