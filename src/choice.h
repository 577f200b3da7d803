/* Chooses and compiles the kernel of a pass. */
#ifndef OA_CHOICE_H
#define OA_CHOICE_H

#include "plan.h"

#define OA_DECODE_KERNEL "decode"

bool oa_backend_decodes(const oa_backend_table *backend);

/* Fills the plan's prefill or decode. Takes the compile lock, like the next. */
oa_status oa_choose_forward(oa_plan *plan, const oa_plan_desc *desc, bool decode, oa_error *error);

/* Fills its queries, keys and backward_settings. */
oa_status oa_choose_backward(oa_plan *plan, const oa_plan_desc *desc, oa_error *error);

#endif
