/* Chooses and compiles the kernel of a pass. */
#ifndef OA_CHOICE_H
#define OA_CHOICE_H

#include "plan.h"

#define OA_DECODE_KERNEL "decode"

bool oa_backend_decodes(const oa_backend_table *backend);

/* A plan has a program for each of these that its passes need. */
typedef enum oa_kernel_pass {
    OA_PREFILL,
    OA_DECODE,
    OA_QUERIES,
    OA_KEYS,
    OA_KERNEL_PASSES
} oa_kernel_pass;

const char *oa_kernel_pass_name(oa_kernel_pass pass);
oa_choice *oa_choice_of(oa_plan *plan, oa_kernel_pass pass);
const oa_kernel *const *oa_kernels_of(const oa_device *device, oa_kernel_pass pass);
oa_problem oa_problem_of_pass(const oa_plan *plan, const oa_plan_desc *desc, oa_kernel_pass pass);

/* NULL if the pass may take any. */
const char *oa_forced_kernel(const oa_plan_desc *desc, oa_kernel_pass pass);

/* Completes the settings, unless the kernel cannot run the problem. Needs the compile lock. */
oa_status oa_configure(oa_device *device, const oa_problem *problem, const oa_kernel *kernel,
                       oa_settings *settings, oa_error *error);

/* Whether a failure is the kernel's own, so that another may be tried. */
static inline bool oa_is_decline(oa_status status) {
    return status == OA_ERROR_UNSUPPORTED || status == OA_ERROR_COMPILE ||
           status == OA_ERROR_NOT_CACHED;
}

/* Fills the plan's prefill or decode. Takes the compile lock, like the next. */
oa_status oa_choose_forward(oa_plan *plan, const oa_plan_desc *desc, bool decode, oa_error *error);

/* Fills its queries, keys and backward_settings. */
oa_status oa_choose_backward(oa_plan *plan, const oa_plan_desc *desc, oa_error *error);

#endif
