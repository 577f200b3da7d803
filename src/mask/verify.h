/* Checks lists that came from outside the library. */
#ifndef OA_MASK_VERIFY_H
#define OA_MASK_VERIFY_H

#include "error.h"
#include "mask/mask.h"

#define OA_MASK_DAMAGED(error, ...) \
    OA_FAIL(error, OA_ERROR_DAMAGED_DATA, "the saved mask is damaged: " __VA_ARGS__)

/* Accepts exactly the lists that the builder makes, in time that follows their bytes. Fills in what
 * follows from them: each row's first entries, full_blocks and visible. */
oa_status oa_mask_verify(oa_mask *mask, oa_error *error);

#endif
