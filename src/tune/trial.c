#include "tune/trial.h"

#include <math.h>
#include <string.h>

#include "counts.h"
#include "descriptor.h"
#include "error.h"
#include "tensor.h"

enum { CHUNK_BYTES = OA_TRIAL_CHUNK * sizeof(float), GROUP = 1024 };

oa_status oa_trial_take_turn(const oa_trial *trial, oa_device_use use, oa_error *error) {
    return trial->hooks.take_turn != NULL ? trial->hooks.take_turn(trial->user, use, error) : OA_OK;
}

static oa_status send(const oa_trial *trial, const oa_plan *plan, const oa_target *target,
                      oa_error *error) {
    return trial->is_backward ? oa_backward(plan, &trial->backward, target, error)
                              : oa_forward(plan, &trial->forward, target, error);
}

/* Without `seconds` the calls are only checked. */
static oa_status record(const oa_trial *trial, const oa_plan *plan, int repeats, double *seconds,
                        oa_error *error) {
    oa_recording *recording = NULL;
    oa_status status = oa_recording_create(trial->device, &recording, error);
    const oa_target target = oa_recording_target(recording);
    for (int i = 0; status == OA_OK && i < repeats; i++) {
        status = send(trial, plan, &target, error);
    }
    if (status == OA_OK && seconds != NULL) {
        status = oa_recording_run(recording, seconds, error);
    }
    oa_recording_destroy(recording);
    return status;
}

oa_status oa_trial_time(const oa_trial *trial, const oa_plan *plan, int repeats, double *seconds,
                        oa_error *error) {
    OA_TRY(record(trial, plan, repeats, seconds, error));
    *seconds /= repeats;
    return OA_OK;
}

/* ---- Moving the results ---- */

static void point_at(const oa_trial_result *result, const oa_buffer *buffer) {
    result->tensor->address = oa_buffer_range(buffer).address + result->shift;
    result->tensor->bytes = oa_buffer_range(buffer).bytes - result->shift;
}

static oa_status move(oa_trial *trial, const char *name, oa_tensor *tensor, oa_error *error) {
    if (!oa_tensor_is_given(tensor) || oa_tensor_is_empty(tensor)) {
        return OA_OK;
    }
    oa_trial_result *result = &trial->results[trial->result_count++];
    *result = (oa_trial_result){.name = name, .tensor = tensor, .shift = tensor->address % 16};
    const uint64_t bytes = result->shift + oa_tensor_span(tensor);
    OA_TRY(oa_buffer_create(trial->device, bytes, &result->actual, error));
    OA_TRY(oa_buffer_create(trial->device, bytes, &result->expected, error));
    point_at(result, result->actual);
    return OA_OK;
}

static oa_status move_gradients(oa_trial *trial, oa_error *error) {
    oa_backward_args *args = &trial->backward;
    OA_TRY(move(trial, "dq", &args->dq, error));
    OA_TRY(move(trial, "dk", &args->dk, error));
    OA_TRY(move(trial, "dv", &args->dv, error));
    OA_TRY(move(trial, "dbias", &args->dbias, error));
    OA_TRY(move(trial, "dsinks", &args->dsinks, error));
    for (size_t i = 0; i < args->score_gradient_count; i++) {
        oa_score_gradient *own = &trial->score_gradients[i];
        *own = args->score_gradients[i];
        OA_TRY(move(trial, own->name, &own->gradient, error));
    }
    args->score_gradients = trial->score_gradients;
    return OA_OK;
}

oa_status oa_trial_open(oa_trial *trial, const oa_plan *plan, const oa_forward_args *forward,
                        const oa_backward_args *backward, oa_error *error) {
    trial->device = plan->device;
    trial->is_backward = backward != NULL;
    if (backward != NULL) {
        OA_TRY(oa_descriptor_read(&trial->backward, sizeof *backward, backward, "backward", error));
        forward = trial->backward.forward;
    }
    OA_TRY(oa_descriptor_read(&trial->forward, sizeof *forward, forward, "forward", error));
    trial->backward.forward = &trial->forward;
    trial->forward.workspace = trial->backward.workspace = (oa_workspace){0};
    trial->forward.max_part_flops = trial->backward.max_part_flops = 0;
    trial->forward.part = trial->backward.part = 0;
    OA_TRY(record(trial, plan, 1, NULL, error));

    trial->chunks = oa_allocate(&trial->device->desc.allocator, 3, CHUNK_BYTES);
    if (trial->chunks == NULL) {
        return OA_NO_MEMORY(error, "comparing results");
    }
    if (backward != NULL) {
        return move_gradients(trial, error);
    }
    OA_TRY(move(trial, "out", &trial->forward.out, error));
    OA_TRY(move(trial, "lse", &trial->forward.lse, error));
    return move(trial, "row_max", &trial->forward.row_max, error);
}

void oa_trial_close(oa_trial *trial) {
    for (size_t i = 0; i < trial->result_count; i++) {
        oa_buffer_destroy(trial->results[i].actual);
        oa_buffer_destroy(trial->results[i].expected);
    }
    oa_release(trial->chunks);
}

/* ---- Checking ---- */

/* Zeros show a candidate that writes nothing, and make the gaps between rows compare equal. */
static oa_status run_from_zeros(oa_trial *trial, const oa_plan *plan, bool is_expected,
                                oa_error *error) {
    memset(trial->chunks, 0, CHUNK_BYTES);
    OA_TRY(oa_trial_take_turn(trial, OA_USE_SHARED, error));
    for (size_t i = 0; i < trial->result_count; i++) {
        const oa_trial_result *result = &trial->results[i];
        oa_buffer *buffer = is_expected ? result->expected : result->actual;
        const uint64_t bytes = oa_buffer_range(buffer).bytes;
        point_at(result, buffer);
        for (uint64_t at = 0; at < bytes; at += CHUNK_BYTES) {
            const size_t more = (size_t)oa_smaller(bytes - at, CHUNK_BYTES);
            OA_TRY(oa_buffer_upload(buffer, at, trial->chunks, more, error));
        }
    }
    OA_TRY(send(trial, plan, NULL, error));
    return oa_trial_take_turn(trial, OA_USE_NONE, error);
}

oa_status oa_trial_expect(oa_trial *trial, const oa_plan *plan, oa_error *error) {
    const oa_status status = run_from_zeros(trial, plan, true, error);
    for (size_t i = 0; i < trial->result_count; i++) {
        point_at(&trial->results[i], trial->results[i].actual);
    }
    return status;
}

static oa_status read_chunk(const oa_trial *trial, const oa_buffer *buffer, oa_dtype dtype,
                            uint64_t first, size_t count, float *to, oa_error *error) {
    void *raw = trial->chunks + (size_t)2 * OA_TRIAL_CHUNK;
    OA_TRY(oa_trial_take_turn(trial, OA_USE_SHARED, error));
    OA_TRY(oa_buffer_download(buffer, oa_dtype_bytes(dtype, first), raw,
                              (size_t)oa_dtype_bytes(dtype, count), error));
    OA_TRY(oa_trial_take_turn(trial, OA_USE_NONE, error));
    return oa_convert(to, OA_F32, raw, dtype, count, error);
}

/* Sums of squares. A few wrong rows hide in the whole, so the worst group of elements counts too.
 */
typedef struct difference {
    double wanted;
    double error;
    double groups;
    double worst_excess; /* of a group's error over its own allowance */
    bool disagrees_on_finiteness;
} difference;

static void add_group(difference *sum, const float *actual, const float *wanted, size_t count,
                      double bound) {
    double size = 0;
    double error = 0;
    for (size_t i = 0; i < count; i++) {
        const double a = (double)actual[i];
        const double w = (double)wanted[i];
        if (isfinite(a) && isfinite(w)) {
            size += w * w;
            error += (a - w) * (a - w);
        } else if (a != w && !(isnan(a) && isnan(w))) {
            sum->disagrees_on_finiteness = true;
        }
    }
    sum->wanted += size;
    sum->error += error;
    sum->groups += size != 0;
    sum->worst_excess = fmax(sum->worst_excess, error - 16 * bound * bound * size);
}

/* The contract's, twice over since both sides err, and twice again for a gradient. */
static double bound_of(const oa_trial *trial, const oa_plan *plan, oa_dtype dtype) {
    const oa_dtype compute = plan->problem.structure.compute_dtype;
    const double bound = dtype == OA_BF16 || compute == OA_BF16 ? 5e-3
                         : dtype == OA_F16 || compute == OA_F16 ? 1e-3
                                                                : 1e-5;
    return bound * (trial->is_backward ? 4 : 2);
}

static oa_status compare(const oa_trial *trial, const oa_trial_result *result, double bound,
                         oa_error *error) {
    const oa_dtype dtype = result->tensor->dtype;
    const uint64_t count =
        oa_divide_up(oa_buffer_range(result->actual).bytes, oa_dtype_bytes(dtype, 1));
    float *actual = trial->chunks;
    float *wanted = trial->chunks + OA_TRIAL_CHUNK;
    difference sum = {0};
    for (uint64_t first = 0; first < count; first += OA_TRIAL_CHUNK) {
        const size_t chunk = (size_t)oa_smaller(count - first, OA_TRIAL_CHUNK);
        OA_TRY(read_chunk(trial, result->actual, dtype, first, chunk, actual, error));
        OA_TRY(read_chunk(trial, result->expected, dtype, first, chunk, wanted, error));
        for (size_t at = 0; at < chunk; at += GROUP) {
            add_group(&sum, actual + at, wanted + at, (size_t)oa_smaller(chunk - at, GROUP), bound);
        }
    }
    const double allowed = bound * bound * sum.wanted;
    if (sum.disagrees_on_finiteness) {
        return OA_UNSUPPORTED(error, "%s differs in which elements are finite", result->name);
    }
    if (sum.error > allowed || sum.worst_excess * sum.groups > 16 * allowed) {
        return OA_UNSUPPORTED(error, "%s differs by %.2g of its norm%s, and the limit is %.2g",
                              result->name, sqrt(sum.error / sum.wanted),
                              sum.error > allowed ? "" : ", mostly in one place", bound);
    }
    return OA_OK;
}

oa_status oa_trial_check(oa_trial *trial, const oa_plan *plan, oa_error *error) {
    OA_TRY(run_from_zeros(trial, plan, false, error));
    for (size_t i = 0; i < trial->result_count; i++) {
        const oa_trial_result *result = &trial->results[i];
        OA_TRY(compare(trial, result, bound_of(trial, plan, result->tensor->dtype), error));
    }
    return OA_OK;
}
