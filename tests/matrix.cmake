# Tests of the Vulkan matrix kernel and of other chips' tiles, which reach into the library's own headers.

add_library(omniattn_matrix_drivers STATIC known_chips.c matrix_drivers.c)
target_include_directories(omniattn_matrix_drivers PUBLIC
  . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/backends/vulkan)
target_link_libraries(omniattn_matrix_drivers PUBLIC omniattn::static omniattn_vulkan_headers)

target_sources(omniattn_suite PRIVATE
  matrix_fallback_test.cpp
  matrix_kernel_test.cpp
  matrix_layout_test.cpp
  matrix_settings_test.cpp
  vulkan_chips_test.cpp)
target_link_libraries(omniattn_suite PRIVATE omniattn_matrix_drivers)
target_link_libraries(omniattn_tests PRIVATE omniattn_matrix_drivers)

add_executable(chip_compile ${PROJECT_SOURCE_DIR}/tools/chip_compile.c)
target_link_libraries(chip_compile PRIVATE omniattn_matrix_drivers)

# These pipelines run once, on little data, so lavapipe's optimiser would only take time.
add_test(NAME suite_chips COMMAND omniattn_tests --gtest_filter=*AsChip*)
set_tests_properties(suite_chips PROPERTIES ENVIRONMENT GALLIVM_PERF=nopt)

add_custom_command(
  OUTPUT subgroup_size.spv
  COMMAND ${OMNIATTN_GLSLANG} --quiet --target-env vulkan1.2 -o subgroup_size.spv
          ${CMAKE_CURRENT_SOURCE_DIR}/subgroup_size.comp
  DEPENDS subgroup_size.comp
  VERBATIM)
add_custom_target(omniattn_lane_counter DEPENDS subgroup_size.spv)
add_dependencies(omniattn_tests omniattn_lane_counter)
# With 16 lanes Mesa 26's lavapipe crashes, so ./dev chips runs that on an older one.
foreach(lanes 4 8)
  math(EXPR bits "32 * ${lanes}")
  # Code that was cached at one width must not run at another.
  set(environment LP_NATIVE_VECTOR_WIDTH=${bits} MESA_SHADER_CACHE_DISABLE=true
    OMNIATTN_LANE_COUNTER=${CMAKE_CURRENT_BINARY_DIR}/subgroup_size.spv)
  add_test(NAME suite_subgroups_of_${lanes} COMMAND omniattn_tests --gtest_filter=SubgroupSize.*)
  set_tests_properties(suite_subgroups_of_${lanes} PROPERTIES ENVIRONMENT "${environment}")
endforeach()
