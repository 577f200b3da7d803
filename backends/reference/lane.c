#include "lane.h"

#include <math.h>
#include <string.h>

#include "error.h"
#include "floats.h"
#include "modifiers.h"
#include "score.h"
#include "tensor.h"

static void round_row(double *row, int32_t count, oa_dtype from, oa_dtype compute_dtype) {
    for (int32_t d = 0; d < count && from != compute_dtype; d++) {
        row[d] = oa_float_round(row[d], compute_dtype);
    }
}

static void load_cached(double *to, oa_reference_place place, oa_strided rows, oa_strided scales,
                        oa_dtype dtype, int32_t dim, oa_dtype compute_dtype) {
    if (!place.exists) {
        memset(to, 0, (size_t)dim * sizeof *to);
        return;
    }
    oa_reference_load_row(to, oa_reference_row(rows, place), dtype, dim);
    if (scales.base != 0) {
        const float scale = *(const float *)oa_reference_row(scales, place);
        for (int32_t d = 0; d < dim; d++) {
            to[d] = (float)to[d] * scale;
        }
    }
    round_row(to, dim, dtype, compute_dtype);
}

void oa_reference_load_keys(const oa_reference_lane *lane, const oa_reference_scratch *memory) {
    const oa_structure *structure = lane->structure;
    const oa_arguments *args = lane->arguments;
    const oa_reference_pages pages = {args->page_table, args->page_table_stride,
                                      (uint32_t)structure->page_size, args->page_count};
    for (int64_t held = 0; held < oa_reference_held_keys(lane); held++) {
        const int64_t slot = (lane->kv_first + lane->oldest_key + held) % args->kv_slots;
        const oa_reference_place place = oa_reference_find_slot(
            &pages, lane->sequence, lane->head / args->heads_per_kv_head, (uint64_t)slot);
        load_cached(memory->keys + held * structure->qk_dim, place, OA_STRIDED(args, k),
                    OA_STRIDED(args, k_scale), structure->k_dtype, structure->qk_dim,
                    structure->compute_dtype);
        load_cached(memory->values + held * structure->v_dim, place, OA_STRIDED(args, v),
                    OA_STRIDED(args, v_scale), structure->v_dtype, structure->v_dim,
                    structure->compute_dtype);
    }
}

void oa_reference_load_rounded(const oa_reference_lane *lane, double *to, oa_strided rows,
                               int64_t row, oa_dtype dtype, int32_t dim) {
    oa_reference_load_row(to, oa_reference_row(rows, oa_reference_place_of_row(lane, row)), dtype,
                          dim);
    round_row(to, dim, dtype, lane->structure->compute_dtype);
}

/* Four sums, so that each addition need not wait for the one before. */
double oa_reference_dot(const double *a, const double *b, int64_t count) {
    double sums[4] = {0};
    int64_t d = 0;
    for (; d + 4 <= count; d += 4) {
        for (int i = 0; i < 4; i++) {
            sums[i] += a[d + i] * b[d + i];
        }
    }
    for (; d < count; d++) {
        sums[0] += a[d] * b[d];
    }
    return sums[0] + sums[1] + sums[2] + sums[3];
}

double oa_reference_score_row(const oa_reference_lane *lane, int64_t row, const double *query,
                              const oa_reference_scratch *memory) {
    const int32_t dim = lane->structure->qk_dim;
    const double cap = lane->arguments->softcap;
    double maximum = -INFINITY;
    oa_reference_mark_visible(lane, row, memory->visible);
    for (int64_t key = 0; key < oa_reference_held_keys(lane); key++) {
        if (!memory->visible[key]) {
            continue;
        }
        double score =
            lane->arguments->scale * oa_reference_dot(query, memory->keys + key * dim, dim);
        if (lane->structure->softcap) {
            score = cap * tanh(score / cap);
        }
        memory->capped[key] = score;
        score = oa_reference_modify(lane, row, lane->oldest_key + key, score);
        memory->modified[key] = score;
        if (memory->expression != NULL && score != -INFINITY) {
            score = oa_reference_score(memory->expression, lane, row, lane->oldest_key + key, score,
                                       memory->nodes);
        }
        memory->visible[key] = score != -INFINITY;
        memory->scores[key] = score;
        maximum = fmax(maximum, score);
    }
    return maximum;
}

/* arguments.def gives the order of items. False if there is no such item. */
static bool find_item(const oa_dispatch *dispatch, uint32_t index, oa_reference_item *item) {
    const oa_arguments *args = &dispatch->arguments;
    const oa_listed_tile *list = oa_host_pointer(args->item_list);
    const uint32_t tiles = list != NULL ? *(const uint32_t *)list : args->row_tiles;
    if (index >= args->lanes * tiles) {
        return false;
    }
    const uint32_t first_lane = index / tiles / args->group_lanes * args->group_lanes;
    const uint32_t lanes_left = args->lanes - first_lane;
    const uint32_t width = lanes_left < args->group_lanes ? lanes_left : args->group_lanes;
    const uint32_t rest = index - first_lane * tiles;
    const bool takes_keys = dispatch->program->structure.backward == OA_KEY_GRADIENTS;
    const uint32_t tile = takes_keys ? rest / width : tiles - 1 - rest / width;
    const oa_listed_tile *listed = list != NULL ? &list[1 + tile] : NULL;
    *item = (oa_reference_item){dispatch, first_lane + rest % width,
                                listed != NULL ? listed->row_tile : tile, listed};
    return true;
}

oa_status oa_reference_run_items(const oa_device *device, const oa_dispatch *dispatch,
                                 oa_reference_item_fn run, oa_error *error) {
    const oa_program *program = dispatch->program;
    const oa_arguments *args = &dispatch->arguments;
    const size_t keys = (size_t)(args->kv_len < args->kv_slots ? args->kv_len : args->kv_slots);
    const size_t key_count = keys * (size_t)program->structure.qk_dim;
    const size_t value_count = keys * (size_t)program->structure.v_dim;
    const size_t copies = program->structure.backward == OA_KEY_GRADIENTS ? 2 : 1;
    const size_t nodes = program->score != NULL ? program->score->written.count : 0;
    const oa_allocator *allocator = &device->desc.allocator;
    double *numbers = oa_allocate(allocator, copies * (key_count + value_count) + 3 * keys + nodes,
                                  sizeof(double));
    oa_reference_scratch memory = {program->score,
                                   .visible = oa_allocate(allocator, keys, sizeof(bool))};
    const bool allocated = numbers != NULL && memory.visible != NULL;
    if (allocated) {
        memory.keys = numbers;
        memory.values = memory.keys + key_count;
        memory.capped = memory.values + value_count;
        memory.modified = memory.capped + keys;
        memory.scores = memory.modified + keys;
        memory.nodes = memory.scores + keys;
        memory.key_sums = memory.nodes + nodes;
        memory.value_sums = memory.key_sums + (copies - 1) * key_count;
    }
    oa_reference_item item;
    for (uint32_t index = args->first_item;
         allocated && index < args->end_item && find_item(dispatch, index, &item); index++) {
        run(&item, &memory);
    }
    oa_release(numbers);
    oa_release(memory.visible);
    return allocated ? OA_OK : OA_NO_MEMORY(error, "one head's keys and values in f64");
}
