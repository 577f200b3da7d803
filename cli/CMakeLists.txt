add_executable(omniattn_cli
  cache_file.c
  check/cases.c
  check/check.c
  check/report.c
  check/scene.c
  check/trial.c
  check/verdict.c
  clock.c
  device.c
  devices.c
  expr_inputs.c
  failure.c
  filesystem.c
  input_file.c
  json.c
  main.c
  mask.c
  mask_file.c
  mask_options.c
  npy.c
  options.c
  output_files.c
  raster.c
  run.c
  run_compute.c
  run_gradients.c
  run_mask.c
  run_modifiers.c
  run_operands.c
  run_pages.c
  run_plan.c
  run_problem.c
  run_report.c
  run_sequences.c
  svg.c
  system.c)
set_target_properties(omniattn_cli PROPERTIES OUTPUT_NAME omniattn)
target_include_directories(omniattn_cli PRIVATE . ../bench)
target_compile_definitions(omniattn_cli PRIVATE $<$<PLATFORM_ID:Linux>:_XOPEN_SOURCE=700>)
target_link_libraries(omniattn_cli PRIVATE omniattn::static $<$<BOOL:${UNIX}>:m>)

add_subdirectory(../bench ${PROJECT_BINARY_DIR}/bench)
