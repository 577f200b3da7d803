if(MSVC)
  add_compile_options(/W3 $<$<BOOL:${OMNIATTN_WERROR}>:/WX>)
else()
  # Descriptors name only the fields that they set, which C++ compilers would warn about.
  add_compile_options(
    -Wall -Wextra -Wshadow -Wno-missing-field-initializers
    "$<$<COMPILE_LANGUAGE:C>:-Wpedantic;-Wconversion;-Wstrict-prototypes;-Wmissing-prototypes;-Wvla>"
    $<$<BOOL:${OMNIATTN_WERROR}>:-Werror>)
endif()
