#include <math.h>

#include "rows.h"
#include "sequences.h"
#include "utility.h"

static const float LARGEST_E4M3 = 448;

static float largest_magnitude(const double *row, int32_t dim) {
    double largest = 0;
    for (int32_t d = 0; d < dim; d++) {
        largest = isnan(row[d]) || fabs(row[d]) > largest ? fabs(row[d]) : largest;
    }
    return (float)largest;
}

static void append_row(const oa_appended *tensor, oa_reference_place from, oa_reference_place to,
                       bool writes_scale) {
    const int32_t dim = (int32_t)tensor->dim;
    double row[OA_MAX_HEAD_DIM];
    oa_reference_load_row(row, oa_reference_row(tensor->source, from), tensor->source_dtype, dim);
    if (tensor->scale.base != 0) {
        float *scale = oa_reference_row(tensor->scale, to);
        if (writes_scale) {
            *scale = largest_magnitude(row, dim) / LARGEST_E4M3;
        }
        for (int32_t d = 0; d < dim; d++) {
            row[d] = *scale == 0 ? 0 : (float)row[d] / *scale;
        }
    }
    oa_reference_store_row(oa_reference_row(tensor->cache, to), tensor->cache_dtype, row, dim);
}

static void append_sequence(const oa_kv_append_arguments *args, uint32_t index, uint32_t head) {
    const oa_reference_sequence own = oa_reference_find_sequence(&args->sequences, index);
    const oa_reference_pages pages = {args->page_table, args->page_table_stride, args->page_size,
                                      args->page_count};
    for (int32_t row = 0; row < own.q_len; row++) {
        const int32_t key = own.kv_len - own.q_len + row;
        if (key < 0 || (args->ring ? key < own.kv_len - own.room : key >= own.room)) {
            continue;
        }
        const int32_t slot = own.kv_first + key % own.room;
        const oa_reference_place from = {true, index, head, (uint64_t)own.q_first + (uint64_t)row};
        const oa_reference_place to = oa_reference_find_slot(&pages, index, head, (uint64_t)slot);
        for (int i = 0; i < 2 && to.exists && args->tensors[i].dim != 0; i++) {
            append_row(&args->tensors[i], from, to, args->writes_scales);
        }
    }
}

void oa_reference_kv_append(const oa_kv_append_arguments *args) {
    for (uint32_t index = 0; index < args->sequences.count; index++) {
        for (uint32_t head = 0; head < args->heads; head++) {
            append_sequence(args, index, head);
        }
    }
}
