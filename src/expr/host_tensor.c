#include "expr/host_tensor.h"

#include <inttypes.h>
#include <stdio.h>

#include "expr/arithmetic.h"
#include "floats.h"
#include "tensor.h"

static float f32_from_e4m3(unsigned bits) {
    const int exponent = (int)(bits >> 3 & 15);
    const float fraction = (float)(bits & 7);
    if ((bits & 0x7f) == 0x7f) {
        return NAN;
    }
    const float magnitude =
        exponent == 0 ? ldexpf(fraction, -9) : ldexpf(8 + fraction, exponent - 10);
    return bits >= 0x80 ? -magnitude : magnitude;
}

#define GATHER(type, word)                                    \
    for (size_t i = 0; i < count; i++) {                      \
        type element;                                         \
        memcpy(&element, start + offsets[i], sizeof element); \
        words[i] = (word);                                    \
    }                                                         \
    return

void oa_expr_gather(const oa_tensor *tensor, const int64_t *offsets, size_t count, int32_t *words) {
    const unsigned char *start = oa_host_pointer(tensor->address);
    switch (tensor->dtype) {
        case OA_BOOL:
            GATHER(uint8_t, element != 0);
        case OA_I8:
            GATHER(int8_t, (int32_t)element);
        case OA_U8:
            GATHER(uint8_t, element);
        case OA_I16:
            GATHER(int16_t, element);
        case OA_U16:
            GATHER(uint16_t, element);
        case OA_I64:
        case OA_U64:
            GATHER(uint64_t, oa_expr_wrap((uint32_t)element));
        case OA_F8_E4M3:
            GATHER(uint8_t, oa_expr_word(f32_from_e4m3(element)));
        case OA_F16:
        case OA_BF16:
            GATHER(uint16_t, oa_expr_word((float)oa_float_load(&element, tensor->dtype)));
        case OA_F64:
            GATHER(double, oa_expr_word((float)element));
        default:
            GATHER(int32_t, element);
    }
}

bool oa_expr_element_fits(const oa_tensor *tensor, int64_t offset, char text[24]) {
    const void *element = oa_host_pointer(tensor->address + (uint64_t)offset);
    int64_t value = 0;
    if (tensor->dtype == OA_U32) {
        uint32_t narrow;
        memcpy(&narrow, element, sizeof narrow);
        value = narrow;
    } else if (tensor->dtype == OA_I64 || tensor->dtype == OA_U64) {
        memcpy(&value, element, sizeof value);
    }
    const bool is_signed = tensor->dtype == OA_I64;
    if (value <= INT32_MAX && value >= (is_signed ? INT32_MIN : 0)) {
        return true;
    }
    if (is_signed) {
        snprintf(text, 24, "%" PRId64, value);
    } else {
        snprintf(text, 24, "%" PRIu64, (uint64_t)value);
    }
    return false;
}
