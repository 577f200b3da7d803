/* What forward and backward share: an item's lane, its keys and values in f64, and their scores. */
#ifndef OA_REFERENCE_LANE_H
#define OA_REFERENCE_LANE_H

#include "rows.h"
#include "visibility.h"

#define OA_LOG2_E 1.4426950408889634

#define OA_STRIDED(args, name)                                                        \
    (oa_strided) {                                                                    \
        (args)->name##_base, (args)->name##_batch_stride, (args)->name##_head_stride, \
            (args)->name##_token_stride                                               \
    }

/* Arrays have an entry for each key, from the lane's oldest. */
typedef struct oa_reference_scratch {
    const oa_score *expression; /* or NULL */
    double *keys;
    double *values;
    double *capped;   /* scores after the soft cap, */
    double *modified; /* after the bias, */
    double *scores;   /* and after the expression */
    bool *visible;
    double *key_sums; /* only for backward */
    double *value_sums;
    double *nodes; /* of the expression */
} oa_reference_scratch;

typedef struct oa_reference_item {
    const oa_dispatch *dispatch;
    uint32_t lane;
    uint32_t tile;                /* of rows, or of keys */
    const oa_listed_tile *listed; /* or NULL */
} oa_reference_item;

typedef void (*oa_reference_item_fn)(const oa_reference_item *item,
                                     const oa_reference_scratch *memory);

oa_status oa_reference_run_items(const oa_device *device, const oa_dispatch *dispatch,
                                 oa_reference_item_fn run, oa_error *error);

static inline int64_t oa_reference_held_keys(const oa_reference_lane *lane) {
    return lane->kv_len - lane->oldest_key;
}

static inline oa_reference_place oa_reference_place_of_row(const oa_reference_lane *lane,
                                                           int64_t row) {
    return (oa_reference_place){true, lane->sequence, lane->head, (uint64_t)(lane->q_first + row)};
}

/* Rounded to the compute type. */
void oa_reference_load_keys(const oa_reference_lane *lane, const oa_reference_scratch *memory);
void oa_reference_load_rounded(const oa_reference_lane *lane, double *to, oa_strided rows,
                               int64_t row, oa_dtype dtype, int32_t dim);

double oa_reference_dot(const double *a, const double *b, int64_t count);

/* Fills `visible` and those keys' scores, and returns the largest. */
double oa_reference_score_row(const oa_reference_lane *lane, int64_t row, const double *query,
                              const oa_reference_scratch *memory);

#endif
