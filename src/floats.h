/* Single host elements of OA_F64, OA_F32, OA_F16, OA_BF16 and OA_F8_E4M3, at any alignment. */
#ifndef OA_FLOATS_H
#define OA_FLOATS_H

#include "omniattn/omniattn.h"

double oa_float_load(const void *from, oa_dtype dtype);

/* These round once, to nearest even. OA_F8_E4M3 saturates at 448, also from infinity. */
void oa_float_store(void *to, oa_dtype dtype, double value);
double oa_float_round(double value, oa_dtype dtype);

#endif
