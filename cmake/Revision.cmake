# Defines oa_kernel_revision: a digest of all that decides the code of a cache entry, apart from its
# name. It is the same in every configuration and on every host, so that their blobs serve each other.
if(CMAKE_SCRIPT_MODE_FILE)
  set(digests "")
  foreach(path IN LISTS FILES)
    file(READ ${path} text)
    string(REPLACE "\r" "" text "${text}")
    string(SHA256 digest "${path}\n${text}")
    string(APPEND digests ${digest})
  endforeach()
  string(SHA256 digest ${digests})
  string(SUBSTRING ${digest} 0 16 digest)
  file(WRITE ${OUTPUT}
    "#include \"cache.h\"\nconst uint64_t oa_kernel_revision = UINT64_C(0x${digest});\n")
  return()
endif()

set(patterns
  backends/cuda/compiler.c
  backends/cuda/kernels/*.cu
  backends/cuda/kernels/*.cuh
  backends/vulkan/compiler.c
  backends/vulkan/CMakeLists.txt
  backends/vulkan/*.cmake
  shaders/*.comp
  shaders/*.glsl
  src/*.def)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB_RECURSE files RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
list(TRANSFORM files PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE paths)
set(output ${CMAKE_CURRENT_BINARY_DIR}/oa_kernel_revision.c)
add_custom_command(
  OUTPUT ${output}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} "-DFILES=${files}" -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${paths} ${CMAKE_CURRENT_LIST_FILE}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Digesting the kernels' sources"
  VERBATIM)
add_custom_target(oa_kernel_revision DEPENDS ${output})
add_dependencies(omniattn_objects oa_kernel_revision)
target_sources(omniattn_objects PRIVATE ${output})
