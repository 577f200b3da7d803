target_sources(omniattn_objects PRIVATE
  device.c
  forward.c
  visibility.c)
