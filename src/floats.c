#include "floats.h"

#include <math.h>
#include <string.h>

#include "error.h"

enum { F64_FRACTION_BITS = 52, F64_BIAS = 1023, F16_FRACTION_BITS = 10, BF16_FRACTION_BITS = 7 };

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

/* Straight from f64, since a stop at f32 would round twice. */
static inline uint16_t round_to_16_bits(double value, int fraction_bits) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    const uint64_t sign = bits >> 63 << 15;
    const uint64_t infinity = 0x7fffU >> fraction_bits << fraction_bits;
    if (isnan(value)) {
        return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));
    }
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const int exponent = (int)(bits >> F64_FRACTION_BITS & 0x7ff) - F64_BIAS + bias;
    const int dropped = F64_FRACTION_BITS - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > F64_FRACTION_BITS + 1) {
        return (uint16_t)sign;
    }
    const uint64_t leading_one = UINT64_C(1) << F64_FRACTION_BITS;
    const uint64_t significand = (bits & (leading_one - 1)) | leading_one;
    const uint64_t half = UINT64_C(1) << (dropped - 1);
    const uint64_t kept = (significand + half - 1 + (significand >> dropped & 1)) >> dropped;
    /* The leading one, and any carry from rounding, add themselves to the exponent. */
    const uint64_t magnitude =
        ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << fraction_bits) + kept;
    return (uint16_t)(sign | (magnitude < infinity ? magnitude : infinity));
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

static oa_status check_convertible(oa_dtype dtype, const char *name, oa_error *error) {
    if (dtype != OA_F64 && dtype != OA_F32 && dtype != OA_F16 && dtype != OA_BF16) {
        return OA_INVALID(error, "%s is %s; it must be f64, f32, f16 or bf16", name,
                          oa_dtype_name(dtype));
    }
    return OA_OK;
}

oa_status oa_convert(void *to, oa_dtype to_dtype, const void *from, oa_dtype from_dtype,
                     size_t count, oa_error *error) {
    OA_TRY(check_convertible(to_dtype, "to_dtype", error));
    OA_TRY(check_convertible(from_dtype, "from_dtype", error));
    if (count == 0) {
        return OA_OK;
    }
    OA_REQUIRE(to);
    OA_REQUIRE(from);
    const size_t to_bytes = (size_t)oa_dtype_bytes(to_dtype, 1);
    const size_t from_bytes = (size_t)oa_dtype_bytes(from_dtype, 1);
    for (size_t i = 0; i < count; i++) {
        store((char *)to + i * to_bytes, to_dtype,
              load((const char *)from + i * from_bytes, from_dtype));
    }
    return OA_OK;
}
