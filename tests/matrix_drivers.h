/* What the layout probe answers on known drivers, for tests and tools that lack the device.
 * NVIDIA's A and product were read on an H100 with driver 580, and its B is taken to mirror A. The
 * others restate *_nir_lower_cooperative_matrix.c of Mesa 26.1. */
#ifndef OA_TESTS_MATRIX_DRIVERS_H
#define OA_TESTS_MATRIX_DRIVERS_H

#include "matrix_layout.h"

typedef enum matrix_use { USE_A, USE_B, USE_PRODUCT } matrix_use;

typedef struct matrix_driver {
    const char *name;
    oa_matrix_shape shape;
    uint32_t lanes;
    uint32_t operand_copies; /* lanes that hold each element of A or B */
    uint32_t (*place)(matrix_use use, uint32_t lanes, uint32_t lane, uint32_t element);
} matrix_driver;

enum { MATRIX_DRIVER_COUNT = 6 };
extern const matrix_driver matrix_drivers[MATRIX_DRIVER_COUNT];

/* NULL for an unknown name. */
const matrix_driver *matrix_driver_named(const char *name);

void matrix_driver_probe(const matrix_driver *driver, oa_matrix_probe *probe);

#endif
