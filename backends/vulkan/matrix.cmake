# The matrix kernel: its host code, and a build of its shaders for each type and variant.

target_sources(omniattn_objects PRIVATE matrix.c matrix_layout.c matrix_settings.c matrix_tuning.c)

foreach(dtype f16 bf16)
  set(bfloat BFLOAT=$<STREQUAL:${dtype},bf16>)
  omniattn_shader(matrix_probe_${dtype} matrix_probe.comp DEFINES ${bfloat})
  omniattn_shader(matrix_direct_${dtype} matrix.comp DEFINES ${bfloat} TRANSPOSED=0 STREAMED=0)
  omniattn_shader(matrix_transposed_${dtype} matrix.comp DEFINES ${bfloat} TRANSPOSED=1 STREAMED=0)
  omniattn_shader(matrix_streamed_${dtype} matrix.comp DEFINES ${bfloat} TRANSPOSED=0 STREAMED=1)
endforeach()
