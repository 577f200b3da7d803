/* A score expression, ready to compile. It holds no name and no pointer of the caller's, so
 * expressions that differ only in spacing, names or the order of their inputs come out equal.
 *
 * A call reaches a kernel as an array of words: the scale, then each input, then the values that
 * the host computes from those. */
#ifndef OA_EXPR_SCORE_H
#define OA_EXPR_SCORE_H

#include "expr/ir.h"

/* Enough for the most inputs, of the highest rank, and 63 values that follow from them. */
enum { OA_SCORE_WORDS = 512, OA_SCORE_SCALE_WORD = 0 };

/* A tensor's words are its address, low half first, and then these for each axis. */
enum { OA_ADDRESS_WORDS = 2, OA_AXIS_STRIDE = 0, OA_AXIS_LAST_INDEX = 2, OA_AXIS_WORDS = 3 };

enum { OA_SCALAR_RANK = -1 };

/* An input that the expression uses. All fields have four bytes. */
typedef struct oa_score_slot {
    oa_dtype dtype;
    int32_t rank;
    uint32_t first_word;
    uint32_t gradient_word; /* if not 0, where its gradient is described like the tensor itself */
} oa_score_slot;

static inline oa_score_slot oa_score_gradient_slot(const oa_score_slot *slot) {
    return (oa_score_slot){OA_F32, slot->rank, slot->gradient_word, 0};
}

static inline uint32_t oa_score_axis_word(const oa_score_slot *slot, uint32_t axis) {
    return slot->first_word + OA_ADDRESS_WORDS + axis * OA_AXIS_WORDS;
}

typedef struct oa_score {
    /* These three identify the compiled code, as bytes without padding. */
    oa_expr written; /* scalars and loads name slots, which are in the order of first use */
    oa_score_slot slots[OA_MAX_SCORE_INPUTS];
    uint32_t takes_products; /* kernels pass the dot product, and the steps apply the scale */

    uint32_t slot_count;
    uint32_t word_count;
    oa_expr steps; /* the same, as lower.h rewrites it for a GPU */
} oa_score;

enum { OA_UNUSED_INPUT = -1 };

/* `slot_of_input` has OA_MAX_SCORE_INPUTS entries, and gets each input's slot or OA_UNUSED_INPUT.
 */
oa_status oa_score_create(const char *text, const oa_expr_input *inputs, size_t input_count,
                          bool takes_products, const oa_allocator *allocator, oa_score **score,
                          int32_t *slot_of_input, oa_error *error);
void oa_score_destroy(oa_score *score);

/* Makes it a backward program's, with gradients for the slots whose bits are set. */
oa_status oa_score_differentiate(oa_score *score, uint32_t slots, oa_error *error);

/* Either may be NULL. */
bool oa_score_equal(const oa_score *a, const oa_score *b);

/* Writes word_count words. `inputs` holds a checked input for each slot, and `gradients` a tensor
 * for each that has one. */
void oa_score_write_words(const oa_score *score, const oa_expr_input *const *inputs,
                          const oa_tensor *const *gradients, float scale, uint32_t *words);

/* The tensor of a slot as the words describe it, without its `bytes`. */
oa_tensor oa_score_read_tensor(const oa_score_slot *slot, const uint32_t *words);

#endif
