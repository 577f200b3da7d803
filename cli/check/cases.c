#include "cases.h"

#include <math.h>

enum {
    PREFILL = OA_PASS_PREFILL,
    DECODE = OA_PASS_DECODE,
    BOTH = OA_PASS_FORWARD,
    BACKWARD = OA_PASS_BACKWARD
};

/* ---- Plans ---- */

static const oa_plan_desc f16_64 = {.dtype = OA_F16, .qk_dim = 64};
static const oa_plan_desc bf16_128 = {.dtype = OA_BF16, .qk_dim = 128};
static const oa_plan_desc f32_256 = {.dtype = OA_F32, .qk_dim = 256};
static const oa_plan_desc f16_256 = {.dtype = OA_F16, .qk_dim = 256};
static const oa_plan_desc unequal = {.dtype = OA_BF16, .qk_dim = 192, .v_dim = 128};
static const oa_plan_desc odd = {.dtype = OA_F16, .qk_dim = 72, .v_dim = 40};
static const oa_plan_desc misaligned = {.dtype = OA_F16, .qk_dim = 5, .v_dim = 37, .alignment = 2};
static const oa_plan_desc latent = {.dtype = OA_F16, .qk_dim = 576, .v_dim = 512};
static const oa_plan_desc masked = {.dtype = OA_F16, .qk_dim = 128, .mask = true};
static const oa_plan_desc bf16_masked = {.dtype = OA_BF16, .qk_dim = 64, .mask = true};
static const oa_plan_desc small_blocks = {
    .dtype = OA_F16, .qk_dim = 64, .mask = true, .mask_block_q = 16, .mask_block_kv = 32};
static const oa_plan_desc by_position = {
    .dtype = OA_F16, .qk_dim = 64, .mask = true, .mask_by_position = true};
static const oa_plan_desc paged = {.dtype = OA_F16, .qk_dim = 128, .page_size = 16};
static const oa_plan_desc packed = {.dtype = OA_F16, .qk_dim = 64, .packed = true};
static const oa_plan_desc atomics = {.dtype = OA_F16, .qk_dim = 128, .atomics = true};
/* With these hints, hopper sums dq in order. */
static const oa_plan_desc long_rows = {.dtype = OA_F16,
                                       .qk_dim = 64,
                                       .typical_batch = 64,
                                       .typical_q_len = 4096,
                                       .typical_kv_len = 4096};
static const oa_plan_desc ring = {.dtype = OA_F16, .qk_dim = 64, .ring = true};
static const oa_plan_desc invariant = {.dtype = OA_F16, .qk_dim = 64, .batch_invariant = true};
static const oa_plan_desc mixed = {
    .dtype = OA_F32, .k_dtype = OA_F16, .v_dtype = OA_F16, .compute_dtype = OA_F16, .qk_dim = 96};
static const oa_plan_desc blocks = {
    .dtype = OA_F16, .k_dtype = OA_Q8_0, .v_dtype = OA_Q4_0, .qk_dim = 128};
static const oa_plan_desc e4m3 = {
    .dtype = OA_BF16, .k_dtype = OA_F8_E4M3, .v_dtype = OA_F8_E4M3, .qk_dim = 64, .page_size = 64};
static const oa_plan_desc modified = {.dtype = OA_F16,
                                      .bias_dtype = OA_F32,
                                      .qk_dim = 64,
                                      .softcap = true,
                                      .alibi = true,
                                      .sinks = true,
                                      .dropout = true};
static const oa_plan_desc scored = {
    .dtype = OA_F16,
    .qk_dim = 64,
    .score = "kv % 7 == 3 ? -inf : 4 * tanh(score / 4) + table[h, abs(q_pos - kv_pos)]"};

/* ---- Values ---- */

static bool is_operand(const check_element *at) { return at->role <= CHECK_V; }

static double operands(const check_element *at, double q, double k, double v, double usual) {
    const double values[] = {[CHECK_Q] = q, [CHECK_K] = k, [CHECK_V] = v};
    return is_operand(at) ? values[at->role] : usual;
}

static double times_five(const check_element *at, double usual) {
    return is_operand(at) ? 5 * usual : usual;
}

/* Every visible key has the same weight, so the output tells which were seen. */
static double counting(const check_element *at, double usual) {
    return operands(at, 0, usual, (double)at->token + 1, usual);
}

static double large_values(const check_element *at, double usual) {
    return operands(at, 0, usual, 64, usual);
}

static double huge(const check_element *at, double usual) {
    return operands(at, 133120, 133120, 133120, usual);
}

static double very_negative(const check_element *at, double usual) {
    return operands(at, 1, at->token == 0 ? -480 : -512, usual, usual);
}

/* Each tile of keys has a larger maximum than the last. */
static double rising(const check_element *at, double usual) {
    return operands(at, 1 + usual / 4, (double)at->token / 200 + usual, usual, usual);
}

static double opposed(const check_element *at, double usual) {
    return operands(at, 6, -6, usual, usual);
}

static double saturating(const check_element *at, double usual) {
    return operands(at, 32, at->token % 2 == 0 ? 32 : -32, usual, usual);
}

static double last_key_alone(const check_element *at, double usual) {
    return at->role == CHECK_BIAS && at->column != 511 ? -INFINITY : usual;
}

static double three_keys(const check_element *at, double usual) {
    return at->role == CHECK_BIAS && at->column > 1 && at->column != 4095 ? -INFINITY : usual;
}

static double wild_pages(const check_element *at, double usual) {
    if (at->role != CHECK_PAGE_TABLE || at->column % 4 != 1) {
        return usual;
    }
    return at->token == 0 ? 1e9 : -7;
}

/* Blocks that are full, empty and partial. */
static double patches(const check_element *at, double usual) {
    const int64_t kind = (at->token / 128 + at->column / 128) % 3;
    if (at->role != CHECK_DENSE_MASK) {
        return usual;
    }
    return kind == 0 || (kind == 1 && usual > 0);
}

/* Some rows are empty in one part, and some in all. Their outputs must not be read. */
static double empty_parts(const check_element *at, double usual) {
    if (at->token % 5 != 0 && at->token % 5 != at->sequence) {
        return usual;
    }
    return at->role == CHECK_PARTS_LSE ? -INFINITY : NAN;
}

/* ---- Cases: the shape is batch, query heads, KV heads, rows and keys ---- */

#define LENGTHS(...) .has_kv_lens = true, .kv_lens = {__VA_ARGS__}
#define MODIFIERS(cap, share) .softcap = OA_GIVEN(cap), .dropout = OA_GIVEN(share), .seed = 2026
#define DOCUMENTS "kv <= q && (q < 77) == (kv < 77) && (q < 290) == (kv < 290)"

/* clang-format off */
const check_case check_cases[] = {
    {"dense", PREFILL, {2, 4, 2, 333, 555}, &f16_64},
    {"causal", PREFILL, {1, 6, 2, 400, 700}, &f16_64, .causal = true},
    {"decode", DECODE, {2, 8, 2, 1, 3000}, &f16_64},
    {"speculative", DECODE, {2, 28, 4, 5, 700}, &f16_64, .causal = true},
    {"window", PREFILL, {1, 2, 2, 500, 500}, &f16_64,
     .scalars = {.window_left = OA_GIVEN(150), .window_right = OA_GIVEN(9)}},
    {"empty-rows", BOTH, {1, 4, 1, 5, 2}, &f16_64, .causal = true, .value = counting},
    {"top-left", BOTH, {1, 1, 1, 2, 5}, &f16_64, .causal = true, .value = counting,
     .scalars = {.q_offset = OA_GIVEN(0)}},
    {"tile-edge", PREFILL, {1, 1, 1, 129, 129}, &f16_64, .value = counting},
    {"nan-past-lengths", BOTH, {4, 4, 4, 3, 200}, &f16_64, LENGTHS(33, 0, 129, 200)},
    {"lengths-out-of-range", BOTH, {2, 2, 2, 3, 100}, &f16_64, LENGTHS(-5, 99999)},
    {"long-sum", BOTH, {1, 1, 1, 16, 4096}, &f16_64, .value = large_values},
    {"rising-maximum", BOTH, {1, 2, 1, 16, 1500}, &f16_64, .value = rising},
    {"scale-one", PREFILL, {1, 1, 1, 300, 1024}, &f16_64, .scalars = {.scale = OA_GIVEN(1)}},
    {"scale-zero", PREFILL, {1, 1, 1, 8, 8}, &f16_64, .causal = true,
     .scalars = {.scale = OA_GIVEN(0)}},
    {"scale-negative", PREFILL, {1, 1, 1, 70, 70}, &f16_64, .causal = true,
     .scalars = {.scale = OA_GIVEN(-1)}},
    {"views", BOTH, {2, 4, 2, 43, 150}, &f16_64, .token_major = true},
    {"forward-in-parts", BOTH, {2, 4, 2, 300, 300}, &f16_64, .causal = true,
     .repeat = CHECK_IN_PARTS},
    {"replay", DECODE, {3, 4, 2, 1, 1025}, &f16_64, LENGTHS(1025, 0, 1), .repeat = CHECK_REPLAYED},
    {"merge", OA_PASS_MERGE, {1, 4, 4, 40, 0}, &f16_64, .value = empty_parts},

    {"bf16", PREFILL, {1, 4, 2, 260, 520}, &bf16_128, .causal = true},
    {"bf16-decode", DECODE, {2, 12, 2, 1, 2000}, &bf16_128},
    {"huge-scores", BOTH, {1, 1, 1, 1, 1}, &bf16_128, .value = huge},
    {"low-scores", BOTH, {1, 16, 1, 1, 64}, &bf16_128, .value = very_negative},
    {"block-mask", PREFILL, {1, 2, 1, 600, 600}, &masked, .mask = DOCUMENTS},
    {"backward", BACKWARD, {2, 4, 2, 200, 330}, &f16_64},
    {"backward-causal", BACKWARD, {2, 2, 2, 300, 300}, &f16_64, .causal = true, LENGTHS(300, 170)},
    {"backward-tile-tail", BACKWARD, {1, 1, 1, 1, 1}, &f16_64, .value = opposed},
    {"backward-in-parts", BACKWARD, {1, 4, 2, 300, 300}, &f16_64, .causal = true,
     .token_major = true, .repeat = CHECK_IN_PARTS},
    {"pages", DECODE, {3, 8, 2, 1, 640}, &paged, LENGTHS(640, 17, 333)},
    {"pages-out-of-range", DECODE, {2, 4, 2, 1, 320}, &paged, LENGTHS(320, 150),
     .value = wild_pages},
    {"q8_0-q4_0", DECODE, {2, 8, 2, 1, 900}, &blocks, LENGTHS(900, 77)},
    {"append", DECODE | OA_PASS_KV_APPEND, {2, 8, 2, 3, 200}, &blocks, .causal = true,
     LENGTHS(200, 35)},
    {"modifiers", PREFILL, {2, 4, 2, 150, 243}, &modified, .scalars = {MODIFIERS(3, 0.25F)}},
    {"saturated-cap", PREFILL, {1, 1, 1, 1, 2}, &modified, .scalars = {MODIFIERS(50, 0)},
     .value = saturating},
    {"first-tiles-hidden", PREFILL, {1, 1, 1, 20, 512}, &modified, .scalars = {MODIFIERS(9, 0)},
     .value = last_key_alone},
    {"expression", PREFILL, {1, 4, 2, 150, 260}, &scored, .causal = true},
    {"packed", PREFILL, {4, 4, 2, 150, 300}, &packed, .causal = true, .q_lens = {150, 0, 1, 84},
     .kv_lens = {150, 9, 300, 0}},
    {"f32", PREFILL, {2, 2, 1, 70, 150}, &f32_256, .causal = true},
    {"device-mask", PREFILL, {1, 2, 2, 300, 400}, &masked, .value = patches},
    {"many-sequences", BOTH, {66000, 1, 1, 1, 3}, &f16_64, .shares_keys = true, .needs_gpu = true},

    {"backward-bf16", BACKWARD, {1, 4, 2, 260, 260}, &bf16_128, .causal = true},
    {"padding-mask", DECODE, {28, 1, 1, 1, 1000}, &bf16_masked, .mask = "kv <= 37 * b",
     .value = times_five},
    {"sink-in-splits", DECODE, {1, 4, 2, 1, 4096}, &modified, .value = three_keys,
     .scalars = {MODIFIERS(9, 0), .kv_splits = 8}},
    {"e4m3", DECODE, {2, 8, 2, 2, 640}, &e4m3, LENGTHS(640, 100)},
    {"head-256", PREFILL, {1, 2, 1, 150, 270}, &f16_256, .causal = true},
    {"head-72-40", PREFILL, {1, 3, 1, 140, 200}, &odd, .token_major = true},
    {"misaligned", PREFILL, {2, 3, 1, 70, 90}, &misaligned, .token_major = true},
    {"pages-prefill", PREFILL, {2, 4, 2, 140, 400}, &paged, .causal = true, LENGTHS(400, 171)},
    {"q8_0-q4_0-prefill", PREFILL, {1, 4, 2, 140, 300}, &blocks, .causal = true},
    {"backward-mask", BACKWARD, {1, 2, 1, 400, 400}, &masked, .mask = DOCUMENTS},
    {"packed-decode", DECODE, {4, 4, 2, 16, 900}, &packed, .causal = true, .q_lens = {1, 16, 0, 2},
     .kv_lens = {900, 16, 5, 300}},
    {"batch-invariance", DECODE, {3, 4, 2, 1, 1600}, &invariant, LENGTHS(1100, 1600, 40),
     .repeat = CHECK_FIRST_ALONE},
    {"ring", DECODE | OA_PASS_KV_APPEND, {2, 4, 2, 2, 200}, &ring, .causal = true,
     LENGTHS(1234, 150), .scalars = {.window_left = OA_GIVEN(180)}},
    {"latent", DECODE, {2, 16, 1, 1, 400}, &latent, .latent = true},
    {"backward-modifiers", BACKWARD, {1, 4, 2, 100, 143}, &modified,
     .scalars = {MODIFIERS(3, 0.25F)}},
    {"backward-packed", BACKWARD, {4, 2, 1, 120, 120}, &packed, .causal = true,
     .q_lens = {0, 120, 84, 0}, .kv_lens = {30, 120, 100, 0}},
    {"backward-expression", BACKWARD, {1, 2, 1, 100, 130}, &scored, .repeat = CHECK_NEVER},
    {"backward-atomics", BACKWARD, {2, 2, 1, 141, 300}, &atomics, .causal = true, LENGTHS(300, 170),
     .repeat = CHECK_NEVER},
    {"backward-long-hint", BACKWARD, {2, 2, 1, 141, 600}, &long_rows},
    {"mixed-types", PREFILL, {1, 2, 1, 140, 200}, &mixed},
    {"head-192-128", PREFILL, {1, 2, 2, 140, 270}, &unequal, .causal = true},
    {"small-mask-blocks", PREFILL, {1, 2, 1, 350, 350}, &small_blocks, .mask = DOCUMENTS},
    {"mask-by-position", PREFILL, {2, 2, 1, 140, 400}, &by_position, .mask = DOCUMENTS,
     LENGTHS(400, 211)},
    {0},
};
/* clang-format on */
