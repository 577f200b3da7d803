#include "stored.h"

#include <inttypes.h>
#include <string.h>

#include "crc32.h"
#include "error.h"

void oa_put_word(unsigned char **at, uint32_t word) {
    const unsigned char bytes[OA_WORD_BYTES] = {(unsigned char)word, (unsigned char)(word >> 8),
                                                (unsigned char)(word >> 16),
                                                (unsigned char)(word >> 24)};
    memcpy(*at, bytes, sizeof bytes);
    *at += sizeof bytes;
}

uint32_t oa_take_word(const unsigned char **at) {
    *at += OA_WORD_BYTES;
    return oa_word_at(*at - OA_WORD_BYTES);
}

unsigned char *oa_stored_begin(const oa_stored_format *format, void *to) {
    unsigned char *at = (unsigned char *)memcpy(to, format->magic, OA_MAGIC_BYTES) + OA_MAGIC_BYTES;
    oa_put_word(&at, format->version);
    return at;
}

void oa_stored_seal(void *to, size_t bytes) {
    unsigned char *at = (unsigned char *)to + bytes - OA_WORD_BYTES;
    oa_put_word(&at, oa_crc32(to, bytes - OA_WORD_BYTES));
}

/* The checksum comes before the version, so that damage never passes for a later one. */
oa_status oa_stored_check(const oa_stored_format *format, const void *from, size_t bytes,
                          oa_error *error) {
    const char *name = format->name;
    if (memcmp(from, format->magic, bytes < OA_MAGIC_BYTES ? bytes : OA_MAGIC_BYTES) != 0) {
        return OA_FAIL(error, OA_ERROR_DAMAGED_DATA,
                       "not a %s: it lacks the magic string \\x89%.6s\\n", name, format->magic + 1);
    }
    if (bytes < format->least_bytes) {
        return OA_FAIL(error, OA_ERROR_DAMAGED_DATA,
                       "the %s is damaged: it is cut short at %zu bytes, and the smallest has %zu",
                       name, bytes, format->least_bytes);
    }
    const uint32_t stored = oa_word_at((const unsigned char *)from + bytes - OA_WORD_BYTES);
    const uint32_t computed = oa_crc32(from, bytes - OA_WORD_BYTES);
    if (stored != computed) {
        return OA_FAIL(error, OA_ERROR_DAMAGED_DATA,
                       "the %s is damaged: its checksum is %08" PRIx32
                       ", but its %zu bytes give "
                       "%08" PRIx32 ", so it was cut short, extended or altered",
                       name, stored, bytes, computed);
    }
    const uint32_t version = oa_word_at((const unsigned char *)from + OA_MAGIC_BYTES);
    if (version > format->version) {
        return OA_UNSUPPORTED(error,
                              "the %s has format version %" PRIu32
                              ", but omniattn %s reads up to %" PRIu32 ": it needs a newer library",
                              name, version, oa_version(), format->version);
    }
    if (version == 0) {
        return OA_FAIL(error, OA_ERROR_DAMAGED_DATA, "the %s is damaged: its format version is 0",
                       name);
    }
    return OA_OK;
}
