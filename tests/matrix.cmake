# Tests of the Vulkan matrix kernel, which reach into the library's own headers.

add_library(omniattn_matrix_drivers STATIC matrix_drivers.c)
target_include_directories(omniattn_matrix_drivers PUBLIC
  . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/backends/vulkan)
target_link_libraries(omniattn_matrix_drivers PUBLIC omniattn::static omniattn_vulkan_headers)

target_sources(omniattn_suite PRIVATE
  matrix_fallback_test.cpp
  matrix_kernel_test.cpp
  matrix_layout_test.cpp
  matrix_settings_test.cpp)
target_link_libraries(omniattn_suite PRIVATE omniattn_matrix_drivers)
target_link_libraries(omniattn_tests PRIVATE omniattn_matrix_drivers)

add_executable(matrix_compile ${PROJECT_SOURCE_DIR}/tools/matrix_compile.c)
target_link_libraries(matrix_compile PRIVATE omniattn_matrix_drivers)
