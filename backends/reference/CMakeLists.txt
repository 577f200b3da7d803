target_sources(omniattn_objects PRIVATE
  backward.c
  backward_utilities.c
  device.c
  forward.c
  kv_append.c
  lane.c
  mask_utilities.c
  merge.c
  modifiers.c
  rows.c
  score.c
  sequences.c
  visibility.c)
