target_sources(omniattn_objects PRIVATE
  built_in.c
  candidates.c
  results.c
  search.c
  tables/tables.c
  trial.c
  tune.c)
