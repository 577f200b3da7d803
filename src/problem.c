#include "problem.h"

#include <inttypes.h>

#include "error.h"
#include "mask/mask.h"
#include "quantise.h"
#include "settings.h"
#include "tensor.h"

enum { DEFAULT_MASK_BLOCK = 128, DEFAULT_ALIGNMENT = 16 };

static oa_status resolve_dtype(oa_dtype given, oa_dtype fallback, const char *name,
                               oa_dtype *resolved, oa_error *error) {
    *resolved = given != OA_DTYPE_NONE ? given : fallback;
    if (!oa_dtype_is_computable(*resolved)) {
        return OA_INVALID(error, "%s is %s; it must be f32, f16 or bf16", name,
                          oa_dtype_name(*resolved));
    }
    return OA_OK;
}

static oa_status resolve_cache_dtype(oa_dtype given, oa_dtype fallback, const char *name,
                                     oa_dtype *resolved, oa_error *error) {
    *resolved = given != OA_DTYPE_NONE ? given : fallback;
    if (!oa_dtype_is_computable(*resolved) && !oa_dtype_has_blocks(*resolved) &&
        *resolved != OA_F8_E4M3) {
        return OA_INVALID(error, "%s is %s; it must be f32, f16, bf16, f8_e4m3, q8_0 or q4_0", name,
                          oa_dtype_name(*resolved));
    }
    return OA_OK;
}

static oa_status check_whole_blocks(oa_dtype dtype, int32_t dim, const char *name,
                                    oa_error *error) {
    if (oa_dtype_has_blocks(dtype) && dim % OA_BLOCK_ELEMENTS != 0) {
        return OA_INVALID(error, "%s is %d; with %s it must be a multiple of 32", name, dim,
                          oa_dtype_name(dtype));
    }
    return OA_OK;
}

static oa_status resolve_count(int32_t given, int32_t fallback, int32_t most, const char *name,
                               int32_t *resolved, oa_error *error) {
    *resolved = given != 0 ? given : fallback;
    if (*resolved < 1 || *resolved > most) {
        return OA_INVALID(error, "%s is %d; it must be 1 to %d", name, *resolved, most);
    }
    return OA_OK;
}

static oa_status resolve_power_of_two(int32_t given, int32_t fallback, int32_t least, int32_t most,
                                      const char *name, int32_t *resolved, oa_error *error) {
    const int32_t value = given != 0 ? given : fallback;
    if (value < least || value > most || (value & (value - 1)) != 0) {
        return OA_INVALID(error, "%s is %d; it must be a power of two from %d to %d", name, value,
                          least, most);
    }
    *resolved = value;
    return OA_OK;
}

static oa_status resolve_dtypes(const oa_plan_desc *desc, oa_structure *to, oa_error *error) {
    OA_TRY(resolve_dtype(desc->dtype, OA_DTYPE_NONE, "dtype", &to->q_dtype, error));
    OA_TRY(resolve_cache_dtype(desc->k_dtype, desc->dtype, "k_dtype", &to->k_dtype, error));
    OA_TRY(resolve_cache_dtype(desc->v_dtype, desc->dtype, "v_dtype", &to->v_dtype, error));
    OA_TRY(resolve_dtype(desc->out_dtype, desc->dtype, "out_dtype", &to->out_dtype, error));
    if (desc->bias_dtype != OA_DTYPE_NONE) {
        OA_TRY(
            resolve_dtype(desc->bias_dtype, OA_DTYPE_NONE, "bias_dtype", &to->bias_dtype, error));
    }
    return resolve_dtype(desc->compute_dtype, desc->dtype, "compute_dtype", &to->compute_dtype,
                         error);
}

static oa_status resolve_heads(const oa_plan_desc *desc, oa_problem *to, oa_error *error) {
    oa_structure *structure = &to->structure;
    OA_TRY(resolve_count(desc->q_heads, 0, INT32_MAX, "q_heads", &to->q_heads, error));
    OA_TRY(resolve_count(desc->kv_heads, to->q_heads, INT32_MAX, "kv_heads", &to->kv_heads, error));
    if (to->q_heads % to->kv_heads != 0) {
        return OA_INVALID(error, "q_heads is %d, which is not a multiple of kv_heads, %d",
                          to->q_heads, to->kv_heads);
    }
    OA_TRY(resolve_count(desc->qk_dim, 0, OA_MAX_HEAD_DIM, "qk_dim", &structure->qk_dim, error));
    OA_TRY(resolve_count(desc->v_dim, desc->qk_dim, OA_MAX_HEAD_DIM, "v_dim", &structure->v_dim,
                         error));
    OA_TRY(check_whole_blocks(structure->k_dtype, structure->qk_dim, "qk_dim", error));
    return check_whole_blocks(structure->v_dtype, structure->v_dim, "v_dim", error);
}

static oa_status resolve_mask_block(const oa_plan_desc *desc, oa_structure *to, oa_error *error) {
    if (!desc->mask) {
        if (desc->mask_block_q != 0 || desc->mask_block_kv != 0) {
            return OA_INVALID(error, "mask_block_q or mask_block_kv is given, but mask is false");
        }
        if (desc->mask_by_position) {
            return OA_INVALID(error, "mask_by_position is set, but mask is false");
        }
        return OA_OK;
    }
    to->mask_by_position = desc->mask_by_position;
    OA_TRY(resolve_power_of_two(desc->mask_block_q, DEFAULT_MASK_BLOCK, 16, 1024, "mask_block_q",
                                &to->mask_block_q, error));
    return resolve_power_of_two(desc->mask_block_kv, DEFAULT_MASK_BLOCK, 16, 1024, "mask_block_kv",
                                &to->mask_block_kv, error);
}

static oa_status check_hint(int64_t value, const char *name, oa_error *error) {
    if (value < 0 || value > INT32_MAX) {
        return OA_INVALID(error, "%s is %" PRId64 "; it must be 0 to %d", name, value, INT32_MAX);
    }
    return OA_OK;
}

/* In blocks, from the row's first to its last. */
static int64_t span_of(const oa_mask *mask, oa_mask_row row) {
    int64_t first = INT64_MAX;
    int64_t end = 0;
    if (row.run_count != 0) {
        const oa_mask_run last = mask->runs[row.first_run + row.run_count - 1];
        first = mask->runs[row.first_run].first_column;
        end = (int64_t)last.first_column + last.column_count;
    }
    if (row.partial_count != 0) {
        const oa_mask_partial *partials = &mask->partials[row.first_partial];
        first = oa_mask_min(first, partials[0].column);
        end = oa_mask_max(end, (int64_t)partials[row.partial_count - 1].column + 1);
    }
    return oa_mask_max(end - first, 0);
}

static double mean_span(const oa_mask *mask) {
    const oa_mask_shape *shape = &mask->shape;
    double blocks = 0;
    for (uint32_t row = 0; row < shape->row_count; row++) {
        blocks += (double)span_of(mask, mask->rows[row]);
    }
    return blocks * shape->block_kv / shape->row_count;
}

static oa_status summarise_mask(const oa_plan_desc *desc, oa_mask_summary *summary,
                                oa_error *error) {
    const oa_mask *mask = desc->typical_mask;
    if (mask == NULL) {
        return OA_OK;
    }
    if (!desc->mask) {
        return OA_INVALID(error, "typical_mask is given, but mask is not set");
    }
    const double rows = (double)(mask->shape.batch * mask->shape.heads) * (double)mask->shape.q_len;
    const double blocks = (double)mask->full_blocks + mask->partial_count;
    if (mask->visible != 0) {
        *summary = (oa_mask_summary){(double)mask->visible / rows, mask->partial_count / blocks,
                                     mean_span(mask)};
    }
    return OA_OK;
}

oa_status oa_problem_from_desc(const oa_plan_desc *desc, oa_problem *problem, oa_error *error) {
    *problem = (oa_problem){
        .structure = {.softcap = desc->softcap,
                      .alibi = desc->alibi,
                      .sinks = desc->sinks,
                      .dropout = desc->dropout,
                      .score = desc->score != NULL,
                      .packed = desc->packed,
                      .ring = desc->ring},
        .causal = desc->causal,
        .window = desc->window,
        .batch_invariant = desc->batch_invariant,
        .atomics = desc->atomics,
        .broadcast_atomics = desc->broadcast_atomics,
        .typical_batch = desc->typical_batch,
        .typical_q_len = desc->typical_q_len,
        .typical_kv_len = desc->typical_kv_len,
    };
    OA_TRY(resolve_dtypes(desc, &problem->structure, error));
    OA_TRY(resolve_heads(desc, problem, error));
    OA_TRY(resolve_mask_block(desc, &problem->structure, error));
    OA_TRY(resolve_power_of_two(desc->alignment, DEFAULT_ALIGNMENT, 1, DEFAULT_ALIGNMENT,
                                "alignment", &problem->structure.alignment, error));
    if (desc->page_size != 0) {
        OA_TRY(resolve_power_of_two(desc->page_size, 0, 1, OA_MAX_LENGTH, "page_size",
                                    &problem->structure.page_size, error));
    }
    if (desc->batch_invariant && desc->dropout) {
        return OA_INVALID(error,
                          "batch_invariant and dropout are both set, but dropout's pattern "
                          "depends on a sequence's place in the batch");
    }
    OA_TRY(summarise_mask(desc, &problem->typical_mask, error));
    OA_TRY(check_hint(desc->typical_batch, "typical_batch", error));
    OA_TRY(check_hint(desc->typical_q_len, "typical_q_len", error));
    return check_hint(desc->typical_kv_len, "typical_kv_len", error);
}

static oa_status check_gradients(const oa_plan_desc *desc, oa_error *error) {
    oa_dtype dtype = OA_DTYPE_NONE;
    OA_TRY(resolve_dtype(desc->grad_dtype, desc->dtype, "grad_dtype", &dtype, error));
    if (desc->bias_gradient && desc->bias_dtype == OA_DTYPE_NONE) {
        return OA_INVALID(error, "bias_gradient is set, but bias_dtype is not");
    }
    if (desc->atomics && desc->batch_invariant) {
        return OA_INVALID(error,
                          "atomics and batch_invariant are both set, but atomics vary the bits");
    }
    if (desc->score_gradient_count == 0) {
        return OA_OK;
    }
    OA_REQUIRE(desc->score_gradients);
    if (desc->score == NULL) {
        return OA_INVALID(error, "score_gradients is given, but score is not");
    }
    if (desc->score_gradient_count > OA_MAX_SCORE_GRADIENTS) {
        return OA_INVALID(error,
                          "score_gradient_count is %zu; the limit, OA_MAX_SCORE_GRADIENTS, is %d",
                          desc->score_gradient_count, OA_MAX_SCORE_GRADIENTS);
    }
    if (!desc->broadcast_atomics) {
        return OA_INVALID(error,
                          "score_gradients are summed in no fixed order: set broadcast_atomics");
    }
    return OA_OK;
}

oa_status oa_problem_check_backward(const oa_plan_desc *desc, const oa_problem *problem,
                                    uint32_t passes, oa_error *error) {
    const oa_structure *structure = &problem->structure;
    if ((passes & OA_PASS_BACKWARD) == 0) {
        if (desc->grad_dtype != OA_DTYPE_NONE || desc->bias_gradient ||
            desc->score_gradient_count != 0) {
            return OA_INVALID(error,
                              "grad_dtype, bias_gradient or score_gradients is given, but "
                              "passes lacks OA_PASS_BACKWARD");
        }
        return OA_OK;
    }
    if (desc->page_size != 0 || desc->ring) {
        return OA_UNSUPPORTED(error,
                              "passes has OA_PASS_BACKWARD, which takes no cache with %s set",
                              desc->ring ? "ring" : "page_size");
    }
    if (!oa_dtype_is_computable(structure->k_dtype) ||
        !oa_dtype_is_computable(structure->v_dtype)) {
        return OA_UNSUPPORTED(error,
                              "passes has OA_PASS_BACKWARD, which takes no quantised cache, but "
                              "k_dtype and v_dtype are %s and %s",
                              oa_dtype_name(structure->k_dtype), oa_dtype_name(structure->v_dtype));
    }
    char others[1024];
    OA_TRY(oa_settings_select(desc->kernel_settings, "", others, sizeof others, error));
    if (others[0] != '\0' && (passes & OA_PASS_FORWARD) == 0) {
        return OA_INVALID(
            error, "kernel_settings has \"%s\", but backward's start with dq. or dkv.", others);
    }
    return check_gradients(desc, error);
}
