# omniattn_embed(SYMBOL [COMPRESSED] [INTO TARGET] FILE...) compiles files into the library, as
#   const oa_embedded_file SYMBOL[]
# of src/embedded.h. A file may be the output of a custom command in the calling folder. Compressed
# ones are for oa_inflate.
function(omniattn_embed symbol)
  cmake_parse_arguments(PARSE_ARGV 1 embed COMPRESSED INTO "")
  if(NOT embed_INTO)
    set(embed_INTO omniattn_objects)
  endif()
  set(files ${embed_UNPARSED_ARGUMENTS})
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DSYMBOL=${symbol} -DOUTPUT=${output} "-DFILES=${files}"
            -DCOMPRESSED=${embed_COMPRESSED} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Embedding ${symbol}"
    VERBATIM)
  add_custom_target(${symbol} DEPENDS ${output})
  add_dependencies(${embed_INTO} ${symbol})
  target_sources(${embed_INTO} PRIVATE ${output})
endfunction()

# Leaves out gzip's header, whose time would make each build differ.
function(omniattn_read_compressed path result)
  file(ARCHIVE_CREATE OUTPUT ${OUTPUT}.gz PATHS ${path}
    FORMAT raw COMPRESSION GZip COMPRESSION_LEVEL 7)
  file(READ ${OUTPUT}.gz start LIMIT 4 HEX)
  if(NOT start MATCHES "^1f8b0800")
    message(FATAL_ERROR "This CMake wrote a gzip header with optional fields: ${start}")
  endif()
  file(READ ${OUTPUT}.gz hex OFFSET 10 HEX)
  file(REMOVE ${OUTPUT}.gz)
  set(${result} ${hex} PARENT_SCOPE)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  set(arrays "")
  set(rows "")
  foreach(path IN LISTS FILES)
    cmake_path(GET path FILENAME name)
    string(MAKE_C_IDENTIFIER "file_${name}" array)
    if(COMPRESSED)
      omniattn_read_compressed(${path} hex)
    else()
      file(READ ${path} hex HEX)
    endif()
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
    string(APPEND arrays "static _Alignas(4) const unsigned char ${array}[] = {${bytes}0};\n")
    string(APPEND rows "    {\"${name}\", ${array}, sizeof ${array} - 1},\n")
  endforeach()
  file(WRITE ${OUTPUT}
    "#include \"embedded.h\"\n${arrays}const oa_embedded_file ${SYMBOL}[] = {\n${rows}    {0}};\n")
endif()
