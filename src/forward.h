/* The steps of a forward call. `args` is this build's struct, as is the view that it points to. */
#ifndef OA_FORWARD_H
#define OA_FORWARD_H

#include "counts.h"
#include "kv_cache.h"
#include "operands.h"
#include "plan.h"
#include "target.h"

/* The capacities of a call. */
typedef struct oa_extents {
    int64_t batch;
    int32_t max_q_len; /* as declared: the lengths of a mask and a bias */
    int32_t max_kv_len;
    int32_t most_rows; /* those, within what the tensors hold */
    int32_t most_keys;
    int32_t kv_slots;
} oa_extents;

static inline int32_t oa_value_or(oa_optional_i32 optional, int32_t fallback) {
    return optional.given ? optional.value : fallback;
}

/* Shapes and types of the tensors that size a call. */
oa_status oa_forward_check_shapes(const oa_plan *plan, const oa_forward_args *args,
                                  oa_extents *extents, oa_error *error);

/* After the shapes: the parameters, the modifiers and the mask. */
oa_status oa_forward_check_options(const oa_plan *plan, const oa_forward_args *args,
                                   const oa_extents *extents, oa_error *error);

static inline uint64_t oa_mask_lists_of_a_head(const oa_mask_view *mask, bool by_column) {
    return by_column ? oa_divide_up((uint64_t)mask->kv_len, (uint64_t)mask->block_kv)
                     : oa_divide_up((uint64_t)mask->q_len, (uint64_t)mask->block_q);
}

/* After its other fields: the view has an entry for each block row, or each block column. */
oa_status oa_check_mask_lists(const oa_mask_view *mask, bool by_column, oa_error *error);

/* Lists the call's memory. `results` is OA_WRITTEN, or 0 where backward reads them. */
enum { OA_FORWARD_OPERANDS = 23 };
void oa_forward_list_operands(const oa_forward_args *args, unsigned results, oa_operand *to);

/* Every byte that the call may touch. */
oa_status oa_forward_check_operands(const oa_plan *plan, oa_operand *operands, size_t count,
                                    const oa_score_values *values, oa_error *error);

/* How one pass tiles the rows of a sequence, as in arguments.def. */
typedef struct oa_tiling {
    const oa_program *program; /* NULL if no sequence can take the pass */
    uint32_t head_tiles;
    uint32_t group_heads;
    uint32_t tile_heads;
    uint32_t tile_tokens;
    uint32_t lead;      /* tokens by which a mask addressed by position may shift the tiles */
    uint32_t row_tiles; /* of a sequence, or with lists the most entries */
    uint32_t items;
    uint64_t list; /* offsets in the workspace, or OA_NOWHERE */
    uint64_t item_counter;
} oa_tiling;

/* Keys of the smallest part that pays for its merge, and of a part in batch-invariant mode. */
enum { OA_LEAST_PART_KEYS = 128, OA_INVARIANT_PART_KEYS = 512 };

enum { OA_SUM_CHUNK_BYTES = 16 * OA_UTILITY_THREADS };

/* How a call's work is divided, and where that keeps things in the workspace. */
typedef struct oa_division {
    oa_tiling prefill;
    oa_tiling decode;
    oa_tiling keys; /* of backward, like row_terms */
    bool is_listed;
    int32_t decode_rows;    /* a sequence with no more than these decodes */
    int32_t band;           /* keys that a window lets a sequence see, beyond one for each row */
    uint32_t parts;         /* of every sequence, or 0 if the device chooses */
    uint32_t target_tiles;  /* if so, the decode entries to aim for; 0 in batch-invariant mode */
    uint32_t slots;         /* of part rows; 0 if no keys are split */
    uint32_t merged_tokens; /* the most that have several parts */
    uint64_t merge_list;    /* offsets, or OA_NOWHERE */
    uint64_t part_rows;
    uint64_t row_terms;
    uint64_t query_sums; /* if somewhere, `keys` adds to them, and prefill's items only convert */
    uint64_t sum_progress;
    uint64_t zeroed;        /* what row_terms.def clears of those two */
    uint32_t zeroed_chunks; /* of OA_SUM_CHUNK_BYTES */
    uint32_t strip_blocks;  /* as in arguments.def */
    uint64_t workspace_bytes;
} oa_division;

static inline uint32_t oa_part_row_bytes(int32_t v_dim) { return (uint32_t)(v_dim + 15) / 8 * 32; }

/* Needs only the shapes to have been checked. Fails if the call is too large. */
oa_status oa_forward_divide(const oa_plan *plan, const oa_forward_args *args,
                            const oa_extents *extents, oa_division *division, oa_error *error);

#define OA_LOWER_ROWS(to, name, tensor)                               \
    do {                                                              \
        (to)->name##_base = (tensor)->address;                        \
        (to)->name##_batch_stride = oa_tensor_step(tensor, OA_BATCH); \
        (to)->name##_head_stride = oa_tensor_step(tensor, OA_HEAD);   \
        (to)->name##_token_stride = oa_tensor_step(tensor, OA_TOKEN); \
    } while (0)

/* All but the order of items. `to` starts as zeros. */
void oa_forward_arguments(const oa_problem *problem, const oa_forward_args *args,
                          const oa_extents *extents, bool mask_by_column, oa_arguments *to);

/* A call on its way to dispatches. */
typedef struct oa_lowering {
    const oa_plan *plan;
    const oa_forward_args *args;
    const oa_extents *extents;
    const oa_division *division;
    const oa_score_values *values; /* NULL for a call that will not be sent */
    oa_call *call;
} oa_lowering;

void oa_forward_lower(const oa_lowering *l);

/* The dispatches that backward has too. The second is of one of the division's tilings. */
void oa_add_schedule(const oa_lowering *l);
oa_arguments *oa_add_tiles(const oa_lowering *l, const oa_tiling *tiling);

#endif
