/* A mask as one run of bytes: a header, then its lists, each padded to 16 bytes. */
#include <inttypes.h>
#include <string.h>

#include "descriptor.h"
#include "error.h"
#include "mask/columns.h"
#include "plan.h"

enum { ALIGNMENT = 16, PACKED_TAG = 0x314D414F /* "OAM1" */ };
enum { ROWS, RUNS, PARTIALS, TILES, COLUMNS, COLUMN_RUNS, COLUMN_PARTIALS, SECTION_COUNT };

typedef struct packed_header {
    uint32_t tag;
    int32_t batch;
    int32_t heads;
    int32_t q_len;
    int32_t kv_len;
    int32_t block_q;
    int32_t block_kv;
    uint32_t run_count;
    uint32_t partial_count;
    uint32_t tile_count;
    uint32_t has_columns;
    uint32_t column_run_count;
} packed_header;

typedef struct packed_layout {
    oa_range sections[SECTION_COUNT]; /* with addresses that count from the header */
    uint64_t bytes;
} packed_layout;

/* Whether the lists by column are packed too, and their runs. */
typedef struct columns {
    bool are_packed;
    uint64_t runs;
} columns;

static packed_header header_of(const oa_mask *mask, columns by_column) {
    return (packed_header){
        .tag = PACKED_TAG,
        .batch = (int32_t)mask->shape.batch,
        .heads = (int32_t)mask->shape.heads,
        .q_len = (int32_t)mask->shape.q_len,
        .kv_len = (int32_t)mask->shape.kv_len,
        .block_q = mask->shape.block_q,
        .block_kv = mask->shape.block_kv,
        .run_count = mask->run_count,
        .partial_count = mask->partial_count,
        .tile_count = mask->tile_count,
        .has_columns = by_column.are_packed,
        .column_run_count = (uint32_t)by_column.runs,
    };
}

static uint64_t padded(uint64_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

/* Counts are below 2^40 and a tile at most 2^17 bytes, so nothing here overflows. */
static packed_layout lay_out(const oa_mask_shape *shape, oa_mask_counts counts, columns by_column) {
    const uint64_t bytes[SECTION_COUNT] = {
        [ROWS] = (uint64_t)shape->row_count * sizeof(oa_mask_row),
        [RUNS] = counts.runs * sizeof(oa_mask_run),
        [PARTIALS] = counts.partials * sizeof(oa_mask_partial),
        [TILES] = counts.tiles * shape->tile_words * sizeof(uint32_t),
        [COLUMNS] = by_column.are_packed ? oa_mask_column_count(shape) * sizeof(oa_mask_row) : 0,
        [COLUMN_RUNS] = by_column.runs * sizeof(oa_mask_run),
        [COLUMN_PARTIALS] = by_column.are_packed ? counts.partials * sizeof(oa_mask_partial) : 0,
    };
    packed_layout layout = {.bytes = padded(sizeof(packed_header))};
    for (int i = 0; i < SECTION_COUNT; i++) {
        layout.sections[i] = (oa_range){layout.bytes, bytes[i]};
        layout.bytes += padded(bytes[i]);
    }
    return layout;
}

uint64_t oa_mask_packed_bytes(const oa_mask_shape *shape, oa_mask_counts counts) {
    return lay_out(shape, counts, (columns){0}).bytes;
}

static void write_padded(unsigned char *to, const void *from, uint64_t bytes) {
    if (bytes > 0) {
        memcpy(to, from, (size_t)bytes);
        memset(to + bytes, 0, (size_t)(padded(bytes) - bytes));
    }
}

static oa_status measure(const oa_mask *mask, const oa_plan *plan, columns *by_column,
                         size_t *bytes, oa_error *error) {
    const oa_mask_shape *shape = &mask->shape;
    *by_column = (columns){.are_packed = (plan->passes & OA_PASS_BACKWARD) != 0};
    if (by_column->are_packed) {
        by_column->runs = oa_mask_count_column_runs(mask);
        const uint64_t entries = oa_mask_column_count(shape);
        if (entries > UINT32_MAX || by_column->runs > UINT32_MAX ||
            lay_out(shape, oa_mask_counts_of(mask), *by_column).bytes > shape->max_bytes) {
            return OA_FAIL(error, OA_ERROR_OVER_BUDGET,
                           "with the %" PRIu64 " block columns and %" PRIu64
                           " runs in them that backward needs, the mask passes max_bytes, %" PRIu64,
                           entries, by_column->runs, shape->max_bytes);
        }
    }
    *bytes = (size_t)lay_out(shape, oa_mask_counts_of(mask), *by_column).bytes;
    return OA_OK;
}

/* `to` may have any alignment, so the lists by column are made apart. */
static oa_status write_packed(const oa_mask *mask, columns by_column, unsigned char *to,
                              oa_error *error) {
    const packed_header header = header_of(mask, by_column);
    const packed_layout layout = lay_out(&mask->shape, oa_mask_counts_of(mask), by_column);
    const oa_range *sections = layout.sections;
    const void *const lists[COLUMNS] = {mask->rows, mask->runs, mask->partials, mask->tiles};
    const size_t column_bytes = (size_t)(layout.bytes - sections[COLUMNS].address);
    if (column_bytes != 0) {
        char *made = oa_allocate(&mask->shape.allocator, 1, column_bytes);
        if (made == NULL) {
            return OA_NO_MEMORY(error, "the mask's columns");
        }
        void *runs = made + (sections[COLUMN_RUNS].address - sections[COLUMNS].address);
        void *partials = made + (sections[COLUMN_PARTIALS].address - sections[COLUMNS].address);
        oa_mask_list_columns(mask, (void *)made, runs, partials);
        memcpy(to + sections[COLUMNS].address, made, column_bytes);
        oa_release(made);
    }
    write_padded(to, &header, sizeof header);
    for (int i = 0; i < COLUMNS; i++) {
        write_padded(to + sections[i].address, lists[i], sections[i].bytes);
    }
    return OA_OK;
}

/* Leaves `*reblocked` NULL if the mask has the plan's block size already. */
static oa_status reblock_for(const oa_mask *mask, const oa_plan *plan, oa_mask **reblocked,
                             oa_error *error) {
    OA_REQUIRE(mask);
    OA_REQUIRE(plan);
    const oa_structure *structure = &plan->problem.structure;
    if (structure->mask_block_q == 0) {
        return OA_INVALID(error, "the plan takes no mask; set mask in its oa_plan_desc");
    }
    if (structure->mask_block_q == mask->shape.block_q &&
        structure->mask_block_kv == mask->shape.block_kv) {
        return OA_OK;
    }
    const oa_mask_options options =
        OA_MASK_OPTIONS(.block_q = structure->mask_block_q, .block_kv = structure->mask_block_kv);
    return oa_mask_reblock(mask, &options, reblocked, error);
}

static oa_status pack(const oa_mask *mask, const oa_plan *plan, void *to, size_t capacity,
                      size_t *bytes, oa_error *error) {
    columns by_column;
    OA_TRY(measure(mask, plan, &by_column, bytes, error));
    if (to == NULL) {
        return OA_OK;
    }
    if (capacity < *bytes) {
        return OA_INVALID(error, "capacity is %zu bytes, but the packed mask needs %zu", capacity,
                          *bytes);
    }
    return write_packed(mask, by_column, to, error);
}

oa_status oa_mask_pack(const oa_mask *mask, const oa_plan *plan, void *to, size_t capacity,
                       size_t *bytes, oa_error *error) {
    OA_REQUIRE(bytes);
    *bytes = 0;
    oa_mask *reblocked = NULL;
    OA_TRY(reblock_for(mask, plan, &reblocked, error));
    const oa_status status =
        pack(reblocked != NULL ? reblocked : mask, plan, to, capacity, bytes, error);
    oa_mask_destroy(reblocked);
    return status;
}

static oa_status read_header(const void *packed, size_t bytes, oa_mask_shape *shape,
                             packed_layout *layout, oa_error *error) {
    packed_header header;
    if (bytes < sizeof header) {
        return OA_INVALID(error, "bytes is %zu, but a packed mask's header alone has %zu", bytes,
                          sizeof header);
    }
    memcpy(&header, packed, sizeof header);
    if (header.tag != PACKED_TAG || header.batch == 0 || header.heads == 0 || header.block_q == 0 ||
        header.block_kv == 0) {
        return OA_INVALID(error, "packed does not start with the header that oa_mask_pack writes");
    }
    const oa_mask_desc desc = OA_MASK_DESC(.batch = header.batch, .heads = header.heads,
                                           .q_len = header.q_len, .kv_len = header.kv_len,
                                           .block_q = header.block_q, .block_kv = header.block_kv);
    OA_TRY(oa_mask_shape_read(&desc, shape, error));
    *layout =
        lay_out(shape, (oa_mask_counts){header.run_count, header.partial_count, header.tile_count},
                (columns){header.has_columns != 0, header.column_run_count});
    if (bytes < layout->bytes) {
        return OA_INVALID(error, "bytes is %zu, but the packed mask has %" PRIu64, bytes,
                          layout->bytes);
    }
    return OA_OK;
}

oa_status oa_mask_view_packed(const void *packed, size_t bytes, uint64_t address,
                              oa_mask_view *view, oa_error *error) {
    OA_REQUIRE(packed);
    oa_mask_shape shape;
    packed_layout layout;
    OA_TRY(read_header(packed, bytes, &shape, &layout, error));
    if (address == 0 || address % ALIGNMENT != 0) {
        return OA_INVALID(error, "address is 0x%" PRIx64 "; it must be a non-zero multiple of %d",
                          address, ALIGNMENT);
    }
    if (layout.bytes > UINT64_MAX - address) {
        return OA_INVALID(error, "address 0x%" PRIx64 " plus %" PRIu64 " bytes overflows 64 bits",
                          address, layout.bytes);
    }
    for (int i = 0; i < SECTION_COUNT; i++) {
        layout.sections[i].address += address;
    }
    oa_mask_view own = oa_mask_empty_view(&shape);
    own.rows = layout.sections[ROWS];
    own.full_runs = layout.sections[RUNS];
    own.partial_blocks = layout.sections[PARTIALS];
    own.tiles = layout.sections[TILES];
    if (layout.sections[COLUMNS].bytes != 0) {
        own.columns = layout.sections[COLUMNS];
        own.column_runs = layout.sections[COLUMN_RUNS];
        own.column_partials = layout.sections[COLUMN_PARTIALS];
    }
    return oa_descriptor_write(view, &own, sizeof own, "view", error);
}

static oa_status upload(const oa_mask *mask, const oa_plan *plan, oa_buffer **buffer,
                        oa_mask_view *view, oa_error *error) {
    columns by_column;
    size_t bytes = 0;
    OA_TRY(measure(mask, plan, &by_column, &bytes, error));
    OA_TRY(oa_buffer_create(plan->device, bytes, buffer, error));
    unsigned char *packed = oa_allocate_unzeroed(&mask->shape.allocator, bytes);
    if (packed == NULL) {
        return OA_NO_MEMORY(error, "the packed mask");
    }
    oa_status status = write_packed(mask, by_column, packed, error);
    if (status == OA_OK) {
        status = oa_buffer_upload(*buffer, 0, packed, bytes, error);
    }
    if (status == OA_OK) {
        status = oa_mask_view_packed(packed, bytes, oa_buffer_range(*buffer).address, view, error);
    }
    oa_release(packed);
    return status;
}

oa_status oa_mask_upload(const oa_mask *mask, const oa_plan *plan, oa_buffer **buffer,
                         oa_mask_view *view, oa_error *error) {
    OA_REQUIRE(buffer);
    *buffer = NULL;
    OA_TRY(oa_descriptor_check(view, "view", error));
    oa_mask *reblocked = NULL;
    OA_TRY(reblock_for(mask, plan, &reblocked, error));
    const oa_status status =
        upload(reblocked != NULL ? reblocked : mask, plan, buffer, view, error);
    oa_mask_destroy(reblocked);
    if (status != OA_OK) {
        oa_buffer_destroy(*buffer);
        *buffer = NULL;
    }
    return status;
}
