/* Redraws a mask in blocks of another size, skipping along full runs and gaps. */
#include <stdlib.h>

#include "error.h"
#include "mask/bits.h"
#include "mask/source.h"

/* The queries that an old block row shares with the new one, and what remains of its lists. */
typedef struct strip {
    int64_t first_q;
    int64_t end_q;
    uint32_t run;
    uint32_t end_run;
    uint32_t partial;
    uint32_t end_partial;
} strip;

typedef struct reblock_source {
    const oa_mask *old;
    strip *strips;
    size_t strip_count;
} reblock_source;

static void start_row(void *state, const oa_mask_block *block) {
    reblock_source *source = state;
    const int64_t height = source->old->shape.block_q;
    source->strip_count = 0;
    for (int64_t q = block->first_q; q < block->end_q;) {
        const oa_mask_row *row = oa_mask_row_at(source->old, block->batch, block->head, q);
        const int64_t end_q = oa_mask_min((q / height + 1) * height, block->end_q);
        source->strips[source->strip_count++] = (strip){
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
static int64_t draw_runs(const oa_mask *old, strip *part, const oa_mask_block *block,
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

static int64_t draw_partials(const oa_mask *old, strip *part, const oa_mask_block *block,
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

static int64_t draw(void *state, const oa_mask_block *block, uint32_t *tile) {
    const reblock_source *source = state;
    int64_t change = source->old->shape.kv_len;
    for (size_t i = 0; i < source->strip_count; i++) {
        change = oa_mask_min(change, draw_runs(source->old, &source->strips[i], block, tile));
        change = oa_mask_min(change, draw_partials(source->old, &source->strips[i], block, tile));
    }
    return change;
}

oa_status oa_mask_reblock(const oa_mask *mask, int32_t block_q, int32_t block_kv, oa_mask **result,
                          oa_error *error) {
    const oa_mask_desc desc = OA_MASK_DESC(.batch = mask->shape.batch, .heads = mask->shape.heads,
                                           .q_len = mask->shape.q_len, .kv_len = mask->shape.kv_len,
                                           .block_q = block_q, .block_kv = block_kv);
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read(&desc, &shape, error));
    /* A new row may start and end in the middle of an old one. */
    const size_t most_strips = (size_t)(shape.block_q / mask->shape.block_q) + 2;
    reblock_source state = {.old = mask, .strips = malloc(most_strips * sizeof(strip))};
    if (state.strips == NULL) {
        return OA_NO_MEMORY(error, "re-blocking a mask");
    }
    const oa_mask_source source = {.state = &state, .start_row = start_row, .draw = draw};
    const oa_status status = oa_mask_from_source(&shape, &source, result, error);
    free(state.strips);
    return status;
}
