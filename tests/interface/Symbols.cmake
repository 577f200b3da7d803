# The shared library exports exactly what HEADERS declare, and the static one keeps to the prefix.
# For a DLL, give OBJDUMP too.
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

function(dll_exports result)
  execute_process(COMMAND ${OBJDUMP} --private-headers ${SHARED}
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "DLL Name: [^\n]+" imports "${listing}")
  list(FILTER imports EXCLUDE REGEX ": (KERNEL32|msvcrt|api-ms-win-crt-.*)\\.dll$")
  if(imports)
    message(SEND_ERROR "${SHARED} needs more than Windows has: ${imports}")
  endif()
  string(REGEX MATCH "Name Pointer\\] Table[^\n]*(\n\t[^\n]+)*" table "${listing}")
  string(REGEX MATCHALL "[^ \n]+\n" names "${table}\n")
  list(POP_FRONT names) # the heading
  list(TRANSFORM names STRIP)
  set(${result} ${names} PARENT_SCOPE)
endfunction()

foreach(header IN LISTS HEADERS)
  file(READ ${ROOT}/${header} text)
  string(REGEX MATCHALL "OA_API [^;(#]*[ *\n]oa_[a-z0-9_]+\\(" names "${text}")
  list(TRANSFORM names REPLACE "^.*[ *\n](oa_[a-z0-9_]+)\\($" "\\1")
  list(APPEND declared ${names})
endforeach()

if(OBJDUMP)
  dll_exports(exported)
else()
  global_symbols(exported --dynamic ${SHARED})
endif()
foreach(name IN LISTS exported)
  if(NOT name IN_LIST declared)
    message(SEND_ERROR "${SHARED} exports ${name}, which no public header declares")
  endif()
endforeach()
foreach(name IN LISTS declared)
  if(NOT name IN_LIST exported)
    message(SEND_ERROR "${SHARED} does not export ${name}")
  endif()
endforeach()

global_symbols(foreign ${STATIC})
list(FILTER foreign EXCLUDE REGEX "^oa_")
if(foreign)
  message(SEND_ERROR "${STATIC} defines names without the prefix oa_: ${foreign}")
endif()
