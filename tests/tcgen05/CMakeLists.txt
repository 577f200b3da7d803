add_library(tcgen05_model STATIC model.cpp)
file(GLOB model_sources CONFIGURE_DEPENDS *.cuh hardware/*.cu report.h)
omniattn_embed(tcgen05_model_sources INTO tcgen05_model ${model_sources})
target_compile_features(tcgen05_model PRIVATE cxx_std_20)
target_include_directories(tcgen05_model PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tcgen05_model PRIVATE omniattn::static)
if(NOT MSVC)
  target_compile_options(tcgen05_model PRIVATE -Og)
endif()

add_test(NAME cuda_compile_disassembly COMMAND ${CMAKE_COMMAND}
  -DCOMPILE_TEST=$<TARGET_FILE:cuda_compile_test> -P ${CMAKE_CURRENT_SOURCE_DIR}/Disassembly.cmake)
set_tests_properties(cuda_compile_disassembly PROPERTIES
  SKIP_REGULAR_EXPRESSION "Skipped: " ENVIRONMENT CUDA_CACHE_DISABLE=1)
