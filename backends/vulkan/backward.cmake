# The backward kernels. One build of a shader serves both dQ, and dK and dV.

target_sources(omniattn_objects PRIVATE
  backward.c matrix_backward.c matrix_backward_settings.c portable_backward.c)

omniattn_shader(portable_backward portable_backward.comp)
foreach(dtype f16 bf16)
  set(bfloat BFLOAT=$<STREQUAL:${dtype},bf16>)
  omniattn_shader(matrix_backward_direct_${dtype} matrix_backward.comp DEFINES ${bfloat} TRANSPOSED=0)
  omniattn_shader(matrix_backward_transposed_${dtype} matrix_backward.comp
    DEFINES ${bfloat} TRANSPOSED=1)
endforeach()
