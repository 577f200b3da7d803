/* The bytes depend on every step here being one f32 operation, rounded by itself. */
#include "quantise.h"

#include <math.h>
#include <string.h>

#include "floats.h"

enum { SCALE_BYTES = 2, Q8_LARGEST = 127 };
enum { Q4_ZERO = 8, Q4_LARGEST = 15, Q4_BYTES = OA_BLOCK_ELEMENTS / 2 };

static int code_at(const uint8_t *codes, oa_dtype dtype, int index) {
    if (dtype == OA_Q8_0) {
        return codes[index] > Q8_LARGEST ? codes[index] - 256 : codes[index];
    }
    return (index < Q4_BYTES ? codes[index] & 0xf : codes[index - Q4_BYTES] >> 4) - Q4_ZERO;
}

void oa_block_load(const void *block, oa_dtype dtype, double values[OA_BLOCK_ELEMENTS]) {
    const double scale = oa_float_load(block, OA_F16);
    for (int i = 0; i < OA_BLOCK_ELEMENTS; i++) {
        values[i] = scale * code_at((const uint8_t *)block + SCALE_BYTES, dtype, i);
    }
}

/* The first value of the largest magnitude, or NaN unless all are finite. */
static float extreme_of(const float *values) {
    float extreme = 0;
    for (int i = 0; i < OA_BLOCK_ELEMENTS; i++) {
        if (!isfinite(values[i])) {
            return NAN;
        }
        if (fabsf(values[i]) > fabsf(extreme)) {
            extreme = values[i];
        }
    }
    return extreme;
}

static unsigned q4_nibble(float value, float inverse) {
    const volatile float product =
        value * inverse; /* volatile, so that no compiler fuses the sum */
    const float shifted = product + (Q4_ZERO + 0.5F);
    return shifted < Q4_LARGEST ? (unsigned)shifted : Q4_LARGEST;
}

void oa_block_store(void *block, oa_dtype dtype, const float values[OA_BLOCK_ELEMENTS]) {
    const float extreme = extreme_of(values);
    const float scale = dtype == OA_Q8_0 ? fabsf(extreme) / Q8_LARGEST : extreme / -Q4_ZERO;
    const float inverse = scale == 0 ? 0 : 1 / scale;
    uint8_t *codes = (uint8_t *)block + SCALE_BYTES;
    oa_float_store(block, OA_F16, isnan(scale) ? NAN : scale);
    if (!isfinite(inverse)) { /* the stored scale is NaN or zero, so the codes do not matter */
        memset(codes, 0, dtype == OA_Q8_0 ? OA_BLOCK_ELEMENTS : Q4_BYTES);
    } else if (dtype == OA_Q8_0) {
        for (int i = 0; i < OA_BLOCK_ELEMENTS; i++) {
            codes[i] = (uint8_t)(int)roundf(values[i] * inverse);
        }
    } else {
        for (int i = 0; i < Q4_BYTES; i++) {
            codes[i] = (uint8_t)(q4_nibble(values[i], inverse) |
                                 q4_nibble(values[i + Q4_BYTES], inverse) << 4);
        }
    }
}
