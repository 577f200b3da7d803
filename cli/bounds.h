/* The accuracy that docs/contract.md promises. */
#ifndef CLI_BOUNDS_H
#define CLI_BOUNDS_H

#include <math.h>

#include "omniattn/omniattn.h"

#define CLI_LSE_BOUND 1e-4
#define CLI_SCORE_PRECISION 0x1p-23 /* times the largest LSE, it is added to each bound */
#define CLI_F16_UNDERFLOW 0x1p-24   /* an error that is excused in each element */

/* On the output's relative L2 error. Gradients get twice as much. */
static inline double cli_out_bound(oa_dtype dtype) {
    if (dtype == OA_F32) {
        return 1e-5;
    }
    return dtype == OA_F16 ? 1e-3 : 5e-3;
}

static inline double cli_lse_error(double got, double want) {
    if (got == want) {
        return 0;
    }
    return isfinite(got) && isfinite(want) ? fabs(got - want) / fmax(1, fabs(want)) : INFINITY;
}

#endif
