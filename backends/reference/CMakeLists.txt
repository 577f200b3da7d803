target_sources(omniattn_objects PRIVATE
  device.c
  forward.c
  modifiers.c
  score.c
  utility.c
  visibility.c)
