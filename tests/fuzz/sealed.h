/* For fuzzers of formats that end in a checksum, which a random input would never pass. */
#ifndef OA_FUZZ_SEALED_H
#define OA_FUZZ_SEALED_H

#include <string.h>

#include "fuzz.h"
#include "stored.h"

/* Checks the input as it is, and again with its checksum repaired. */
static inline void fuzz_sealed(const uint8_t *data, size_t size,
                               void (*check)(const uint8_t *, size_t)) {
    check(data, size);
    if (size < OA_WORD_BYTES) {
        return;
    }
    uint8_t *repaired = malloc(size);
    FUZZ_CHECK(repaired != NULL);
    oa_stored_seal(memcpy(repaired, data, size), size);
    check(repaired, size);
    free(repaired);
}

#endif
