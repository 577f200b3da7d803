target_sources(omniattn_objects PRIVATE
  buffer.c
  descriptor.c
  device.c
  dtype.c
  error.c
  floats.c
  forward.c
  forward_check.c
  forward_lower.c
  overlap.c
  plan.c
  platform.c
  problem.c
  settings.c
  target.c
  tensor.c)
add_subdirectory(mask)
