# omniattn_embed(SYMBOL FILE...) compiles files into the library, as the table
#   const oa_embedded_file SYMBOL[]
# of src/embedded.h. A file may be the output of a custom command in the calling folder.
function(omniattn_embed symbol)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DSYMBOL=${symbol} -DOUTPUT=${output} "-DFILES=${ARGN}"
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Embedding ${symbol}"
    VERBATIM)
  add_custom_target(${symbol} DEPENDS ${output})
  add_dependencies(omniattn_objects ${symbol})
  target_sources(omniattn_objects PRIVATE ${output})
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  set(arrays "")
  set(rows "")
  foreach(path IN LISTS FILES)
    cmake_path(GET path FILENAME name)
    string(MAKE_C_IDENTIFIER "file_${name}" array)
    file(READ ${path} hex HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
    string(APPEND arrays "static _Alignas(4) const unsigned char ${array}[] = {${bytes}0};\n")
    string(APPEND rows "    {\"${name}\", ${array}, sizeof ${array} - 1},\n")
  endforeach()
  file(WRITE ${OUTPUT}
    "#include \"embedded.h\"\n${arrays}const oa_embedded_file ${SYMBOL}[] = {\n${rows}    {0}};\n")
endif()
