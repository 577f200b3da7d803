# An engine brings its own volk and VulkanMemoryAllocator, and the second is C++.
find_path(OMNIATTN_VMA_DIR vk_mem_alloc.h
  HINTS ENV VULKAN_SDK PATH_SUFFIXES vma include/vma Include/vma)
if(NOT OMNIATTN_VMA_DIR)
  message(STATUS "Without VulkanMemoryAllocator, the engine example is left out")
  return()
endif()
enable_language(CXX)

add_executable(example_engine gpu.c job.c libraries.cpp main.c)
target_compile_features(example_engine PRIVATE cxx_std_17)
target_compile_definitions(example_engine PRIVATE
  VMA_STATIC_VULKAN_FUNCTIONS=0 VMA_STATS_STRING_ENABLED=0)
target_link_libraries(example_engine PRIVATE
  omniattn::static omniattn_vulkan_headers ${CMAKE_DL_LIBS} $<$<BOOL:${UNIX}>:m>)
# The build has a copy of volk, since its own folder may hold other headers.
target_include_directories(example_engine SYSTEM PRIVATE
  ${OMNIATTN_VULKAN_INCLUDE_DIR} ${OMNIATTN_VMA_DIR} ${PROJECT_BINARY_DIR}/backends/vulkan/volk)
if(NOT MSVC) # it makes a handful of allocations, and is slow to optimise
  set_source_files_properties(libraries.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
add_dependencies(omniattn_examples example_engine)
