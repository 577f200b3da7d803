#include "tune/built_in.h"

#include <string.h>

enum { TUNED_ALIGNMENT = 16, TUNED_MASK_BLOCK = 128 };

/* Any other feature or pass changes what a kernel needs of registers and shared memory. Comparing
 * the whole structure also excludes those that are added later. */
static bool is_plain(const oa_structure *structure) {
    const oa_dtype dtype = structure->compute_dtype;
    const int32_t mask_block = structure->mask_block_q != 0 ? TUNED_MASK_BLOCK : 0;
    const oa_structure plain = {
        .q_dtype = dtype,
        .k_dtype = dtype,
        .v_dtype = dtype,
        .out_dtype = dtype,
        .compute_dtype = dtype,
        .qk_dim = structure->qk_dim,
        .v_dim = structure->qk_dim,
        .alignment = TUNED_ALIGNMENT,
        .mask_block_q = mask_block,
        .mask_block_kv = mask_block,
    };
    return (dtype == OA_F16 || dtype == OA_BF16) && memcmp(structure, &plain, sizeof plain) == 0;
}

/* False if it is in none. A batch-invariant plan's bits must not follow its batch. */
static bool classify(const oa_problem *problem, oa_built_in_row *class_of) {
    const oa_structure *structure = &problem->structure;
    const int64_t rows = problem->typical_q_len;
    const int64_t keys = problem->typical_kv_len != 0 ? problem->typical_kv_len : rows;
    const int64_t tokens = rows < keys ? rows : keys;
    const double all_rows = (double)rows * problem->q_heads *
                            (double)(problem->typical_batch != 0 ? problem->typical_batch : 1);
    *class_of = (oa_built_in_row){
        .dim = structure->qk_dim,
        .pattern = structure->mask_block_q != 0 ? OA_MASKED
                   : problem->causal            ? OA_CAUSAL
                                                : OA_DENSE,
        .extent = all_rows < OA_FILLING_ROWS ? OA_SMALL
                  : tokens < OA_LONG_TOKENS  ? OA_SHORT
                                             : OA_LONG,
    };
    return is_plain(structure) && !problem->window && !problem->batch_invariant &&
           tokens >= OA_LEAST_TABLED_TOKENS;
}

/* A limit on shared memory asks for the tiles of another chip. */
static bool serves(const oa_built_in_table *table, const oa_device *device,
                   const oa_kernel *kernel) {
    const uint32_t limit = device->desc.max_shared_bytes;
    return (limit == 0 || limit > device->shared_bytes) &&
           strcmp(table->kernel, kernel->name) == 0 &&
           (strstr(device->name, table->chip) != NULL ||
            strstr(device->driver, table->chip) != NULL);
}

const char *oa_built_in_settings(const oa_built_in_table *tables, const oa_device *device,
                                 const oa_kernel *kernel, const oa_problem *problem) {
    oa_built_in_row own;
    if (!classify(problem, &own)) {
        return NULL;
    }
    for (const oa_built_in_table *table = tables; table->chip != NULL; table++) {
        if (!serves(table, device, kernel)) {
            continue;
        }
        for (const oa_built_in_row *row = table->rows; row->settings != NULL; row++) {
            if (row->dim == own.dim && row->pattern == own.pattern && row->extent == own.extent) {
                return row->settings;
            }
        }
    }
    return NULL;
}
