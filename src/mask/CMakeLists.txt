target_sources(omniattn_objects PRIVATE
  block_lists.c
  budget.c
  builder.c
  documents.c
  elements.c
  file.c
  mask.c
  neighborhood.c
  operations.c
  pack.c
  ranges.c
  reader.c
  source.c
  spans.c
  tile.c
  verify.c)
