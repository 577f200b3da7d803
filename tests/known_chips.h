/* What drivers report of some chips, for tests and tools that lack them. tools/chip_compile.c holds
 * the entries of AMD and Intel to what Mesa's drivers answer. */
#ifndef OA_TESTS_KNOWN_CHIPS_H
#define OA_TESTS_KNOWN_CHIPS_H

#include "capabilities.h"
#include "matrix_drivers.h"

typedef struct known_chip {
    const char *name;         /* as tools/mesa-chip has it, where it does */
    const char *architecture; /* the row that it must be given */
    const char *layout;       /* the name of its matrix_driver; NULL without matrix units */
    oa_vk_identity identity;
    uint32_t widest_subgroup;
    uint32_t max_subgroups;
    uint32_t max_invocations;
    uint32_t shared_bytes;
} known_chip;

enum { KNOWN_CHIP_COUNT = 11 };
extern const known_chip known_chips[KNOWN_CHIP_COUNT];

/* NULL for an unknown name. */
const known_chip *known_chip_named(const char *name);

/* All that a kernel's configure reads, with matrices of f16. */
oa_vk_capabilities known_chip_capabilities(const known_chip *chip);

#endif
