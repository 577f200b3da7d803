/* Chooses and compiles the kernel of a forward pass. */
#ifndef OA_CHOICE_H
#define OA_CHOICE_H

#include "plan.h"

#define OA_DECODE_KERNEL "decode"

bool oa_backend_decodes(const oa_backend_table *backend);

/* Fills the plan's prefill or decode. Takes the compile lock. */
oa_status oa_choose_kernel(oa_plan *plan, const oa_plan_desc *desc, bool decode, oa_error *error);

#endif
