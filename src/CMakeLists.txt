target_sources(omniattn_objects PRIVATE
  error.c
  platform.c)
add_subdirectory(mask)
