/* Written by bench/make_table.py on NVIDIA H100 80GB HBM3, NVIDIA 580.178.04. */
{64, OA_CAUSAL, OA_LONG, "tile_q=128,tile_kv=64,subgroup_rows=32,shared_q=0,prefetch=1"},
{64, OA_CAUSAL, OA_SHORT, "tile_q=128,tile_kv=64,subgroup_rows=32,shared_q=0,prefetch=1"},
{64, OA_CAUSAL, OA_SMALL, "tile_q=128,tile_kv=64,subgroup_rows=32,shared_q=0,prefetch=1"},
{64, OA_DENSE, OA_LONG, "tile_q=128,tile_kv=64,subgroup_rows=32,shared_q=0,prefetch=1"},
{64, OA_DENSE, OA_SHORT, "tile_q=128,tile_kv=64,subgroup_rows=32,shared_q=0,prefetch=1"},
{64, OA_MASKED, OA_LONG, "tile_q=128,tile_kv=64,subgroup_rows=32,shared_q=0,prefetch=1"},
