# Builds the library for a wheel. pyproject.toml points scikit-build-core here.
cmake_minimum_required(VERSION 3.22)
project(omniattn_python LANGUAGES C)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)

# The Vulkan backend's own search fails the configuration, so it is tried in a project apart.
function(omniattn_probe_vulkan found reason)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/probe)
  file(WRITE ${folder}/CMakeLists.txt
    "cmake_minimum_required(VERSION 3.22)\n"
    "project(probe LANGUAGES NONE)\n"
    "include([[${root}/backends/vulkan/Dependencies.cmake]])\n")
  set(cache "")
  foreach(name CMAKE_PREFIX_PATH CMAKE_MAKE_PROGRAM CMAKE_TOOLCHAIN_FILE
      OMNIATTN_VULKAN_INCLUDE_DIR OMNIATTN_VOLK_DIR OMNIATTN_GLSLANG OMNIATTN_SPIRV_VAL)
    if(${name})
      string(APPEND cache "set(${name} [[${${name}}]] CACHE STRING \"\" FORCE)\n")
    endif()
  endforeach()
  file(WRITE ${folder}/cache.cmake "${cache}")
  execute_process(
    COMMAND ${CMAKE_COMMAND} -S ${folder} -B ${folder}/build -G ${CMAKE_GENERATOR} -C ${folder}/cache.cmake
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE errors)
  string(REGEX REPLACE "[ \n]+" " " errors "${errors}")
  if(errors MATCHES "(The Vulkan backend .*)\\. Install ")
    set(errors "${CMAKE_MATCH_1}")
  endif()
  set(${reason} "${errors}" PARENT_SCOPE)
  if(failed)
    set(${found} OFF PARENT_SCOPE)
  else()
    set(${found} ON PARENT_SCOPE)
  endif()
endfunction()

set(no_vulkan "OMNIATTN_VULKAN was off")
if(NOT DEFINED OMNIATTN_VULKAN)
  omniattn_probe_vulkan(OMNIATTN_VULKAN no_vulkan)
endif()
if(NOT OMNIATTN_VULKAN)
  # pip hides a build's output, so the package repeats this when Vulkan is asked for.
  string(CONCAT notice "This omniattn package was built without Vulkan: ${no_vulkan}. "
    "docs/python.md tells how to build it with Vulkan.")
  message(WARNING "${notice}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/no-vulkan.txt "${notice}")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/no-vulkan.txt DESTINATION omniattn)
endif()

add_subdirectory(${root} omniattn)

# A wheel holds no links, so the library has only its plain name.
set_target_properties(omniattn_shared PROPERTIES EXCLUDE_FROM_ALL OFF)
set_property(TARGET omniattn_shared PROPERTY VERSION)
set_property(TARGET omniattn_shared PROPERTY SOVERSION)
install(TARGETS omniattn_shared LIBRARY DESTINATION omniattn RUNTIME DESTINATION omniattn
  ARCHIVE DESTINATION omniattn EXCLUDE_FROM_ALL)

# Score expressions on Vulkan load glslang, which the library looks for beside itself.
option(OMNIATTN_PYTHON_GLSLANG "Put a copy of glslang in the wheel, if one is found" ON)
get_target_property(library omniattn_objects OMNIATTN_GLSLANG_FILE)
if(OMNIATTN_PYTHON_GLSLANG AND library)
  set(destination omniattn)
  configure_file(${root}/cmake/InstallGlslang.cmake.in InstallGlslang.cmake @ONLY)
  install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/InstallGlslang.cmake)
  # NumPy has loaded the system's C++ runtime by then, so a copy would never be used.
  install(CODE [[
    file(REMOVE "${CMAKE_INSTALL_PREFIX}/omniattn/libstdc++.so.6"
      "${CMAKE_INSTALL_PREFIX}/omniattn/libgcc_s.so.1")]])
endif()
