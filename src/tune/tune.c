/* Checks a request to tune, and shares its time among the passes that its call runs. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "descriptor.h"
#include "error.h"
#include "forward.h"
#include "mask/mask.h"
#include "tune/results.h"
#include "tune/search.h"

static const double default_max_seconds = 30;

/* Results are stored under the hints, so those must describe what is timed. */
static oa_status check_hint(const char *name, int64_t hint, int64_t size, bool is_bound,
                            oa_error *error) {
    const int excess = oa_size_class((double)hint) - oa_size_class((double)size);
    if (hint != 0 && (excess > 0 || (excess < 0 && !is_bound))) {
        return OA_INVALID(error, "%s is %" PRId64 ", but the call to tune has %s%" PRId64, name,
                          hint, is_bound ? "at most " : "", size);
    }
    return OA_OK;
}

static oa_status check_hints(const oa_plan *plan, const oa_plan_desc *desc,
                             const oa_forward_args *args, oa_error *error) {
    oa_extents extents;
    OA_TRY(oa_forward_check_shapes(plan, args, &extents, error));
    const bool keys_vary =
        oa_tensor_is_given(&args->kv_lens) || oa_tensor_is_given(&args->kv_starts) || desc->ring;
    OA_TRY(check_hint("typical_batch", desc->typical_batch, extents.batch, false, error));
    OA_TRY(
        check_hint("typical_q_len", desc->typical_q_len, extents.most_rows, desc->packed, error));
    OA_TRY(check_hint("typical_kv_len", desc->typical_kv_len,
                      oa_value_or(args->kv_len, extents.most_keys), keys_vary, error));
    const oa_mask *mask = desc->typical_mask;
    if (mask != NULL &&
        (mask->shape.q_len != args->mask->q_len || mask->shape.kv_len != args->mask->kv_len)) {
        return OA_INVALID(error,
                          "typical_mask has the lengths %" PRId64 " and %" PRId64
                          ", but the call's mask %" PRId64 " and %" PRId64,
                          mask->shape.q_len, mask->shape.kv_len, args->mask->q_len,
                          args->mask->kv_len);
    }
    return OA_OK;
}

/* Fills a flag for each oa_kernel_pass. */
static oa_status find_passes(const oa_plan *plan, const oa_trial *trial, bool *runs,
                             oa_error *error) {
    oa_call_info info = OA_CALL_INFO();
    if (trial->is_backward) {
        OA_TRY(oa_backward_query(plan, &trial->backward, &info, error));
        runs[OA_KEYS] = oa_tensor_is_given(&trial->backward.dk);
        runs[OA_QUERIES] = oa_tensor_is_given(&trial->backward.dq) &&
                           !(runs[OA_KEYS] && oa_program_sums_dq(plan->keys.program));
    } else {
        OA_TRY(oa_forward_query(plan, &trial->forward, &info, error));
        runs[OA_PREFILL] = strcmp(info.kernel, OA_DECODE_KERNEL) != 0;
        runs[OA_DECODE] = info.decode_base[0] != '\0';
    }
    return info.flops != 0 ? OA_OK : OA_INVALID(error, "the call to tune has no rows or no keys");
}

/* `plan` is made again after each pass, which compiles its winner into the cache. */
static oa_status tune_passes(oa_tuner *tuner, oa_plan **plan, oa_error *error) {
    oa_device *device = (*plan)->device;
    const oa_tune_args *args = &tuner->args;
    OA_TRY(oa_trial_open(&tuner->trial, *plan, args->forward, args->backward, error));
    OA_TRY(check_hints(*plan, &tuner->desc, &tuner->trial.forward, error));
    bool runs[OA_KERNEL_PASSES] = {false};
    OA_TRY(find_passes(*plan, &tuner->trial, runs, error));
    const double end =
        tuner->start + (args->max_seconds != 0 ? args->max_seconds : default_max_seconds);
    for (int pass = 0; pass < OA_KERNEL_PASSES && !tuner->is_stopped; pass++) {
        if (runs[pass]) {
            const bool is_last = pass + 1 == OA_KERNEL_PASSES || !runs[pass + 1];
            tuner->deadline = is_last ? end : (oa_host_seconds() + end) / 2;
            OA_TRY(oa_search_pass(tuner, *plan, (oa_kernel_pass)pass, error));
            oa_plan_destroy(*plan);
            OA_TRY(oa_plan_create(device, &tuner->desc, plan, error));
        }
    }
    return OA_OK;
}

static oa_status read_request(const oa_plan_desc *desc, const oa_tune_args *args, oa_tuner *tuner,
                              oa_error *error) {
    OA_TRY(oa_descriptor_read(&tuner->desc, sizeof tuner->desc, desc, "desc", error));
    OA_TRY(oa_descriptor_read(&tuner->args, sizeof tuner->args, args, "args", error));
    if ((tuner->args.forward == NULL) == (tuner->args.backward == NULL)) {
        return OA_INVALID(error, "exactly one of forward and backward must be given");
    }
    if (isnan(tuner->args.max_seconds) || tuner->args.max_seconds < 0) {
        return OA_INVALID(error, "max_seconds is %g; it must be positive, or 0 for %g",
                          tuner->args.max_seconds, default_max_seconds);
    }
    if (tuner->desc.kernel_settings != NULL) {
        return OA_INVALID(error, "kernel_settings is given, but they are what tuning chooses");
    }
    return OA_OK;
}

oa_status oa_tune_with_hooks(oa_device *device, const oa_plan_desc *desc, const oa_tune_args *args,
                             oa_tune_hooks hooks, oa_tune_info *info, oa_error *error) {
    OA_REQUIRE(device);
    if (info != NULL) {
        OA_TRY(oa_descriptor_check(info, "info", error));
    }
    oa_tuner tuner = {.start = oa_host_seconds(), .gain = 1};
    OA_TRY(read_request(desc, args, &tuner, error));
    tuner.trial = (oa_trial){.hooks = hooks, .user = tuner.args.user};
    oa_plan *plan = NULL;
    OA_TRY(oa_plan_create(device, &tuner.desc, &plan, error));
    const oa_status status = tune_passes(&tuner, &plan, error);
    oa_trial_close(&tuner.trial);
    oa_plan_destroy(plan);
    OA_TRY(status);
    return info != NULL ? oa_descriptor_write(info, &tuner.info, sizeof tuner.info, "info", error)
                        : OA_OK;
}

oa_status oa_tune(oa_device *device, const oa_plan_desc *desc, const oa_tune_args *args,
                  oa_tune_info *info, oa_error *error) {
    return oa_tune_with_hooks(device, desc, args, (oa_tune_hooks){0}, info, error);
}
