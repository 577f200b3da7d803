# What an application sees: the headers, the exported symbols and the examples.

# Each public header must compile alone, as C and as C++.
file(GLOB headers RELATIVE ${PROJECT_SOURCE_DIR}/include CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/include/omniattn/*.h)
if(NOT OMNIATTN_VULKAN)
  list(REMOVE_ITEM headers omniattn/vulkan.h)
endif()
add_library(omniattn_header_check OBJECT)
foreach(header IN LISTS headers)
  foreach(extension c cpp)
    configure_file(header.in ${header}.${extension} @ONLY)
    target_sources(omniattn_header_check PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${header}.${extension})
  endforeach()
endforeach()
target_include_directories(omniattn_header_check PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(omniattn_header_check PRIVATE cxx_std_20)
target_link_libraries(omniattn_header_check PRIVATE $<TARGET_NAME_IF_EXISTS:omniattn_vulkan_headers>)

add_test(NAME readme_example
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/Readme.cmake)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_test(NAME exported_symbols
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DNM=${CMAKE_NM} "-DHEADERS=${omniattn_headers}"
            -DSHARED=$<TARGET_FILE:omniattn_shared> -DSTATIC=$<TARGET_FILE:omniattn_static>
            -P ${CMAKE_CURRENT_SOURCE_DIR}/Symbols.cmake)
endif()

# The examples open a GPU, so without one they are skipped unless the run requires one.
if(OMNIATTN_CLI)
  foreach(example example_attention example_block_mask example_generate example_top_k
          example_train)
    if(NOT TARGET ${example})
      continue()
    endif()
    add_test(NAME ${example}
      COMMAND ${CMAKE_COMMAND} -DCLI=$<TARGET_FILE:omniattn_cli> -DEXAMPLE=$<TARGET_FILE:${example}>
              -DBACKEND=$<TARGET_PROPERTY:${example},OMNIATTN_BACKEND>
              -P ${CMAKE_CURRENT_SOURCE_DIR}/Example.cmake)
    set_tests_properties(${example} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: no GPU")
  endforeach()
endif()
if(OMNIATTN_CLI AND OMNIATTN_VULKAN)
  set(engine "")
  if(TARGET example_engine)
    set(engine $<TARGET_FILE:example_engine>)
  endif()
  add_test(NAME example_engine
    COMMAND ${CMAKE_COMMAND} -DEXAMPLE=${engine} -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/engine
            -P ${CMAKE_CURRENT_SOURCE_DIR}/Engine.cmake)
  set_tests_properties(example_engine PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: ")
endif()
