/* What `omniattn check` runs. */
#ifndef CHECK_CASES_H
#define CHECK_CASES_H

#include "failure.h"

/* The tensors that a case may have. Results come last. */
typedef enum check_role {
    CHECK_Q,
    CHECK_K,
    CHECK_V,
    CHECK_K_SCALE,
    CHECK_V_SCALE,
    CHECK_BIAS,
    CHECK_SLOPES,
    CHECK_SINKS,
    CHECK_TABLE, /* the input `table` of a score expression */
    CHECK_DENSE_MASK,
    CHECK_KV_LENS,
    CHECK_Q_STARTS,
    CHECK_KV_STARTS,
    CHECK_PAGE_TABLE,
    CHECK_NEW_K,
    CHECK_NEW_V,
    CHECK_PARTS_OUT, /* what a merge reads: one batch after another */
    CHECK_PARTS_LSE,
    CHECK_DOUT,
    CHECK_OUT,
    CHECK_LSE,
    CHECK_ROW_MAX,
    CHECK_DQ,
    CHECK_DK,
    CHECK_DV,
    CHECK_DBIAS,
    CHECK_DSINKS,
    CHECK_DTABLE,
    CHECK_ROLES
} check_role;

enum { CHECK_LISTED_SEQUENCES = 4, CHECK_MERGED_PARTS = 3 };

/* A token counts within its sequence, wherever it lies. */
typedef struct check_element {
    check_role role;
    int64_t sequence;
    int64_t head;
    int64_t token;
    int64_t column;
} check_element;

typedef struct check_shape {
    int32_t batch;
    int32_t q_heads;
    int32_t kv_heads;
    int32_t q_len;
    int32_t kv_len; /* the capacity */
} check_shape;

/* Each call is made a second time, and must give the same bits. */
typedef enum check_repeat {
    CHECK_AGAIN,
    CHECK_IN_PARTS,
    CHECK_REPLAYED,    /* from a recording that was made, and first run, at other lengths */
    CHECK_FIRST_ALONE, /* only the first sequence */
    CHECK_NEVER        /* its sums have no fixed order */
} check_repeat;

typedef struct check_case {
    const char *name;
    uint32_t passes; /* each is run by itself; OA_PASS_KV_APPEND goes with the others */
    check_shape shape;
    /* Compiling takes most of the time, so cases share these. */
    const oa_plan_desc *plan;
    bool causal;
    oa_forward_args scalars;
    /* NULL, or what replaces an element's usual value, which for most is standard normal. */
    double (*value)(const check_element *at, double usual);
    const char *mask; /* an expression; without one, a plan's mask is converted on the device */
    bool has_kv_lens; /* a packed batch always has them */
    int32_t kv_lens[CHECK_LISTED_SEQUENCES];
    int32_t q_lens[CHECK_LISTED_SEQUENCES]; /* of a packed batch */
    bool token_major;                       /* tensors are slices of [batch, token, head, dim] */
    bool shares_keys;                       /* K and V have a batch stride of 0 */
    bool latent;                            /* V is a view of K */
    bool needs_gpu;                         /* a software device would take minutes */
    check_repeat repeat;
} check_case;

/* The most important come first. The last has no name. */
extern const check_case check_cases[];

#endif
