/* Which keys lengths, positions and the block mask let a row see. */
#ifndef OA_REFERENCE_VISIBILITY_H
#define OA_REFERENCE_VISIBILITY_H

#include "backend.h"

/* One query head of one sequence. */
typedef struct oa_reference_lane {
    const oa_structure *structure;
    const oa_arguments *arguments;
    uint64_t sequence;
    uint64_t head;
    int64_t q_first;
    int64_t q_len;
    int64_t kv_first;
    int64_t oldest_key; /* a ring has lost those before it */
    int64_t kv_len;
    int64_t q_offset;
    int64_t kv_offset;
} oa_reference_lane;

/* `listed` is NULL unless the call has a list. */
oa_reference_lane oa_reference_find_lane(const oa_dispatch *dispatch, uint32_t index,
                                         const oa_listed_tile *listed);

/* Fills `visible`, which has an entry for each key from the oldest. */
void oa_reference_mark_visible(const oa_reference_lane *lane, int64_t row, bool *visible);

#endif
