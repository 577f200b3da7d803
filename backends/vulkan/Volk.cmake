# Writes volk_names.h, which gives every symbol of volk.c the library's prefix. An application that
# links the static library can then have its own volk, or link the loader's vk* functions.
function(omniattn_rename_volk output)
  file(READ ${OMNIATTN_VOLK_DIR}/volk.h text)
  string(REGEX MATCHALL "extern PFN_vk[A-Za-z0-9_]+| volk[A-Z][A-Za-z0-9]+\\(" names "${text}")
  list(TRANSFORM names REPLACE "^extern PFN_|^ |\\($" "")
  list(REMOVE_DUPLICATES names)
  list(TRANSFORM names REPLACE "^(.+)$" "#define \\1 oa_volk_\\1\n")
  string(JOIN "" content ${names})
  file(CONFIGURE OUTPUT ${output} CONTENT "${content}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${OMNIATTN_VOLK_DIR}/volk.h)
endfunction()
