/* The kernels of src/utilities/ in plain C, as their oracle. */
#ifndef OA_REFERENCE_UTILITY_H
#define OA_REFERENCE_UTILITY_H

#include "backend.h"

void oa_reference_make_mask(const oa_dispatch *dispatch);
void oa_reference_mask_columns(const oa_mask_columns_arguments *args);
void oa_reference_row_terms(const oa_row_terms_arguments *args);
void oa_reference_sink_gradients(const oa_sink_gradients_arguments *args);
void oa_reference_zero(const oa_zero_arguments *args);
void oa_reference_kv_append(const oa_kv_append_arguments *args);
void oa_reference_merge(const oa_merge_arguments *args);

/* But for decode, which this backend leaves to prefill. */
void oa_reference_schedule(const oa_schedule_arguments *args);

#endif
