# The shared library exports only what the headers declare, and the static one keeps to the prefix.
cmake_minimum_required(VERSION 3.22)

function(global_symbols result)
  execute_process(COMMAND ${NM} --defined-only --extern-only --format=posix ${ARGN}
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  # Names that start with an underscore belong to the toolchain.
  string(REGEX MATCHALL "\n[A-Za-z][A-Za-z0-9_]* " names "\n${listing}")
  list(TRANSFORM names STRIP)
  if(NOT oa_forward IN_LIST names)
    message(FATAL_ERROR "oa_forward is missing from ${ARGN}")
  endif()
  set(${result} ${names} PARENT_SCOPE)
endfunction()

file(GLOB headers ${ROOT}/include/omniattn/*.h)
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(APPEND declarations "${text}")
endforeach()

global_symbols(exported --dynamic ${SHARED})
foreach(name IN LISTS exported)
  if(NOT name MATCHES "^oa_" OR NOT declarations MATCHES "OA_API [^;(]*[ *\n]${name}\\(")
    message(SEND_ERROR "${SHARED} exports ${name}, which no public header declares")
  endif()
endforeach()

global_symbols(foreign ${STATIC})
list(FILTER foreign EXCLUDE REGEX "^oa_")
if(foreign)
  message(SEND_ERROR "${STATIC} defines names without the prefix oa_: ${foreign}")
endif()
