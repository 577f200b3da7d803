target_sources(omniattn_objects PRIVATE
  builder.c
  elements.c
  mask.c
  pack.c
  ranges.c
  reblock.c
  source.c)
