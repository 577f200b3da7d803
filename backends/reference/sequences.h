/* A sequence's rows and keys, as src/utilities/sequences.def finds them. */
#ifndef OA_REFERENCE_SEQUENCES_H
#define OA_REFERENCE_SEQUENCES_H

#include "backend.h"

typedef struct oa_reference_sequence {
    int32_t q_first;
    int32_t q_len;
    int32_t kv_first;
    int32_t room;
    int32_t kv_len; /* not yet limited by the room */
} oa_reference_sequence;

oa_reference_sequence oa_reference_find_sequence(const oa_sequences *all, uint32_t index);

#endif
