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
    int64_t kv_len;
    int64_t q_offset;
    int64_t kv_offset;
} oa_reference_lane;

oa_reference_lane oa_reference_find_lane(const oa_dispatch *dispatch, uint32_t index);

/* Fills `visible`, which has lane->kv_len entries. */
void oa_reference_mark_visible(const oa_reference_lane *lane, int64_t row, bool *visible);

#endif
