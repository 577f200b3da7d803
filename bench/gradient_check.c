#include "gradient_check.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "bounds.h"

static bench_layout layout_of(const bench_tensors *tensors, bench_gradient gradient) {
    return gradient == BENCH_DQ ? bench_query_layout(tensors->workload)
                                : bench_cache_layout(&tensors->placement);
}

static uint64_t index_of(const bench_tensors *tensors, bench_gradient gradient,
                         const bench_gradient_sample *sample) {
    const bench_workload *workload = tensors->workload;
    if (gradient == BENCH_DQ) {
        return bench_row_index(workload, sample->sequence * workload->q_heads + sample->head,
                               sample->token);
    }
    const int64_t slots = tensors->placement.slots;
    const int64_t first = workload->packed
                              ? bench_sequence_at(workload, sample->sequence).keys_before
                              : sample->sequence * workload->kv_heads * slots;
    return (uint64_t)(first + sample->head * slots + sample->token);
}

/* Rows differ a thousandfold in size, so each is measured against its own. One that cancels, like
 * the dQ of a row with one key, is measured against its usual size. */
static oa_status squared_error_of(const bench_tensors *tensors, bench_gradient gradient,
                                  const bench_gradient_sample *want, double *squared_error,
                                  oa_error *error) {
    const oa_dtype dtype = bench_gradient_dtype(tensors->workload, gradient);
    const size_t columns = (size_t)bench_gradient_columns(tensors->workload, gradient);
    const size_t bytes = (size_t)oa_dtype_bytes(dtype, columns);
    double got[OA_MAX_HEAD_DIM];
    const uint64_t place =
        bench_place_of(layout_of(tensors, gradient), index_of(tensors, gradient, want));
    CLI_TRY(oa_buffer_download(tensors->gradients[gradient], place * bytes, tensors->chunk, bytes,
                               error));
    CLI_TRY(oa_convert(got, OA_F64, tensors->chunk, dtype, columns, error));
    const double excused =
        dtype == OA_F16 || tensors->workload->dtype == OA_F16 ? CLI_F16_UNDERFLOW : 0;
    double wrong = 0;
    double size = 0;
    for (size_t i = 0; i < columns; i++) {
        const double difference =
            isfinite(got[i]) ? fmax(0, fabs(got[i] - want->values[i]) - excused) : INFINITY;
        wrong += difference * difference;
        size += (double)want->values[i] * want->values[i];
    }
    *squared_error = wrong == 0 ? 0 : wrong / fmax(size, want->usual_square * (double)columns);
    return OA_OK;
}

typedef struct gradient_findings {
    double error;
    const bench_gradient_sample *worst;
    bench_non_finite non_finite;
} gradient_findings;

static oa_status examine(const bench_tensors *tensors, const bench_gradient_samples *expected,
                         bench_gradient gradient, gradient_findings *findings, oa_error *error) {
    const bench_gradient_sample *samples = expected->samples[gradient];
    const size_t count = expected->counts[gradient];
    double total = 0;
    double largest = 0;
    findings->worst = &samples[0];
    for (size_t i = 0; i < count; i++) {
        double squared_error = 0;
        CLI_TRY(squared_error_of(tensors, gradient, &samples[i], &squared_error, error));
        total += squared_error;
        if (squared_error > largest) {
            largest = squared_error;
            findings->worst = &samples[i];
        }
    }
    findings->error = sqrt(total / (double)count);
    return bench_tensors_find_non_finite(tensors, tensors->gradients[gradient],
                                         bench_gradient_dtype(tensors->workload, gradient),
                                         &findings->non_finite, error);
}

/* Returns the characters that it wrote: none if the gradient is right. */
static int describe_fault(const bench_tensors *tensors, bench_gradient gradient,
                          const gradient_findings *findings, char *text, size_t capacity) {
    const bench_workload *workload = tensors->workload;
    const char *name = bench_gradient_name(gradient);
    if (findings->non_finite.count > 0) {
        const oa_tensor tensor = bench_tensors_gradient(tensors, gradient);
        const int64_t *shape = tensor.shape;
        const int64_t first = (int64_t)findings->non_finite.first;
        const int64_t row =
            (int64_t)bench_index_at(layout_of(tensors, gradient), (uint64_t)(first / shape[3]));
        const int64_t line = row / shape[2];
        return snprintf(text, capacity,
                        "; %" PRIu64 " elements of %s are unwritten or not finite, from [%" PRId64
                        ", %" PRId64 ", %" PRId64 ", %" PRId64 "]",
                        findings->non_finite.count, name, line / shape[1], line % shape[1],
                        row % shape[2], first % shape[3]);
    }
    const double bound = 2 * fmax(cli_out_bound(workload->dtype),
                                  cli_out_bound(bench_gradient_dtype(workload, gradient)));
    if (findings->error <= bound) {
        return 0;
    }
    return snprintf(text, capacity, "; %s error %.2e is above %.0e, worst at [%" PRId64 ", %d, %d]",
                    name, findings->error, bound, findings->worst->sequence, findings->worst->head,
                    findings->worst->token);
}

oa_status bench_check_gradients(const bench_tensors *tensors,
                                const bench_gradient_samples *expected, bench_accuracy *accuracy,
                                oa_error *error) {
    enum { FAULT_BYTES = 200 }; /* more than one description can take */
    char faults[BENCH_GRADIENTS * FAULT_BYTES] = "";
    int length = 0;
    *accuracy = (bench_accuracy){0};
    for (bench_gradient gradient = BENCH_DQ; gradient < BENCH_GRADIENTS; gradient++) {
        if (bench_has_gradient(tensors->workload, gradient)) {
            gradient_findings findings = {0};
            CLI_TRY(examine(tensors, expected, gradient, &findings, error));
            accuracy->gradient_errors[gradient] = findings.error;
            accuracy->out_error = fmax(accuracy->out_error, findings.error);
            length += describe_fault(tensors, gradient, &findings, faults + length, FAULT_BYTES);
        }
    }
    accuracy->passed = length == 0;
    if (!accuracy->passed) {
        cli_set_error(&accuracy->fault, OA_ERROR_DRIVER, "%s", faults + sizeof "; " - 1);
    }
    return OA_OK;
}
