find_package(GTest REQUIRED)
find_package(Threads REQUIRED)

set(support_sources
  support/allocations.cpp
  support/append.cpp
  support/backward.cpp
  support/backward_call.cpp
  support/cache.cpp
  support/call.cpp
  support/describe.cpp
  support/devices.cpp
  support/faults.cpp
  support/fixture.cpp
  support/formula.cpp
  support/gradients.cpp
  support/memory.cpp
  support/problem.cpp
  support/promises.cpp
  support/random.cpp
  support/rations.cpp
  support/refusal.cpp
  support/replay.cpp
  support/results.cpp
  support/scenarios.cpp)
add_library(omniattn_suite OBJECT
  ${support_sources}
  append_test.cpp
  backward_errors_test.cpp
  backward_masks_test.cpp
  backward_modifiers_test.cpp
  backward_sums_test.cpp
  backward_test.cpp
  basics_test.cpp
  cache_blob_test.cpp
  cache_errors_test.cpp
  closed_form_test.cpp
  comparison_test.cpp
  convert_test.cpp
  decode_test.cpp
  device_test.cpp
  expr_errors_test.cpp
  expr_language_test.cpp
  expr_property_test.cpp
  expr_random.cpp
  far_apart_test.cpp
  flat_memory_test.cpp
  forward_errors_test.cpp
  host_faults_test.cpp
  invariance_test.cpp
  layouts_test.cpp
  many_items_test.cpp
  mask_builders_test.cpp
  mask_convert_test.cpp
  mask_files_test.cpp
  mask_positions_test.cpp
  mask_test.cpp
  mask_views_test.cpp
  masked_test.cpp
  merge_test.cpp
  modifiers_test.cpp
  numerics_test.cpp
  overlap_test.cpp
  packed_test.cpp
  paged_test.cpp
  parts_test.cpp
  passes_test.cpp
  plan_test.cpp
  positions_test.cpp
  quantised_test.cpp
  random_test.cpp
  replay_test.cpp
  reuse_test.cpp
  ring_test.cpp
  score_errors_test.cpp
  score_property_test.cpp
  score_test.cpp
  shapes_test.cpp
  tune_test.cpp
  built_in_test.cpp)
if(OMNIATTN_VULKAN)
  target_sources(omniattn_suite PRIVATE
    support/application.cpp support/shim.cpp vulkan_backward_test.cpp vulkan_borrow_test.cpp
    vulkan_faults_test.cpp vulkan_portable_test.cpp vulkan_requirements_test.cpp
    vulkan_target_test.cpp)
  target_link_libraries(omniattn_suite PRIVATE omniattn_vulkan_headers)
  set_source_files_properties(support/shim.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

target_compile_features(omniattn_suite PRIVATE cxx_std_20)
target_include_directories(omniattn_suite PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(omniattn_suite PRIVATE omniattn::static GTest::gtest)
# The suite must run wherever it is copied, so it holds the fixtures as text.
file(READ fuzz/cache_seeds/version1.cache version1_cache HEX)
file(READ fuzz/mask_seeds/version1.mask version1_mask HEX)
set_source_files_properties(cache_blob_test.cpp mask_files_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "VERSION1_CACHE_HEX=\"${version1_cache}\";VERSION1_MASK_HEX=\"${version1_mask}\"")
target_precompile_headers(omniattn_suite PRIVATE support/common.hpp)
# Most of a file's time goes to templates that all share, so they compile in groups, and names at file
# scope should differ between files. clang-tidy's build has no header, and needs each file's command.
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set_target_properties(omniattn_suite PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
  # CMake groups no file that has its own options, so the harness gets its group here.
  list(FILTER support_sources EXCLUDE REGEX "/(allocations|devices)\\.cpp") # these have definitions
  set_source_files_properties(${support_sources} PROPERTIES HEADER_FILE_ONLY ON)
  list(TRANSFORM support_sources REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE includes)
  string(JOIN "" includes ${includes})
  file(CONFIGURE OUTPUT harness.cpp CONTENT "${includes}")
  set(support_sources ${CMAKE_CURRENT_BINARY_DIR}/harness.cpp)
  target_sources(omniattn_suite PRIVATE ${support_sources})
endif()
if(NOT MSVC)
  # The harness does the arithmetic, and the rest only has to compile quickly.
  target_compile_options(omniattn_suite PRIVATE -Og)
  set_source_files_properties(${support_sources} PROPERTIES COMPILE_OPTIONS -O1)
endif()

# The tests' own code takes most of a build, so a second build can link its library to the first's.
set(OMNIATTN_SUITE_FROM "" CACHE PATH "A finished build whose compiled tests this one uses")
if(OMNIATTN_SUITE_FROM)
  file(STRINGS ${OMNIATTN_SUITE_FROM}/tests/objects.txt suite_objects)
  set_target_properties(omniattn_suite PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  set(suite_objects $<TARGET_OBJECTS:omniattn_suite>)
  file(GENERATE OUTPUT $<IF:$<BOOL:${CMAKE_CONFIGURATION_TYPES}>,$<CONFIG>/,>objects.txt
    CONTENT "$<JOIN:${suite_objects},\n>\n")
endif()
add_executable(omniattn_tests ${suite_objects})
set_target_properties(omniattn_tests PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(omniattn_tests PRIVATE omniattn::static GTest::gtest_main Threads::Threads
  ${CMAKE_DL_LIBS})
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set_source_files_properties(support/allocations.cpp PROPERTIES COMPILE_DEFINITIONS WRAPS_MALLOC)
  target_link_options(omniattn_tests PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
endif()

# Two processes, and not one for each test, so that tests share devices and compiled kernels. Divided
# by kernel, neither compiles what the other does.
add_test(NAME suite_matrix COMMAND omniattn_tests --gtest_filter=*matrix*:*Matrix*-*AsChip*)
add_test(NAME suite_rest COMMAND omniattn_tests --gtest_filter=-*matrix*:*Matrix*:*AsChip*)

add_subdirectory(interface)

if(OMNIATTN_CLI AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_executable(omniattn-faulty cli/faulty.c
    $<TARGET_OBJECTS:omniattn_cli> $<TARGET_OBJECTS:omniattn_workloads>)
  target_link_libraries(omniattn-faulty PRIVATE omniattn::static m)
  target_link_options(omniattn-faulty PRIVATE
    LINKER:--wrap=oa_device_open,--wrap=oa_forward,--wrap=oa_backward,--wrap=oa_kv_append)
endif()

# Text gets codes of its own, a few bytes the fixed codes, and what is compressed already is stored.
if(NOT EXISTS ${CMAKE_CURRENT_BINARY_DIR}/dense.gz)
  file(ARCHIVE_CREATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/dense.gz
    PATHS ${CMAKE_CURRENT_SOURCE_DIR}/inflate_test.c FORMAT raw COMPRESSION GZip)
endif()
file(CONFIGURE OUTPUT short.txt CONTENT "ababababababababab")
set(samples inflate_test.c ${CMAKE_CURRENT_BINARY_DIR}/short.txt ${CMAKE_CURRENT_BINARY_DIR}/dense.gz)
add_executable(inflate_test inflate_test.c)
omniattn_embed(plain_files INTO inflate_test ${samples})
omniattn_embed(compressed_files COMPRESSED INTO inflate_test ${samples})
target_include_directories(inflate_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(inflate_test PRIVATE omniattn::static)
add_test(NAME inflate COMMAND inflate_test)

if(OMNIATTN_CUDA)
  target_sources(omniattn_suite PRIVATE cuda_choice_test.cpp cuda_mma_test.cpp cuda_target_test.cpp)
  add_subdirectory(tcgen05)
  target_sources(omniattn_suite PRIVATE blackwell_descriptors_test.cpp blackwell_test.cpp)
  set_source_files_properties(support/devices.cpp PROPERTIES COMPILE_DEFINITIONS WITH_TCGEN05_MODEL)
  # It compiles device code for the host, whose names must not reach other files.
  set_source_files_properties(blackwell_descriptors_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(omniattn_tests PRIVATE tcgen05_model)
  add_executable(cuda_compile_test cuda_compile_test.c)
  target_include_directories(cuda_compile_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(cuda_compile_test PRIVATE omniattn::static)
  add_test(NAME cuda_compile COMMAND cuda_compile_test)
  # A cached kernel comes without the assembler's report.
  set_tests_properties(cuda_compile PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT CUDA_CACHE_DISABLE=1)
endif()

if(OMNIATTN_VULKAN)
  include(matrix.cmake)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux) # for the preset "threads"
    add_executable(threads_test EXCLUDE_FROM_ALL threads_test.c)
    target_compile_definitions(threads_test PRIVATE _POSIX_C_SOURCE=200809L)
    target_link_libraries(threads_test PRIVATE
      omniattn::static omniattn_vulkan_headers Threads::Threads m)
  endif()
endif()

include(shipped_blob.cmake)
