#include "floats.h"

#include <math.h>
#include <string.h>

#include "error.h"
#include "quantise.h"

enum { F64_FRACTION_BITS = 52, F64_BIAS = 1023, F16_FRACTION_BITS = 10, BF16_FRACTION_BITS = 7 };
enum { E4M3_FRACTION_BITS = 3, E4M3_BIAS = 7, E4M3_LARGEST = 0x7e, E4M3_NAN = 0x7f };

static float f32_from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float f32_from_f16(uint32_t bits) {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = bits & 0x7fffU;
    if (magnitude < 0x400U) { /* by arithmetic, in case the host flushes subnormals */
        return (float)magnitude * (sign != 0 ? -0x1p-24F : 0x1p-24F);
    }
    const uint32_t rebias = magnitude >= 0x7c00U ? 255 - 31 : 127 - 15;
    return f32_from_bits(sign | ((magnitude << 13) + (rebias << 23)));
}

static float f32_from_e4m3(uint32_t bits) {
    const uint32_t sign = (bits & 0x80U) << 24;
    const uint32_t magnitude = bits & 0x7fU;
    if (magnitude == E4M3_NAN) {
        return NAN;
    }
    if (magnitude < 1U << E4M3_FRACTION_BITS) {
        return (float)magnitude * (sign != 0 ? -0x1p-9F : 0x1p-9F);
    }
    const uint32_t rebias = 127 - E4M3_BIAS;
    return f32_from_bits(sign | ((magnitude << (23 - E4M3_FRACTION_BITS)) + (rebias << 23)));
}

/* The exponent and fraction of the nearest value in a narrow format, up to `limit`. Straight from
 * f64, since a stop at f32 would round twice. */
static inline uint32_t round_magnitude(double value, int fraction_bits, int bias, uint32_t limit) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    const int exponent = (int)(bits >> F64_FRACTION_BITS & 0x7ff) - F64_BIAS + bias;
    const int dropped = F64_FRACTION_BITS - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > F64_FRACTION_BITS + 1) {
        return 0;
    }
    const uint64_t leading_one = UINT64_C(1) << F64_FRACTION_BITS;
    const uint64_t significand = (bits & (leading_one - 1)) | leading_one;
    const uint64_t half = UINT64_C(1) << (dropped - 1);
    const uint64_t kept = (significand + half - 1 + (significand >> dropped & 1)) >> dropped;
    /* The leading one, and any carry from rounding, add themselves to the exponent. */
    const uint64_t magnitude =
        ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << fraction_bits) + kept;
    return magnitude < limit ? (uint32_t)magnitude : limit;
}

static inline uint16_t round_to_16_bits(double value, int fraction_bits) {
    const uint32_t sign = signbit(value) ? 0x8000U : 0;
    const uint32_t infinity = 0x7fffU >> fraction_bits << fraction_bits;
    if (isnan(value)) {
        return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));
    }
    const int bias = (1 << (14 - fraction_bits)) - 1;
    return (uint16_t)(sign | round_magnitude(value, fraction_bits, bias, infinity));
}

static inline uint8_t round_to_e4m3(double value) {
    if (isnan(value)) {
        return E4M3_NAN;
    }
    const uint32_t sign = signbit(value) ? 0x80U : 0;
    return (uint8_t)(sign | round_magnitude(value, E4M3_FRACTION_BITS, E4M3_BIAS, E4M3_LARGEST));
}

static inline double load(const void *from, oa_dtype dtype) {
    if (dtype == OA_F64) {
        double value = 0;
        memcpy(&value, from, sizeof value);
        return value;
    }
    if (dtype == OA_F32) {
        float value = 0;
        memcpy(&value, from, sizeof value);
        return value;
    }
    if (dtype == OA_F8_E4M3) {
        return f32_from_e4m3(*(const uint8_t *)from);
    }
    uint16_t bits = 0;
    memcpy(&bits, from, sizeof bits);
    return dtype == OA_F16 ? f32_from_f16(bits) : f32_from_bits((uint32_t)bits << 16);
}

static inline void store(void *to, oa_dtype dtype, double value) {
    if (dtype == OA_F64) {
        memcpy(to, &value, sizeof value);
    } else if (dtype == OA_F32) {
        const float narrow = (float)value;
        memcpy(to, &narrow, sizeof narrow);
    } else if (dtype == OA_F8_E4M3) {
        *(uint8_t *)to = round_to_e4m3(value);
    } else {
        const uint16_t bits = dtype == OA_F16 ? round_to_16_bits(value, F16_FRACTION_BITS)
                                              : round_to_16_bits(value, BF16_FRACTION_BITS);
        memcpy(to, &bits, sizeof bits);
    }
}

double oa_float_load(const void *from, oa_dtype dtype) { return load(from, dtype); }

void oa_float_store(void *to, oa_dtype dtype, double value) { store(to, dtype, value); }

double oa_float_round(double value, oa_dtype dtype) {
    unsigned char element[sizeof(double)] = {0};
    store(element, dtype, value);
    return load(element, dtype);
}

static oa_status check_convertible(oa_dtype dtype, const char *name, size_t count,
                                   oa_error *error) {
    if (oa_dtype_has_blocks(dtype)) {
        if (count % OA_BLOCK_ELEMENTS != 0) {
            return OA_INVALID(error, "count is %zu; with %s %s it must be a multiple of %d", count,
                              name, oa_dtype_name(dtype), OA_BLOCK_ELEMENTS);
        }
    } else if (dtype != OA_F64 && dtype != OA_F32 && dtype != OA_F16 && dtype != OA_BF16 &&
               dtype != OA_F8_E4M3) {
        return OA_INVALID(error, "%s is %s; it must be f64, f32, f16, bf16, f8_e4m3, q8_0 or q4_0",
                          name, oa_dtype_name(dtype));
    }
    return OA_OK;
}

static void convert_elements(char *to, oa_dtype to_dtype, const char *from, oa_dtype from_dtype,
                             size_t count) {
    const size_t to_bytes = (size_t)oa_dtype_bytes(to_dtype, 1);
    const size_t from_bytes = (size_t)oa_dtype_bytes(from_dtype, 1);
    for (size_t i = 0; i < count; i++) {
        store(to + i * to_bytes, to_dtype, load(from + i * from_bytes, from_dtype));
    }
}

/* One block's worth of elements, where at least one type has blocks. */
static void convert_block(char *to, oa_dtype to_dtype, const char *from, oa_dtype from_dtype) {
    double wide[OA_BLOCK_ELEMENTS];
    if (oa_dtype_has_blocks(from_dtype)) {
        oa_block_load(from, from_dtype, wide);
        from = (const char *)wide;
        from_dtype = OA_F64;
    }
    if (oa_dtype_has_blocks(to_dtype)) {
        float values[OA_BLOCK_ELEMENTS];
        convert_elements((char *)values, OA_F32, from, from_dtype, OA_BLOCK_ELEMENTS);
        oa_block_store(to, to_dtype, values);
    } else {
        convert_elements(to, to_dtype, from, from_dtype, OA_BLOCK_ELEMENTS);
    }
}

oa_status oa_convert(void *to, oa_dtype to_dtype, const void *from, oa_dtype from_dtype,
                     size_t count, oa_error *error) {
    OA_TRY(check_convertible(to_dtype, "to_dtype", count, error));
    OA_TRY(check_convertible(from_dtype, "from_dtype", count, error));
    if (count == 0) {
        return OA_OK;
    }
    OA_REQUIRE(to);
    OA_REQUIRE(from);
    if (!oa_dtype_has_blocks(to_dtype) && !oa_dtype_has_blocks(from_dtype)) {
        convert_elements(to, to_dtype, from, from_dtype, count);
        return OA_OK;
    }
    for (size_t i = 0; i < count; i += OA_BLOCK_ELEMENTS) {
        convert_block((char *)to + oa_dtype_bytes(to_dtype, i), to_dtype,
                      (const char *)from + oa_dtype_bytes(from_dtype, i), from_dtype);
    }
    return OA_OK;
}
