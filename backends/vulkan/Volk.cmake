# Copies volk into `folder`, since its own may hold older Vulkan headers, or the host's C library's.
# Adds volk_names.h, which gives every symbol of volk.c the library's prefix. An application that
# links the static library can then have its own volk, or link the loader's vk* functions.
function(omniattn_prepare_volk folder)
  file(READ ${OMNIATTN_VOLK_DIR}/volk.h text)
  string(REGEX MATCHALL "extern PFN_vk[A-Za-z0-9_]+| volk[A-Z][A-Za-z0-9]+\\(" names "${text}")
  list(TRANSFORM names REPLACE "^extern PFN_|^ |\\($" "")
  list(REMOVE_DUPLICATES names)
  list(TRANSFORM names REPLACE "^(.+)$" "#define \\1 oa_volk_\\1\n")
  string(JOIN "" content ${names})
  file(CONFIGURE OUTPUT ${folder}/volk_names.h CONTENT "${content}")
  foreach(file volk.h volk.c)
    configure_file(${OMNIATTN_VOLK_DIR}/${file} ${folder}/${file} COPYONLY)
  endforeach()
endfunction()
