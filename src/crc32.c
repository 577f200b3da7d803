#include "crc32.h"

/* Entry n is the remainder of the four bits n by the reflected polynomial. */
#define CRC_BIT(value) (((value) >> 1) ^ (((value)&1U) * 0xEDB88320U))
#define CRC_NIBBLE(value) CRC_BIT(CRC_BIT(CRC_BIT(CRC_BIT(value))))

enum { SLICES = 8, LONG_INPUT = 4096 };

static uint32_t add_byte(uint32_t crc, unsigned char byte) {
    static const uint32_t nibbles[16] = {
        CRC_NIBBLE(0U),  CRC_NIBBLE(1U),  CRC_NIBBLE(2U),  CRC_NIBBLE(3U),
        CRC_NIBBLE(4U),  CRC_NIBBLE(5U),  CRC_NIBBLE(6U),  CRC_NIBBLE(7U),
        CRC_NIBBLE(8U),  CRC_NIBBLE(9U),  CRC_NIBBLE(10U), CRC_NIBBLE(11U),
        CRC_NIBBLE(12U), CRC_NIBBLE(13U), CRC_NIBBLE(14U), CRC_NIBBLE(15U),
    };
    crc ^= byte;
    crc = (crc >> 4) ^ nibbles[crc & 15];
    return (crc >> 4) ^ nibbles[crc & 15];
}

/* Takes eight bytes a step, with tables that only a long input repays. */
static uint32_t add_groups(uint32_t crc, const unsigned char *bytes, size_t groups) {
    uint32_t effects[SLICES][256]; /* of a byte that n zeros follow */
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t effect = byte;
        for (int zeros = 0; zeros < SLICES; zeros++) {
            effect = add_byte(effect, 0);
            effects[zeros][byte] = effect;
        }
    }
    for (; groups > 0; groups--) {
        uint64_t carried = crc;
        crc = 0;
        for (int zeros = SLICES - 1; zeros >= 0; zeros--) {
            crc ^= effects[zeros][(*bytes++ ^ carried) & 255];
            carried >>= 8;
        }
    }
    return crc;
}

uint32_t oa_crc32(const void *data, size_t bytes) {
    const unsigned char *from = data;
    const size_t groups = bytes >= LONG_INPUT ? bytes / SLICES : 0;
    uint32_t crc = groups > 0 ? add_groups(UINT32_MAX, from, groups) : UINT32_MAX;
    for (size_t i = groups * SLICES; i < bytes; i++) {
        crc = add_byte(crc, from[i]);
    }
    return ~crc;
}
