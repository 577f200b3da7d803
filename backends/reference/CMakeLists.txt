target_sources(omniattn_objects PRIVATE
  device.c
  forward.c
  kv_append.c
  mask_utilities.c
  merge.c
  modifiers.c
  rows.c
  score.c
  sequences.c
  visibility.c)
