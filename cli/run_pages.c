/* --page-size: turns K, V and their scales into pools of pages. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "run.h"

static void copy_into_pages(const run_operand *from, const run_integers *table,
                            const run_operand *pool) {
    const size_t row_bytes = (size_t)oa_dtype_bytes(from->dtype, (uint64_t)from->shape[RUN_DIM]);
    const int64_t heads = from->shape[RUN_HEADS];
    const int64_t tokens = from->shape[RUN_TOKENS];
    const int64_t page_size = pool->shape[RUN_TOKENS];
    for (int64_t entry = 0; entry < table->count; entry++) {
        const int64_t width = table->count / from->shape[RUN_BATCH];
        const int64_t first = entry % width * page_size;
        const int64_t count = tokens - first < page_size ? tokens - first : page_size;
        for (int64_t head = 0; head < heads; head++) {
            const size_t source = (size_t)((entry / width * heads + head) * tokens + first);
            const size_t target = (size_t)((table->values[entry] * heads + head) * page_size);
            memcpy((char *)pool->data + target * row_bytes,
                   (const char *)from->data + source * row_bytes, (size_t)count * row_bytes);
        }
    }
}

static oa_status divide_operand(run_operand *operand, const run_integers *table, int32_t page_size,
                                oa_error *error) {
    const size_t row_bytes =
        (size_t)oa_dtype_bytes(operand->dtype, (uint64_t)operand->shape[RUN_DIM]);
    const uint64_t rows = (uint64_t)(table->count * operand->shape[RUN_HEADS] * page_size);
    run_operand pool = *operand;
    pool.shape[RUN_BATCH] = table->count;
    pool.shape[RUN_TOKENS] = page_size;
    pool.data = cli_allocate(rows, row_bytes, error);
    pool.bytes = (size_t)rows * row_bytes;
    if (!pool.data) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    copy_into_pages(operand, table, &pool);
    free(operand->data);
    *operand = pool;
    return OA_OK;
}

oa_status run_divide_into_pages(run_problem *problem, int32_t page_size, oa_error *error) {
    static const int paged[] = {RUN_K, RUN_V, RUN_K_SCALE, RUN_V_SCALE};
    run_integers *table = &problem->page_table;
    table->count = problem->scores[RUN_BATCH] * ((problem->slots + page_size - 1) / page_size);
    if (table->count > INT32_MAX) {
        return CLI_BAD_INPUT(error, "--page-size %d gives %" PRId64 " pages, above %d", page_size,
                             table->count, INT32_MAX);
    }
    table->values = cli_allocate((uint64_t)table->count, sizeof *table->values, error);
    if (!table->values) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    /* Backwards, so that no page follows the one before it. */
    for (int64_t entry = 0; entry < table->count; entry++) {
        table->values[entry] = (int32_t)(table->count - 1 - entry);
    }
    for (size_t i = 0; i < CLI_COUNT(paged); i++) {
        if (problem->operands[paged[i]].data) {
            CLI_TRY(divide_operand(&problem->operands[paged[i]], table, page_size, error));
        }
    }
    return OA_OK;
}
