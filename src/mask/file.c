/* Saved masks. docs/masks.md gives the format, which every later release must go on reading. */
#include <inttypes.h>

#include "descriptor.h"
#include "mask/verify.h"
#include "stored.h"

/* The words that follow the version. */
enum { BATCH, HEADS, Q_LEN, KV_LEN, BLOCK_Q, BLOCK_KV, RUNS, PARTIALS, TILES, FIELDS };
enum { HEADER_BYTES = OA_MAGIC_BYTES + (1 + FIELDS) * OA_WORD_BYTES };

static const oa_stored_format format = {"saved mask", OA_MASK_MAGIC, 1,
                                        HEADER_BYTES + OA_WORD_BYTES};

static uint64_t file_bytes(const oa_mask_shape *shape, oa_mask_counts counts) {
    const uint64_t pairs = shape->row_count + counts.runs + counts.partials;
    return HEADER_BYTES + (2 * pairs + counts.tiles * shape->tile_words + 1) * OA_WORD_BYTES;
}

/* ---- Saving ---- */

static void put_header(unsigned char **at, const oa_mask *mask) {
    const oa_mask_shape *shape = &mask->shape;
    const int64_t fields[FIELDS] = {
        [BATCH] = shape->batch,   [HEADS] = shape->heads,           [Q_LEN] = shape->q_len,
        [KV_LEN] = shape->kv_len, [BLOCK_Q] = shape->block_q,       [BLOCK_KV] = shape->block_kv,
        [RUNS] = mask->run_count, [PARTIALS] = mask->partial_count, [TILES] = mask->tile_count,
    };
    for (int i = 0; i < FIELDS; i++) {
        oa_put_word(at, (uint32_t)fields[i]);
    }
}

static void put_lists(unsigned char **at, const oa_mask *mask) {
    for (uint32_t i = 0; i < mask->shape.row_count; i++) {
        oa_put_word(at, mask->rows[i].run_count);
        oa_put_word(at, mask->rows[i].partial_count);
    }
    for (uint32_t i = 0; i < mask->run_count; i++) {
        oa_put_word(at, mask->runs[i].first_column);
        oa_put_word(at, mask->runs[i].column_count);
    }
    for (uint32_t i = 0; i < mask->partial_count; i++) {
        oa_put_word(at, mask->partials[i].column);
        oa_put_word(at, mask->partials[i].tile);
    }
    for (size_t i = 0; i < mask->tile_count * mask->shape.tile_words; i++) {
        oa_put_word(at, mask->tiles[i]);
    }
}

oa_status oa_mask_save(const oa_mask *mask, void *to, size_t capacity, size_t *bytes,
                       oa_error *error) {
    OA_REQUIRE(bytes);
    *bytes = 0;
    OA_REQUIRE(mask);
    *bytes = (size_t)file_bytes(&mask->shape, oa_mask_counts_of(mask));
    if (to == NULL) {
        return OA_OK;
    }
    if (capacity < *bytes) {
        return OA_INVALID(error, "capacity is %zu bytes, but the saved mask needs %zu", capacity,
                          *bytes);
    }
    unsigned char *at = oa_stored_begin(&format, to);
    put_header(&at, mask);
    put_lists(&at, mask);
    oa_stored_seal(to, *bytes);
    return OA_OK;
}

/* ---- Loading ---- */

static oa_status read_shape(const uint32_t *fields, uint64_t max_bytes, oa_mask_shape *shape,
                            oa_error *error) {
    if (fields[BATCH] == 0 || fields[HEADS] == 0 || fields[BLOCK_Q] == 0 || fields[BLOCK_KV] == 0) {
        return OA_MASK_DAMAGED(error, "its batch, heads or block size is 0");
    }
    const oa_mask_desc desc =
        OA_MASK_DESC(.batch = fields[BATCH], .heads = fields[HEADS], .q_len = fields[Q_LEN],
                     .kv_len = fields[KV_LEN], .block_q = (int32_t)fields[BLOCK_Q],
                     .block_kv = (int32_t)fields[BLOCK_KV], .max_bytes = max_bytes);
    oa_error cause;
    if (oa_mask_shape_read(&desc, shape, &cause) != OA_OK) {
        return OA_MASK_DAMAGED(error, "%s", cause.message);
    }
    return OA_OK;
}

static oa_status allocate_lists(oa_mask *mask, oa_error *error) {
    const oa_allocator *allocator = &mask->shape.allocator;
    const size_t tile_bytes = mask->shape.tile_words * sizeof(uint32_t);
    mask->rows =
        oa_allocate(allocator, (size_t)oa_mask_max(mask->shape.row_count, 1), sizeof *mask->rows);
    mask->runs =
        oa_allocate(allocator, (size_t)oa_mask_max(mask->run_count, 1), sizeof *mask->runs);
    mask->partials =
        oa_allocate(allocator, (size_t)oa_mask_max(mask->partial_count, 1), sizeof *mask->partials);
    mask->tiles = oa_allocate(allocator, (size_t)oa_mask_max(mask->tile_count, 1), tile_bytes);
    if (mask->rows == NULL || mask->runs == NULL || mask->partials == NULL || mask->tiles == NULL) {
        return OA_NO_MEMORY(error, "a saved mask");
    }
    return OA_OK;
}

static void take_lists(const unsigned char *at, oa_mask *mask) {
    for (uint32_t i = 0; i < mask->shape.row_count; i++) {
        mask->rows[i].run_count = oa_take_word(&at);
        mask->rows[i].partial_count = oa_take_word(&at);
    }
    for (uint32_t i = 0; i < mask->run_count; i++) {
        mask->runs[i].first_column = oa_take_word(&at);
        mask->runs[i].column_count = oa_take_word(&at);
    }
    for (uint32_t i = 0; i < mask->partial_count; i++) {
        mask->partials[i].column = oa_take_word(&at);
        mask->partials[i].tile = oa_take_word(&at);
    }
    for (size_t i = 0; i < mask->tile_count * mask->shape.tile_words; i++) {
        mask->tiles[i] = oa_take_word(&at);
    }
}

static oa_status read_mask(const unsigned char *from, size_t bytes, const oa_mask_options *options,
                           oa_mask *mask, oa_error *error) {
    OA_TRY(oa_stored_check(&format, from, bytes, error));
    const unsigned char *at = from + OA_MAGIC_BYTES + OA_WORD_BYTES;
    uint32_t fields[FIELDS];
    for (int i = 0; i < FIELDS; i++) {
        fields[i] = oa_take_word(&at);
    }
    OA_TRY(read_shape(fields, options->max_bytes, &mask->shape, error));
    mask->shape.allocator = options->allocator;
    mask->run_count = fields[RUNS];
    mask->partial_count = fields[PARTIALS];
    mask->tile_count = fields[TILES];
    const uint64_t declared = file_bytes(&mask->shape, oa_mask_counts_of(mask));
    if (declared != bytes) {
        return OA_MASK_DAMAGED(error, "it has %zu bytes, but its header needs %" PRIu64, bytes,
                               declared);
    }
    OA_TRY(oa_mask_check_budget(&mask->shape, oa_mask_counts_of(mask), error));
    OA_TRY(allocate_lists(mask, error));
    take_lists(at, mask);
    return oa_mask_verify(mask, error);
}

static bool keeps_block(const oa_mask_options *options, const oa_mask_shape *shape) {
    return (options->block_q == 0 || options->block_q == shape->block_q) &&
           (options->block_kv == 0 || options->block_kv == shape->block_kv);
}

oa_status oa_mask_load(const void *from, size_t bytes, const oa_mask_options *options,
                       oa_mask **mask, oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    OA_REQUIRE(from);
    oa_mask_options own = OA_MASK_OPTIONS();
    if (options != NULL) {
        OA_TRY(oa_descriptor_read(&own, sizeof own, options, "options", error));
    }
    OA_TRY(oa_allocator_check(&own.allocator, error));
    oa_mask *saved = oa_allocate(&own.allocator, 1, sizeof *saved);
    if (saved == NULL) {
        return OA_NO_MEMORY(error, "a mask");
    }
    oa_status status = read_mask(from, bytes, &own, saved, error);
    if (status == OA_OK && keeps_block(&own, &saved->shape)) {
        *mask = saved;
        return OA_OK;
    }
    if (status == OA_OK) {
        status = oa_mask_reblock(saved, &own, mask, error);
    }
    oa_mask_destroy(saved);
    return status;
}
