# threads_test.c and the library's sources under ThreadSanitizer. The shaders and the other generated
# files are this build's, and the CUDA backend is left out.
get_target_property(sources omniattn_objects SOURCES)
get_target_property(definitions omniattn_objects COMPILE_DEFINITIONS)
list(FILTER sources EXCLUDE REGEX "/backends/cuda/")
list(REMOVE_ITEM definitions OA_WITH_CUDA)

add_executable(omniattn_threads_test EXCLUDE_FROM_ALL threads_test.c ${sources})
add_dependencies(omniattn_threads_test omniattn_objects)
target_compile_definitions(omniattn_threads_test PRIVATE ${definitions})
target_include_directories(omniattn_threads_test SYSTEM PRIVATE
  $<TARGET_PROPERTY:omniattn_objects,INCLUDE_DIRECTORIES>)
target_compile_options(omniattn_threads_test PRIVATE -O0 -g1 -fsanitize=thread)
target_link_options(omniattn_threads_test PRIVATE -fsanitize=thread)
target_link_libraries(omniattn_threads_test PRIVATE
  omniattn_vulkan_headers Threads::Threads ${CMAKE_DL_LIBS} m)
