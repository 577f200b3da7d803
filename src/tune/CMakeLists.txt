target_sources(omniattn_objects PRIVATE
  candidates.c
  results.c
  search.c
  trial.c
  tune.c)
