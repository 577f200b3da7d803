#include <math.h>
#include <string.h>

#include "floats.h"
#include "lane.h"
#include "sequences.h"
#include "tensor.h"
#include "utility.h"

static const float ABOVE_ANY_SCORE = 0x1p126F;

static void write_terms(const oa_row_terms_arguments *args, oa_reference_place place) {
    const int32_t dim = (int32_t)args->dim;
    double out[OA_MAX_HEAD_DIM];
    double dout[OA_MAX_HEAD_DIM];
    oa_reference_load_row(out, oa_reference_row(args->result, place), args->dtype, dim);
    oa_reference_load_row(dout, oa_reference_row(args->dout, place), args->dtype, dim);
    double delta = 0;
    for (int32_t d = 0; d < dim; d++) {
        delta += out[d] * oa_float_round(dout[d], args->compute_dtype);
    }
    if (args->dlse.base != 0) {
        delta -= *(const float *)oa_reference_row(args->dlse, place) * OA_LOG2_E;
    }
    const float lse = *(const float *)oa_reference_row(args->lse, place);
    float *terms = oa_reference_row(args->terms, place);
    terms[0] = lse == -INFINITY ? ABOVE_ANY_SCORE : lse;
    terms[1] = lse == -INFINITY ? 0 : (float)delta;
}

void oa_reference_row_terms(const oa_row_terms_arguments *args) {
    for (uint32_t row = 0; row < args->rows; row++) {
        const uint32_t token = row / args->heads;
        write_terms(args, (oa_reference_place){true, token / args->tokens, row % args->heads,
                                               token % args->tokens});
    }
}

void oa_reference_sink_gradients(const oa_sink_gradients_arguments *args) {
    for (uint32_t head = 0; head < args->groups; head++) {
        const double sink =
            *(const float *)oa_host_pointer(args->sinks + head * args->sinks_stride);
        float *gradient = oa_host_pointer(args->dsinks + head * args->dsinks_stride);
        double sum = args->accumulates ? *gradient : 0;
        for (uint32_t index = 0; index < args->sequences.count; index++) {
            const oa_reference_sequence own = oa_reference_find_sequence(&args->sequences, index);
            for (int32_t row = 0; row < own.q_len && row < args->most_rows; row++) {
                const oa_reference_place place = {true, index, head,
                                                  (uint64_t)own.q_first + (uint64_t)row};
                const float *terms = oa_reference_row(args->terms, place);
                sum -= exp2(fmin(sink * OA_LOG2_E - terms[0], 0)) * terms[1];
            }
        }
        *gradient = (float)sum;
    }
}

void oa_reference_zero(const oa_zero_arguments *args) {
    for (size_t i = 0; i < sizeof args->ranges / sizeof *args->ranges; i++) {
        const oa_zeroed *range = &args->ranges[i];
        if (range->groups != 0) {
            const size_t words =
                (size_t)(range->groups - 1) * args->group_words + range->last_words;
            memset(oa_host_pointer(range->address), 0, words * sizeof(float));
        }
    }
}
