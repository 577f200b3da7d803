#include "inputs.h"

#include <stdlib.h>

/* e4m3 elements use most of the type's range, and their rows' scales bring them back to about 1. */
static const double e4m3_deviation = 64;
static const double scale_spread = 0.1;

static bench_part scale_of(bench_part part) {
    return part == BENCH_K ? BENCH_K_SCALE : BENCH_V_SCALE;
}

static oa_status create_part(bench_inputs *inputs, bench_part part, oa_dtype dtype, int32_t columns,
                             oa_error *error) {
    const bool is_k = part == BENCH_K;
    if (dtype == OA_F8_E4M3) {
        inputs->columns[scale_of(part)] = 1;
        CLI_TRY(bench_noise_create(&inputs->parts[scale_of(part)],
                                   is_k ? BENCH_STREAM_K_SCALE : BENCH_STREAM_V_SCALE, OA_F32,
                                   1 / e4m3_deviation, scale_spread / e4m3_deviation, error));
    }
    inputs->columns[part] = columns;
    return bench_noise_create(&inputs->parts[part], is_k ? BENCH_STREAM_K : BENCH_STREAM_V, dtype,
                              0, dtype == OA_F8_E4M3 ? e4m3_deviation : 1, error);
}

oa_status bench_inputs_create(bench_inputs *inputs, const bench_workload *workload,
                              oa_error *error) {
    *inputs = (bench_inputs){workload};
    CLI_TRY(bench_noise_create(&inputs->q, BENCH_STREAM_Q, workload->dtype, 0, 1, error));
    CLI_TRY(bench_noise_store_as(&inputs->q, bench_q_dtype(workload), error));
    if (bench_is_backward(workload)) {
        CLI_TRY(bench_noise_create(&inputs->dout, BENCH_STREAM_DOUT, workload->dtype, 0, 1, error));
        CLI_TRY(bench_noise_store_as(&inputs->dout, bench_out_dtype(workload), error));
    }
    CLI_TRY(create_part(inputs, BENCH_K, bench_k_dtype(workload), workload->dim, error));
    if (workload->latent) {
        return OA_OK;
    }
    return create_part(inputs, BENCH_V, bench_v_dtype(workload), workload->v_dim, error);
}

void bench_inputs_destroy(bench_inputs *inputs) {
    free(inputs->q.levels);
    free(inputs->dout.levels);
    for (int part = 0; part < BENCH_PARTS; part++) {
        free(inputs->parts[part].levels);
    }
}

size_t bench_row_bytes(const bench_inputs *inputs, bench_part part) {
    return (size_t)oa_dtype_bytes(inputs->parts[part].dtype, (uint64_t)inputs->columns[part]);
}

void bench_fill_keys(const bench_inputs *inputs, bench_part part, int64_t sequence, int64_t kv_head,
                     bench_keys keys, void *to) {
    const bench_sequence lengths = bench_sequence_at(inputs->workload, sequence);
    const int64_t first_row =
        lengths.keys_before * inputs->workload->kv_heads + kv_head * lengths.kv_len + keys.begin;
    const size_t columns = (size_t)inputs->columns[part];
    bench_noise_fill(&inputs->parts[part], (uint64_t)first_row * columns,
                     (size_t)(keys.end - keys.begin) * columns, to);
}

oa_status bench_dequantise_head(const bench_inputs *inputs, bench_part part, int64_t sequence,
                                int64_t kv_head, void *to, oa_error *error) {
    const bench_workload *workload = inputs->workload;
    const bench_part source = workload->latent ? BENCH_K : part;
    const oa_dtype stored = inputs->parts[source].dtype;
    const int32_t kv_len = bench_sequence_at(workload, sequence).kv_len;
    const size_t columns = (size_t)(part == BENCH_K ? workload->dim : workload->v_dim);
    if (stored == workload->dtype && source == part) {
        bench_fill_keys(inputs, part, sequence, kv_head, (bench_keys){0, kv_len}, to);
        return OA_OK;
    }
    for (int32_t key = 0; key < kv_len; key++) {
        const bench_keys one_key = {key, key + 1};
        float row[OA_MAX_HEAD_DIM];
        double values[OA_MAX_HEAD_DIM];
        bench_fill_keys(inputs, source, sequence, kv_head, one_key, row);
        CLI_TRY(oa_convert(values, OA_F64, row, stored, columns, error));
        if (stored == OA_F8_E4M3) {
            float scale = 0;
            bench_fill_keys(inputs, scale_of(source), sequence, kv_head, one_key, &scale);
            for (size_t i = 0; i < columns; i++) {
                values[i] *= scale;
            }
        }
        CLI_TRY(oa_convert((char *)to + oa_dtype_bytes(workload->dtype, (uint64_t)key * columns),
                           workload->dtype, values, OA_F64, columns, error));
    }
    return OA_OK;
}
