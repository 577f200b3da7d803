/* The kernels of src/utilities/ in plain C, as their oracle. */
#ifndef OA_REFERENCE_UTILITY_H
#define OA_REFERENCE_UTILITY_H

#include "backend.h"

void oa_reference_make_mask(const oa_dispatch *dispatch);
void oa_reference_kv_append(const oa_kv_append_arguments *args);
void oa_reference_merge(const oa_merge_arguments *args);

/* Only for prefill, which is this backend's one pass. */
void oa_reference_schedule(const oa_schedule_arguments *args);

#endif
