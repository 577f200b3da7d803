# Compiles blackwell for sm_100a, and looks for tcgen05's instructions in the machine code.
cmake_minimum_required(VERSION 3.22)

function(skip_unless_required tool)
  if("$ENV{OMNIATTN_REQUIRE}" MATCHES ${tool})
    message(FATAL_ERROR "OMNIATTN_REQUIRE names ${tool}, but it was not found")
  endif()
  message("Skipped: ${tool} was not found")
endfunction()

find_program(nvdisasm nvdisasm PATHS /usr/local/cuda/bin)
if(NOT nvdisasm)
  skip_unless_required(nvdisasm)
  return()
endif()

execute_process(COMMAND ${COMPILE_TEST} blackwell-d128 blackwell.cubin
  RESULT_VARIABLE result OUTPUT_VARIABLE report)
if(result EQUAL 77)
  skip_unless_required(nvrtc)
  return()
elseif(NOT result EQUAL 0)
  message(FATAL_ERROR "blackwell-d128 does not compile cleanly: ${report}")
elseif(NOT report MATCHES "Used 168 registers")
  message(FATAL_ERROR "With fewer registers, setmaxnreg would wait for ever: ${report}")
endif()

execute_process(COMMAND ${nvdisasm} --print-code blackwell.cubin
  OUTPUT_VARIABLE code COMMAND_ERROR_IS_FATAL ANY)
foreach(wanted IN ITEMS sm_100a "UTCHMMA gdesc" "UTCHMMA tmem" UTCBAR LDTM STTM UTMALDG BPT.TRAP)
  if(NOT code MATCHES "${wanted}")
    message(FATAL_ERROR "The code has no ${wanted}")
  endif()
endforeach()
