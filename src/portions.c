#include "portions.h"

#include <math.h>

#include "counts.h"

/* What a score costs beside its products, in FLOPs, and the least that matrix units gain. */
enum { SOFTMAX_FLOPS = 32, DROPOUT_FLOPS = 128, STEP_FLOPS = 8, MATRIX_GAIN = 8 };

oa_budget oa_budget_of_part(uint64_t flops) {
    return (oa_budget){flops != 0 && flops != UINT64_MAX ? (double)flops : INFINITY, false};
}

oa_budget oa_budget_of_submit(const oa_device *device) {
    const uint64_t given = device->desc.max_submit_flops;
    oa_budget budget = oa_budget_of_part(given != 0 ? given : device->safe_submit_flops);
    budget.weighs_kernels = given == 0;
    return budget;
}

static double work_of_item(const oa_dispatch *dispatch, oa_budget budget) {
    const oa_program *program = dispatch->program;
    const oa_structure *structure = &program->structure;
    const int qk_products =
        (structure->backward != OA_NO_GRADIENTS ? 2 : 1) + oa_program_sums_dq(program);
    const int v_products = structure->backward == OA_KEY_GRADIENTS ? 2 : 1;
    double flops = 2.0 * (qk_products * structure->qk_dim + v_products * structure->v_dim);
    if (budget.weighs_kernels) {
        flops = (program->kernel->has_matrix_units ? flops / MATRIX_GAIN : flops) + SOFTMAX_FLOPS +
                (structure->dropout ? DROPOUT_FLOPS : 0) +
                (program->score != NULL ? STEP_FLOPS * (double)program->score->steps.count : 0);
    }
    return flops * (double)dispatch->item_scores;
}

/* A utility has none, since its time is only linear in its tensors. */
static uint32_t items_of(const oa_dispatch *dispatch) {
    const oa_arguments *arguments = &dispatch->arguments;
    return dispatch->utility_bytes == 0 ? arguments->end_item - arguments->first_item : 0;
}

double oa_work_of(const oa_dispatch *dispatches, size_t count, oa_budget budget) {
    double work = 0;
    for (size_t i = 0; i < count; i++) {
        work += items_of(&dispatches[i]) * work_of_item(&dispatches[i], budget);
    }
    return work;
}

/* In a call that is divided, no portion holds two kernels' items. */
static uint64_t ranges_of(const oa_dispatch *dispatch, oa_budget budget) {
    const uint32_t items = items_of(dispatch);
    const double each = work_of_item(dispatch, budget);
    if (items * each <= budget.flops) {
        return items != 0;
    }
    return oa_divide_up(items, oa_larger((uint64_t)(budget.flops / each), 1));
}

uint64_t oa_portion_count(const oa_dispatch *dispatches, size_t count, oa_budget budget) {
    if (oa_work_of(dispatches, count, budget) <= budget.flops) {
        return 1;
    }
    uint64_t portions = 0;
    for (size_t i = 0; i < count; i++) {
        portions += ranges_of(&dispatches[i], budget);
    }
    return portions;
}

static void narrow(oa_dispatch *dispatch, uint64_t range, uint64_t ranges) {
    oa_arguments *arguments = &dispatch->arguments;
    const uint64_t items = items_of(dispatch);
    arguments->end_item = arguments->first_item + (uint32_t)(items * (range + 1) / ranges);
    arguments->first_item += (uint32_t)(items * range / ranges);
    dispatch->groups = (uint32_t)oa_smaller(dispatch->groups, items_of(dispatch));
    dispatch->is_independent = false;
}

/* Utilities come before the kernels or after them, and go with the first portion or the last. */
size_t oa_portion(const oa_dispatch *dispatches, size_t count, oa_budget budget, uint64_t index,
                  oa_dispatch *to) {
    const uint64_t portions = oa_portion_count(dispatches, count, budget);
    size_t kept = 0;
    uint64_t first = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t ranges = ranges_of(&dispatches[i], budget);
        const bool belongs = ranges != 0 ? index >= first && index < first + ranges
                                         : index == (first == 0 ? 0 : portions - 1);
        if (belongs || portions == 1) {
            to[kept] = dispatches[i];
            to[kept].continues_call = kept != 0;
            if (ranges != 0 && portions != 1) {
                narrow(&to[kept], index - first, ranges);
            }
            kept++;
        }
        first += ranges;
    }
    return kept;
}
