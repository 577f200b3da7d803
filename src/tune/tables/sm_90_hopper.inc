/* Written by bench/make_table.py on NVIDIA H100 80GB HBM3, CUDA 13.0, NVRTC 13.0, sm_90. */
/* causal-small-d64: no one choice beats the rules, which follow the lengths. */
/* dense-short-d64: no one choice beats the rules, which follow the lengths. */
{128, OA_CAUSAL, OA_LONG, "tile_q=128,tile_kv=128,stages=2,q_stages=2,take_turns=1,out_stages=1"},
{128, OA_CAUSAL, OA_SHORT, "tile_q=128,tile_kv=128,stages=2,q_stages=2,take_turns=1,out_stages=1"},
{128, OA_CAUSAL, OA_SMALL, "tile_q=128,tile_kv=128,stages=2,q_stages=2,take_turns=1,out_stages=1"},
{128, OA_DENSE, OA_LONG, "tile_q=192,tile_kv=80,stages=2,q_stages=1,take_turns=1,out_stages=1"},
{128, OA_DENSE, OA_SHORT, "tile_q=128,tile_kv=128,stages=2,q_stages=2,take_turns=1,out_stages=1"},
{128, OA_MASKED, OA_LONG, "tile_q=128,tile_kv=128,stages=2,q_stages=2,take_turns=1,out_stages=1"},
{256, OA_CAUSAL, OA_LONG, "tile_q=128,tile_kv=64,stages=2,q_stages=1,take_turns=1,out_stages=0"},
{256, OA_DENSE, OA_LONG, "tile_q=128,tile_kv=80,stages=2,q_stages=1,take_turns=1,out_stages=0"},
{256, OA_MASKED, OA_LONG, "tile_q=128,stages=2,q_stages=1,take_turns=1,out_stages=0"},
{64, OA_CAUSAL, OA_LONG, "tile_q=192,tile_kv=128,stages=4,q_stages=2,take_turns=1,out_stages=1"},
{64, OA_CAUSAL, OA_SHORT, "tile_q=128,tile_kv=128,stages=4,q_stages=2,take_turns=1,out_stages=1"},
{64, OA_DENSE, OA_LONG, "tile_q=192,tile_kv=128,stages=4,q_stages=2,take_turns=1,out_stages=1"},
{64, OA_MASKED, OA_LONG, "tile_q=128,tile_kv=128,stages=4,q_stages=2,take_turns=1"},
