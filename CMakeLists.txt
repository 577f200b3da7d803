cmake_minimum_required(VERSION 3.22)

file(STRINGS include/omniattn/omniattn.h version_lines REGEX "^#define OA_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(omniattn VERSION ${version} LANGUAGES C)

option(OMNIATTN_VULKAN "Build the Vulkan backend" ON)
option(OMNIATTN_CUDA "Build the CUDA backend, which needs no CUDA toolkit" ON)
option(OMNIATTN_CLI "Build the omniattn command and the examples" ${PROJECT_IS_TOP_LEVEL})
option(OMNIATTN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OMNIATTN_FUZZ "Build the libFuzzer programs, which needs Clang" OFF)
option(OMNIATTN_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
include(cmake/Warnings.cmake)
include(cmake/Embed.cmake)
find_package(Threads REQUIRED)

# Compiled once for both libraries. Each folder below adds its sources to it.
add_library(omniattn_objects OBJECT)
set_target_properties(omniattn_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  C_VISIBILITY_PRESET hidden)
target_include_directories(omniattn_objects PRIVATE include src)
target_compile_definitions(omniattn_objects PRIVATE
  OA_BUILDING_SHARED $<$<PLATFORM_ID:Linux>:_POSIX_C_SOURCE=200809L>)

add_subdirectory(src)
add_subdirectory(backends/reference)
if(OMNIATTN_VULKAN)
  add_subdirectory(backends/vulkan)
endif()
if(OMNIATTN_CUDA)
  add_subdirectory(backends/cuda)
endif()

add_library(omniattn_shared SHARED $<TARGET_OBJECTS:omniattn_objects>)
add_library(omniattn_static STATIC $<TARGET_OBJECTS:omniattn_objects>)
foreach(kind shared static)
  add_library(omniattn::${kind} ALIAS omniattn_${kind})
  target_include_directories(omniattn_${kind} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(omniattn_${kind} PRIVATE
    Threads::Threads ${CMAKE_DL_LIBS} $<$<BOOL:${UNIX}>:m>)
endforeach()
set_target_properties(omniattn_shared PROPERTIES
  OUTPUT_NAME omniattn VERSION ${PROJECT_VERSION} SOVERSION 0)
if(NOT MSVC) # there the import library has this name
  set_target_properties(omniattn_static PROPERTIES OUTPUT_NAME omniattn)
endif()

if(OMNIATTN_CLI)
  add_subdirectory(cli)
  add_subdirectory(examples)
endif()
if(OMNIATTN_TESTS OR OMNIATTN_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(OMNIATTN_TESTS)
  enable_language(CXX)
  enable_testing()
  add_subdirectory(tests)
endif()
