/* Structs that start with their size, passed by programs built against any release. */
#ifndef OA_DESCRIPTOR_H
#define OA_DESCRIPTOR_H

#include "omniattn/omniattn.h"

/* Copies the caller's struct into this build's `own`. Fields that the caller lacks become zero, and
 * a newer caller's extra fields must be zero. `theirs` may be NULL, which is an error. */
oa_status oa_descriptor_read(void *own, size_t own_size, const void *theirs, const char *name,
                             oa_error *error);

/* Checks a struct that is about to be filled, for functions that must fail before they act. */
oa_status oa_descriptor_check(const void *theirs, const char *name, oa_error *error);

/* Fills the caller's struct from `own`, keeping its size and zeroing fields that this build lacks.
 */
oa_status oa_descriptor_write(void *theirs, const void *own, size_t own_size, const char *name,
                              oa_error *error);

#endif
