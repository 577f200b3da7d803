/* Writes a score expression's steps as source text. It is built from tables and numbers, so nothing
 * that the caller wrote reaches a compiler.
 *
 * GLSL and CUDA get the same text: score_expression.glsl and score_expression.cuh each define the
 * types and primitives that it uses, and then include functions.def and it. The text defines
 *   SCORE_COST            roughly the instructions of an element, at least 1
 *   SCORE_IS_LONG         kernels loop over their scores, and use no quick form
 *   SCORE_HAS_NEAR_FORM   the quick form needs ScoreRow's is_near
 *   SCORE_HAS_SMALL_FORM  it needs tanh_is_small of ScoreValue's tanh_bits
 *   ScoreRow start_score_row(SCORE_ARGUMENTS ScorePlace place)
 *   ScoreValue score_element(ScoreRow row, f32 score, i32 column, bool is_quick, bool is_small)
 * In a backward program ScoreValue's slope is the result's derivative in `score`, and there is also
 *   SCORE_HAS_GRADIENTS   a macro that is 0 or 1; if 1, the kernel has defined
 *                         add_to_gradient(SCORE_SUM(read) u64 address, f32 value), which adds
 *   SCORE_GRADIENT_READS  the reads of tensors that get a gradient
 *   void add_score_gradients(SCORE_SUMS ScoreRow row, f32 score, i32 column, f32 ds), for visible
 *                         elements. The kernel's two macros may pass along partial sums. */
#ifndef OA_EXPR_EMIT_H
#define OA_EXPR_EMIT_H

#include "expr/score.h"

/* The name under which kernels include the text. */
#define OA_SCORE_SOURCE_NAME "score_steps.def"

/* The text starts with `heading`, which is all of it if `score` is NULL. Give it to oa_release. */
oa_status oa_score_emit(const char *heading, const oa_score *score, const oa_allocator *allocator,
                        char **text, oa_error *error);

#endif
