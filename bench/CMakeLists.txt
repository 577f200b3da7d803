target_sources(omniattn_cli PRIVATE
  bench.c
  check.c
  measure.c
  noise.c
  report.c
  tensors.c
  workload.c)
