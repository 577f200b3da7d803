#include "mask/reader.h"

#include "error.h"
#include "mask/bits.h"

/* The queries that an old block row shares with the new one, and what remains of its lists. */
struct oa_mask_strip {
    int64_t first_q;
    int64_t end_q;
    uint32_t run;
    uint32_t end_run;
    uint32_t partial;
    uint32_t end_partial;
};

oa_status oa_mask_reader_open(oa_mask_reader *reader, const oa_mask_shape *shape, oa_error *error) {
    /* A new row may start and end in the middle of an old one. */
    const size_t most_strips = (size_t)(shape->block_q / reader->mask->shape.block_q) + 2;
    reader->head_ratio = shape->heads / reader->mask->shape.heads;
    reader->strips = oa_allocate_unzeroed(&shape->allocator, most_strips * sizeof(oa_mask_strip));
    return reader->strips != NULL ? OA_OK : OA_NO_MEMORY(error, "reading a mask");
}

void oa_mask_reader_close(oa_mask_reader *reader) { oa_release(reader->strips); }

static oa_mask_block in_old_mask(const oa_mask_reader *reader, const oa_mask_block *block) {
    oa_mask_block old = *block;
    old.batch = reader->mask->shape.batch == 1 ? 0 : block->batch;
    old.head = (int32_t)(block->head / reader->head_ratio);
    old.first_q += reader->first_q;
    old.end_q += reader->first_q;
    old.first_kv += reader->first_kv;
    old.end_kv += reader->first_kv;
    return old;
}

void oa_mask_reader_start_row(oa_mask_reader *reader, const oa_mask_block *block) {
    const oa_mask_block old = in_old_mask(reader, block);
    const int64_t height = reader->mask->shape.block_q;
    reader->strip_count = 0;
    for (int64_t q = old.first_q; q < old.end_q;) {
        const oa_mask_row *row = oa_mask_row_at(reader->mask, old.batch, old.head, q);
        const int64_t end_q = oa_mask_min((q / height + 1) * height, old.end_q);
        reader->strips[reader->strip_count++] = (oa_mask_strip){
            .first_q = q,
            .end_q = end_q,
            .run = row->first_run,
            .end_run = row->first_run + row->run_count,
            .partial = row->first_partial,
            .end_partial = row->first_partial + row->partial_count,
        };
        q = end_q;
    }
}

/* This and the next return the first key at which their list may change a query's answer. */
static int64_t draw_runs(const oa_mask *old, oa_mask_strip *part, const oa_mask_block *block,
                         uint32_t *tile) {
    int64_t change = old->shape.kv_len;
    for (uint32_t i = part->run; i < part->end_run; i++) {
        const int64_t begin = (int64_t)old->runs[i].first_column * old->shape.block_kv;
        const int64_t end = begin + (int64_t)old->runs[i].column_count * old->shape.block_kv;
        if (end <= block->first_kv) {
            part->run = i + 1;
            continue;
        }
        change = oa_mask_min(change, begin > block->first_kv ? begin : end);
        if (begin >= block->end_kv) {
            break;
        }
        const int64_t first_bit = oa_mask_max(begin, block->first_kv) - block->first_kv;
        const int64_t end_bit = oa_mask_min(end, block->end_kv) - block->first_kv;
        for (int64_t q = part->first_q; q < part->end_q; q++) {
            oa_bits_fill(oa_mask_block_bits(block, tile, q), first_bit, end_bit);
        }
    }
    return change;
}

static int64_t draw_partials(const oa_mask *old, oa_mask_strip *part, const oa_mask_block *block,
                             uint32_t *tile) {
    int64_t change = old->shape.kv_len;
    for (uint32_t i = part->partial; i < part->end_partial; i++) {
        const int64_t begin = (int64_t)old->partials[i].column * old->shape.block_kv;
        const int64_t end = begin + old->shape.block_kv;
        if (end <= block->first_kv) {
            part->partial = i + 1;
            continue;
        }
        const int64_t first = oa_mask_max(begin, block->first_kv);
        change = oa_mask_min(change, first);
        if (begin >= block->end_kv) {
            break;
        }
        const uint32_t *bits = oa_mask_tile(old, old->partials[i].tile) +
                               (size_t)(part->first_q % old->shape.block_q) * old->shape.row_words;
        for (int64_t q = part->first_q; q < part->end_q; q++) {
            oa_bits_merge(oa_mask_block_bits(block, tile, q), first - block->first_kv, bits,
                          first - begin, oa_mask_min(end, block->end_kv) - first);
            bits += old->shape.row_words;
        }
    }
    return change;
}

int64_t oa_mask_reader_draw(oa_mask_reader *reader, const oa_mask_block *block, uint32_t *tile) {
    const oa_mask_block old = in_old_mask(reader, block);
    int64_t change = reader->mask->shape.kv_len;
    for (size_t i = 0; i < reader->strip_count; i++) {
        change = oa_mask_min(change, draw_runs(reader->mask, &reader->strips[i], &old, tile));
        change = oa_mask_min(change, draw_partials(reader->mask, &reader->strips[i], &old, tile));
    }
    return change - reader->first_kv;
}
