target_sources(omniattn_objects PRIVATE
  arithmetic.c
  bounds.c
  diagonal.c
  evaluate.c
  host_tensor.c
  inputs.c
  interval.c
  interval_float.c
  interval_int.c
  ir.c
  lexer.c
  names.c
  parser.c
  summary.c
  text.c
  typing.c)
