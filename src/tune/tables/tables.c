/* Which chips and kernels have a table. */
#include "tune/built_in.h"

static const oa_built_in_row sm_90_hopper[] = {
#include "sm_90_hopper.inc"
    {0}};

static const oa_built_in_row h100_matrix[] = {
#include "h100_matrix.inc"
    {0}};

/* CUDA's go by architecture, as cached code does, so that a blob serves every chip of one. */
const oa_built_in_table oa_built_in_tables[] = {
    {"sm_90", "hopper", sm_90_hopper},
    {"NVIDIA H100", "matrix", h100_matrix},
    {0},
};
