#include "inflate.h"

#include <string.h>

#include "allocator.h"
#include "crc32.h"
#include "error.h"
#include "stored.h"

enum {
    TRAILER_BYTES = 8,
    LONGEST_CODE = 15,
    END_OF_BLOCK = 256,
    LAST_LENGTH = 285,
    LITERAL_SYMBOLS = 288,
    LAST_DISTANCE = 29,
    DISTANCE_SYMBOLS = 32,
    LENGTH_SYMBOLS = 19 /* of the code in which the other two are given */
};

/* Indexed by the next `bits` of the stream. An entry is a symbol times 16 plus its code's length,
 * or 0 where no code starts so. */
typedef struct huffman_table {
    unsigned bits;
    uint16_t entries[1 << LONGEST_CODE];
} huffman_table;

typedef struct inflater {
    const uint8_t *from; /* followed by the trailer, so reading a word ahead is safe */
    size_t from_bits;
    size_t read_bits;
    uint8_t *to;
    size_t to_bytes;
    size_t written;
    bool damaged;
    huffman_table literals;
    huffman_table distances;
} inflater;

static unsigned peek(const inflater *state, unsigned bits) {
    const uint32_t word = oa_word_at(state->from + state->read_bits / 8);
    return word >> state->read_bits % 8 & ((1U << bits) - 1);
}

static unsigned take(inflater *state, unsigned bits) {
    if (bits > state->from_bits - state->read_bits) {
        state->damaged = true;
        return 0;
    }
    const unsigned value = peek(state, bits);
    state->read_bits += bits;
    return value;
}

static unsigned take_symbol(inflater *state, const huffman_table *table) {
    const unsigned entry = table->entries[peek(state, table->bits)];
    state->damaged |= entry == 0;
    take(state, entry % 16);
    return entry / 16;
}

/* Codes count upward, by length and then by symbol, and the stream has their high bits first. */
static void build_table(huffman_table *table, const uint8_t *lengths, unsigned symbols) {
    table->bits = 0;
    for (unsigned symbol = 0; symbol < symbols; symbol++) {
        table->bits = lengths[symbol] > table->bits ? lengths[symbol] : table->bits;
    }
    memset(table->entries, 0, sizeof *table->entries << table->bits);
    unsigned code = 0;
    for (unsigned length = 1; length <= table->bits; length++, code *= 2) {
        for (unsigned symbol = 0; symbol < symbols; symbol++) {
            if (lengths[symbol] != length) {
                continue;
            }
            unsigned index = 0;
            for (unsigned bit = 0; bit < length; bit++) {
                index = index << 1 | (code >> bit & 1);
            }
            for (; index < 1U << table->bits; index += 1U << length) {
                table->entries[index] = (uint16_t)(symbol * 16 + length);
            }
            code++;
        }
    }
}

static void use_fixed_codes(inflater *state) {
    uint8_t lengths[LITERAL_SYMBOLS];
    memset(lengths, 8, sizeof lengths);
    memset(lengths + 144, 9, 256 - 144);
    memset(lengths + 256, 7, 280 - 256);
    build_table(&state->literals, lengths, LITERAL_SYMBOLS);
    memset(lengths, 5, DISTANCE_SYMBOLS);
    build_table(&state->distances, lengths, DISTANCE_SYMBOLS);
}

static void read_codes(inflater *state) {
    static const uint8_t order[LENGTH_SYMBOLS] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                  11, 4,  12, 3, 13, 2, 14, 1, 15};
    /* For the symbols from 16: the last length again, a few zeros, and many zeros. */
    static const struct {
        uint8_t least;
        uint8_t bits;
    } runs[] = {{3, 2}, {3, 3}, {11, 7}};
    uint8_t lengths[LITERAL_SYMBOLS + DISTANCE_SYMBOLS] = {0};
    const unsigned literals = 257 + take(state, 5);
    const unsigned total = literals + 1 + take(state, 5);
    const unsigned given = 4 + take(state, 4);
    for (unsigned i = 0; i < given; i++) {
        lengths[order[i]] = (uint8_t)take(state, 3);
    }
    build_table(&state->literals, lengths, LENGTH_SYMBOLS);
    for (unsigned done = 0; done < total && !state->damaged;) {
        const unsigned symbol = take_symbol(state, &state->literals);
        if (symbol < 16) {
            lengths[done++] = (uint8_t)symbol;
            continue;
        }
        const unsigned count = runs[symbol - 16].least + take(state, runs[symbol - 16].bits);
        if (count > total - done || (symbol == 16 && done == 0)) {
            state->damaged = true;
            return;
        }
        memset(lengths + done, symbol == 16 ? lengths[done - 1] : 0, count);
        done += count;
    }
    build_table(&state->literals, lengths, literals);
    build_table(&state->distances, lengths + literals, total - literals);
}

/* The first 2 * group symbols are their own values, and each further group has one more bit. */
static unsigned take_number(inflater *state, unsigned symbol, unsigned group) {
    if (symbol < group) {
        return symbol;
    }
    const unsigned bits = symbol / group - 1;
    return ((group + symbol % group) << bits) + take(state, bits);
}

static void put(inflater *state, unsigned byte) {
    state->damaged |= state->written == state->to_bytes;
    if (!state->damaged) {
        state->to[state->written++] = (uint8_t)byte;
    }
}

static void repeat_earlier(inflater *state, unsigned length_symbol) {
    const unsigned length = length_symbol == LAST_LENGTH
                                ? 258
                                : 3 + take_number(state, length_symbol - END_OF_BLOCK - 1, 4);
    const unsigned distance_symbol = take_symbol(state, &state->distances);
    const unsigned distance = 1 + take_number(state, distance_symbol, 2);
    state->damaged |=
        length_symbol > LAST_LENGTH || distance_symbol > LAST_DISTANCE || distance > state->written;
    for (unsigned i = 0; i < length && !state->damaged; i++) {
        put(state, state->to[state->written - distance]);
    }
}

static void read_coded_block(inflater *state) {
    while (!state->damaged) {
        const unsigned symbol = take_symbol(state, &state->literals);
        if (symbol == END_OF_BLOCK) {
            return;
        }
        if (symbol < END_OF_BLOCK) {
            put(state, symbol);
        } else {
            repeat_earlier(state, symbol);
        }
    }
}

static void read_stored_block(inflater *state) {
    take(state, (unsigned)(8 - state->read_bits % 8) % 8);
    const unsigned length = take(state, 16);
    take(state, 16); /* its complement */
    for (unsigned i = 0; i < length && !state->damaged; i++) {
        put(state, take(state, 8));
    }
}

static void read_blocks(inflater *state) {
    enum { STORED, FIXED_CODES, OWN_CODES };
    for (bool is_last = false; !is_last && !state->damaged;) {
        is_last = take(state, 1) != 0;
        switch (take(state, 2)) {
            case STORED:
                read_stored_block(state);
                break;
            case FIXED_CODES:
                use_fixed_codes(state);
                read_coded_block(state);
                break;
            case OWN_CODES:
                read_codes(state);
                read_coded_block(state);
                break;
            default:
                state->damaged = true;
        }
    }
}

static oa_status fail_as_damaged(oa_error *error) {
    return OA_FAIL(error, OA_ERROR_DAMAGED_DATA, "a compressed file in the library is damaged");
}

oa_status oa_inflate(const oa_allocator *allocator, const void *from, size_t from_bytes, void **to,
                     size_t *to_bytes, oa_error *error) {
    *to = NULL;
    if (from_bytes < TRAILER_BYTES) {
        return fail_as_damaged(error);
    }
    const uint8_t *trailer = (const uint8_t *)from + from_bytes - TRAILER_BYTES;
    *to_bytes = oa_word_at(trailer + 4);
    inflater *state = oa_allocate(allocator, 1, sizeof *state);
    uint8_t *bytes = state != NULL ? oa_allocate_unzeroed(allocator, *to_bytes) : NULL;
    if (bytes == NULL) {
        oa_release(state);
        return OA_NO_MEMORY(error, "unpacking a shader");
    }
    state->from = from;
    state->from_bits = 8 * (from_bytes - TRAILER_BYTES);
    state->to = bytes;
    state->to_bytes = *to_bytes;
    read_blocks(state);
    const bool is_whole = !state->damaged && state->written == *to_bytes;
    oa_release(state);
    if (!is_whole || oa_crc32(bytes, *to_bytes) != oa_word_at(trailer)) {
        oa_release(bytes);
        return fail_as_damaged(error);
    }
    *to = bytes;
    return OA_OK;
}
