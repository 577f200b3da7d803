# Finds what the Vulkan backend needs at build time. Nothing here is linked.

function(omniattn_vulkan_missing problem packages)
  message(FATAL_ERROR
    "The Vulkan backend ${problem}.\n"
    "Install a current Vulkan SDK and set VULKAN_SDK, or install ${packages} and name its prefix "
    "in CMAKE_PREFIX_PATH. './dev test' does this by itself. "
    "To build without Vulkan, pass -DOMNIATTN_VULKAN=OFF.")
endfunction()

find_path(OMNIATTN_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h
  HINTS ENV VULKAN_SDK PATH_SUFFIXES include Include)
if(NOT OMNIATTN_VULKAN_INCLUDE_DIR)
  omniattn_vulkan_missing("needs the Vulkan headers" "conda-forge's libvulkan-headers")
endif()
set(header ${OMNIATTN_VULKAN_INCLUDE_DIR}/vulkan/vulkan_core.h)
file(STRINGS ${header} has_bfloat16 REGEX "^#define VK_KHR_shader_bfloat16 ")
if(NOT has_bfloat16)
  unset(OMNIATTN_VULKAN_INCLUDE_DIR CACHE)
  omniattn_vulkan_missing("needs Vulkan headers 1.4.311 or later, and ${header} is older"
    "conda-forge's libvulkan-headers")
endif()

# It is source code, so a cross build takes the host's.
find_path(OMNIATTN_VOLK_DIR volk.c
  HINTS ENV VULKAN_SDK PATHS /usr/local /usr PATH_SUFFIXES include include/volk Include/Volk volk
  CMAKE_FIND_ROOT_PATH_BOTH)
if(NOT OMNIATTN_VOLK_DIR)
  omniattn_vulkan_missing("needs volk.h and volk.c" "Debian's libvulkan-volk-dev")
endif()

find_program(OMNIATTN_GLSLANG NAMES glslang glslangValidator NAMES_PER_DIR
  HINTS ENV VULKAN_SDK PATH_SUFFIXES bin Bin)
if(NOT OMNIATTN_GLSLANG)
  omniattn_vulkan_missing("needs the shader compiler glslang" "conda-forge's glslang")
endif()
execute_process(COMMAND ${OMNIATTN_GLSLANG} --version OUTPUT_VARIABLE glslang_version)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" glslang_version "${glslang_version}")
if(glslang_version VERSION_LESS 15.3)
  set(found "${OMNIATTN_GLSLANG} is '${glslang_version}'")
  unset(OMNIATTN_GLSLANG CACHE)
  omniattn_vulkan_missing("needs glslang 15.3 or later, and ${found}" "conda-forge's glslang")
endif()

find_program(OMNIATTN_SPIRV_VAL spirv-val HINTS ENV VULKAN_SDK PATH_SUFFIXES bin Bin)
if(NOT OMNIATTN_SPIRV_VAL)
  omniattn_vulkan_missing("needs spirv-val" "conda-forge's spirv-tools")
endif()
execute_process(COMMAND ${OMNIATTN_SPIRV_VAL} --version OUTPUT_VARIABLE spirv_val_version)
string(REGEX MATCH "20[0-9][0-9]\\.[0-9]+" spirv_val_version "${spirv_val_version}")
if(spirv_val_version VERSION_LESS 2025.2)
  set(found "${OMNIATTN_SPIRV_VAL} is '${spirv_val_version}'")
  unset(OMNIATTN_SPIRV_VAL CACHE)
  omniattn_vulkan_missing("needs SPIRV-Tools 2025.2 or later, and ${found}"
    "conda-forge's spirv-tools")
endif()

# For code that names Vulkan types: the backend, and tests of omniattn/vulkan.h.
add_library(omniattn_vulkan_headers INTERFACE)
target_include_directories(omniattn_vulkan_headers SYSTEM INTERFACE ${OMNIATTN_VULKAN_INCLUDE_DIR})
target_compile_definitions(omniattn_vulkan_headers INTERFACE VK_NO_PROTOTYPES)
