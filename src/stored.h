/* What stored formats share: 8 bytes of magic, little-endian 32-bit words of which the first is the
 * version, and a CRC-32 of all that. */
#ifndef OA_STORED_H
#define OA_STORED_H

#include "omniattn/omniattn.h"

enum { OA_MAGIC_BYTES = 8, OA_WORD_BYTES = 4 };

typedef struct oa_stored_format {
    const char *name; /* for messages, such as "saved mask" */
    const char *magic;
    uint32_t version; /* the latest */
    size_t least_bytes;
} oa_stored_format;

static inline uint32_t oa_word_at(const unsigned char *bytes) {
    return (uint32_t)bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 |
           (uint32_t)bytes[3] << 24;
}

/* Both step past the word. */
void oa_put_word(unsigned char **at, uint32_t word);
uint32_t oa_take_word(const unsigned char **at);

/* Writes the magic and the version, and returns what follows them. */
unsigned char *oa_stored_begin(const oa_stored_format *format, void *to);

/* Writes the last word. */
void oa_stored_seal(void *to, size_t bytes);

oa_status oa_stored_check(const oa_stored_format *format, const void *from, size_t bytes,
                          oa_error *error);

#endif
