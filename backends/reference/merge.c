#include <math.h>

#include "rows.h"
#include "utility.h"

static void merge_row(const oa_merge_arguments *args, oa_reference_place place) {
    const int32_t dim = (int32_t)args->dim;
    double lses[OA_MAX_MERGE_PARTS];
    double top = -INFINITY;
    for (uint32_t part = 0; part < args->part_count; part++) {
        lses[part] = *(const float *)oa_reference_row(args->parts[part].lse, place);
        top = fmax(top, lses[part]);
    }
    double total = 0;
    double sums[OA_MAX_HEAD_DIM] = {0};
    for (uint32_t part = 0; part < args->part_count; part++) {
        if (lses[part] == -INFINITY) {
            continue;
        }
        const oa_merged *from = &args->parts[part];
        const double weight = lses[part] == top ? 1 : exp2(lses[part] - top);
        double row[OA_MAX_HEAD_DIM];
        oa_reference_load_row(row, oa_reference_row(from->rows, place), from->dtype, dim);
        total += weight;
        for (int32_t d = 0; d < dim; d++) {
            sums[d] += weight * row[d];
        }
    }
    for (int32_t d = 0; d < dim && total != 0; d++) {
        sums[d] /= total;
    }
    oa_reference_store_row(oa_reference_row(args->result.rows, place), args->result.dtype, sums,
                           dim);
    if (args->result.lse.base != 0) {
        *(float *)oa_reference_row(args->result.lse, place) = (float)(top + log2(total));
    }
}

void oa_reference_merge(const oa_merge_arguments *args) {
    for (uint32_t row = 0; row < args->rows; row++) {
        const uint32_t token = row / args->heads;
        merge_row(args, (oa_reference_place){true, token / args->tokens, row % args->heads,
                                             token % args->tokens});
    }
}
