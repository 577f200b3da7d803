/* The tables that bench/make_table.py writes: a kernel's fastest settings on one kind of chip, for
 * classes of prefill. Plans in no class, and other chips, have only their kernel's own rules. */
#ifndef OA_TUNE_BUILT_IN_H
#define OA_TUNE_BUILT_IN_H

#include "backend.h"

typedef enum oa_pattern { OA_DENSE, OA_CAUSAL, OA_MASKED } oa_pattern;

/* By the hints. bench/make_table.py has calls of each class, and must follow these limits. */
typedef enum oa_extent {
    OA_SMALL, /* under OA_FILLING_ROWS in all heads and sequences */
    OA_SHORT,
    OA_LONG /* OA_LONG_TOKENS of both rows and keys */
} oa_extent;
enum { OA_LEAST_TABLED_TOKENS = 256, OA_LONG_TOKENS = 2048, OA_FILLING_ROWS = 32768 };

typedef struct oa_built_in_row {
    int32_t dim; /* of both K and V */
    oa_pattern pattern;
    oa_extent extent;
    const char *settings; /* the rules fill in the others; NULL after the last row */
} oa_built_in_row;

typedef struct oa_built_in_table {
    const char *chip; /* a part of the device's name or of its driver's; NULL after the last */
    const char *kernel;
    const oa_built_in_row *rows;
} oa_built_in_table;

extern const oa_built_in_table oa_built_in_tables[];

/* The settings of the first row that serves the problem, or NULL. The kernel may still refuse them.
 */
const char *oa_built_in_settings(const oa_built_in_table *tables, const oa_device *device,
                                 const oa_kernel *kernel, const oa_problem *problem);

#endif
