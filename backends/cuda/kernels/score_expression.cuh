// A plan's score expression, for one row of one key tile. src/expr/emit.h describes the text that
// the host generates; the first part of this file is what that text needs.
#pragma once

#include "elements.cuh"
#include "gradient_sums.cuh"
#include "scoring.cuh"

// Code that runs once a block need not be fast, and compiles sooner as a loop. The bits are the
// same.
enum class Pace { FAST, SLOW };

#if OA_SCORE

#define SCORE_ARGUMENTS const Arguments &args,
#define SCORE_WORD(index) args.score_words[index]
#define SCORE_SUMS GradientSums &sums, bool is_visible,
#define SCORE_SUM(read) sums, is_visible, read,

DEVICE u32 bits_of(f32 x) { return __float_as_uint(x); }
DEVICE f32 real_of(u32 bits) { return __uint_as_float(bits); }
DEVICE f32 real_min(f32 x, f32 y) { return fminf(x, y); }
DEVICE f32 real_max(f32 x, f32 y) { return fmaxf(x, y); }
DEVICE i32 real_truncate(f32 x) { return __float2int_rz(x); }  // saturates, and NaN gives 0
DEVICE f32 real_from_f16(u32 bits) { return widen<F16>(u16(bits)); }
DEVICE u32 high_product(u32 x, u32 y) { return __umulhi(x, y); }

DEVICE f32 rough_divide(f32 x, f32 y) {
    asm("div.full.ftz.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

DEVICE f32 rough_sqrt(f32 x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE u64 join_words(u32 low, u32 high) { return u64(high) << 32 | low; }
DEVICE u64 add_bytes(u64 address, u32 bytes) { return address + bytes; }
DEVICE u64 advance(u64 address, u32 index, u64 stride) { return address + index * stride; }
DEVICE u32 read_u8(u64 address) { return read_global<unsigned char>(address); }
DEVICE u32 read_u16(u64 address) { return read_global<u16>(address); }
DEVICE u32 read_u32(u64 address) { return read_global<u32>(address); }

#include "functions.def"
#include "score_steps.def"

// An expression of the distance between row and key is likely to favour near keys, as ALiBi does.
constexpr bool EXPRESSION_CLIMBS = SCORE_HAS_NEAR_FORM;

DEVICE f32 new_score(const ScoreRow &shared, f32 score, int column, bool is_quick) {
    const f32 value = score_element(shared, score, column, is_quick, is_quick).score;
    return OA_BIAS_DTYPE != 0 && score == minus_infinity() ? score : value;
}

// Both forms give the same bits, so the elements that decide the vote cannot affect others.
template <typename Layout, int COUNT>
DEVICE bool warp_is_quick(const f32 (&scores)[COUNT], const ScoreRow &shared) {
    u32 tanh_bits = 0;
    UNROLL for (int i = 0; i < COUNT; i++) {
        tanh_bits |= score_element(shared, scores[i], Layout::column(i), true, true).tanh_bits;
    }
    return __all_sync(ALL_LANES, shared.is_near && tanh_is_small(tanh_bits));
}

// The scores that one turn of a loop takes.
__host__ __device__ constexpr int scores_in_turn(int count, Pace pace) {
    constexpr int MOST_TURN_COST = 400;
    int part = pace == Pace::SLOW ? 1 : count;
    while (SCORE_IS_LONG && part > 1 && (count % part != 0 || part * SCORE_COST > MOST_TURN_COST)) {
        part--;
    }
    return part;
}

// Registers have no indices, so each turn takes the first scores and puts them back last.
template <typename Layout, Pace PACE, int COUNT>
DEVICE void replace_scores(f32 (&scores)[COUNT], const ScoreRow &shared, bool is_quick) {
    constexpr int PART = scores_in_turn(COUNT, PACE);
    NO_UNROLL for (int first = 0; first < COUNT; first += PART) {
        f32 done[PART];
        UNROLL for (int i = 0; i < PART; i++) {
            done[i] = new_score(shared, scores[i], Layout::column((PART < COUNT ? first : 0) + i),
                                is_quick);
        }
        UNROLL for (int i = 0; i < COUNT - PART; i++) { scores[i] = scores[i + PART]; }
        UNROLL for (int i = 0; i < PART; i++) { scores[COUNT - PART + i] = done[i]; }
    }
}

// Score i is at the column Layout::column(i) from the one that `shared` started at. The whole warp
// calls it.
template <typename Layout, Pace PACE, int COUNT>
DEVICE void apply_expression(f32 (&scores)[COUNT], const ScoreRow &shared, bool row_exists) {
    bool is_quick = false;
    if constexpr ((SCORE_HAS_NEAR_FORM || SCORE_HAS_SMALL_FORM) && !SCORE_IS_LONG &&
                  PACE == Pace::FAST) {
        is_quick = warp_is_quick<Layout>(scores, shared);
    }
    // A warp's rows decide together when to move their bases, so those past the end get no say.
    if (!row_exists) {
        return;
    }
    if (is_quick) {
        replace_scores<Layout, PACE>(scores, shared, true);
    } else {
        replace_scores<Layout, PACE>(scores, shared, false);
    }
}

#else

constexpr bool EXPRESSION_CLIMBS = false;

#endif
