if(MSVC)
  add_compile_options(/W3 /utf-8 $<$<BOOL:${OMNIATTN_WERROR}>:/WX>)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS) # it would warn of fopen and strerror
else()
  # Descriptors name only the fields that they set, which C++ compilers would warn about.
  add_compile_options(
    -Wall -Wextra -Wshadow -Wno-missing-field-initializers
    "$<$<COMPILE_LANGUAGE:C>:-Wpedantic;-Wconversion;-Wstrict-prototypes;-Wmissing-prototypes;-Wvla>"
    $<$<BOOL:${OMNIATTN_WERROR}>:-Werror>)
  if(MINGW) # its own isfinite and isnan raise this for every double
    add_compile_options(-Wno-float-conversion)
  endif()
endif()
