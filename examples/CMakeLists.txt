add_executable(example_attention attention.c)
target_link_libraries(example_attention PRIVATE omniattn::shared $<$<BOOL:${UNIX}>:m>)

add_executable(example_block_mask block_mask.c)
target_link_libraries(example_block_mask PRIVATE omniattn::static $<$<BOOL:${UNIX}>:m>)

add_custom_target(omniattn_examples)
add_dependencies(omniattn_examples example_attention example_block_mask)
