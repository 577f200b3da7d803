/* Both questions reduce to one: can a sum of terms `step * x`, each with 0 <= x <= most, reach a
 * given total? */
#include "overlap.h"

#include <string.h>

#include "tensor.h"

enum { MAX_TERMS = 10, SEARCH_STEPS = 1 << 20 };

typedef struct term {
    int64_t step;
    int64_t most;
} term;

typedef struct sum {
    term terms[MAX_TERMS]; /* largest step first */
    int count;
    /* Of the terms from each index on: their largest total, and what divides all their totals. */
    int64_t reach[MAX_TERMS + 1];
    int64_t divisor[MAX_TERMS + 1];
    int steps_left;
} sum;

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static void add_term(sum *s, int64_t step, int64_t most) {
    if (step == 0 || most == 0) {
        return;
    }
    int at = s->count++;
    for (; at > 0 && s->terms[at - 1].step < step; at--) {
        s->terms[at] = s->terms[at - 1];
    }
    s->terms[at] = (term){step, most};
}

static void add_axes(sum *s, const oa_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        add_term(s, tensor->strides[axis], tensor->shape[axis] - 1);
    }
}

/* A term whose step a finer one can bridge only extends that one. Ordinary layouts collapse to two
 * or three terms this way, which leaves the search next to nothing to do. */
static void merge_terms(sum *s) {
    for (int coarse = s->count - 2; coarse >= 0; coarse--) {
        const term big = s->terms[coarse];
        for (int fine = s->count - 1; fine > coarse; fine--) {
            term *small = &s->terms[fine];
            const int64_t ratio = big.step / small->step;
            if (big.step % small->step == 0 && ratio <= small->most + 1) {
                small->most += ratio * big.most;
                s->count--;
                memmove(&s->terms[coarse], &s->terms[coarse + 1],
                        (size_t)(s->count - coarse) * sizeof(term));
                break;
            }
        }
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_TERMS deep */
static oa_overlap search(sum *s, int index, int64_t total) {
    if (--s->steps_left < 0) {
        return OA_UNDECIDED;
    }
    if (total == 0) {
        return OA_OVERLAPPING;
    }
    if (total < 0 || total > s->reach[index] || total % s->divisor[index] != 0) {
        return OA_DISJOINT;
    }
    const term first = s->terms[index];
    const int64_t shortfall = total - s->reach[index + 1];
    const int64_t least = shortfall > 0 ? (shortfall + first.step - 1) / first.step : 0;
    for (int64_t x = least; x <= first.most && x * first.step <= total; x++) {
        const oa_overlap found = search(s, index + 1, total - x * first.step);
        if (found != OA_DISJOINT) {
            return found;
        }
    }
    return OA_DISJOINT;
}

static oa_overlap solve(sum *s, int64_t total) {
    merge_terms(s);
    s->reach[s->count] = 0;
    s->divisor[s->count] = 0;
    for (int i = s->count - 1; i >= 0; i--) {
        s->reach[i] = s->reach[i + 1] + s->terms[i].step * s->terms[i].most;
        s->divisor[i] = greatest_common_divisor(s->terms[i].step, s->divisor[i + 1]);
    }
    s->steps_left = SEARCH_STEPS;
    return search(s, 0, total);
}

oa_overlap oa_overlap_between(const oa_tensor *a, const oa_tensor *b) {
    const uint64_t a_span = oa_tensor_span(a);
    const uint64_t b_span = oa_tensor_span(b);
    if (a_span == 0 || b_span == 0 || a->address + a_span <= b->address ||
        b->address + b_span <= a->address) {
        return OA_DISJOINT;
    }
    /* Counting b's bytes back from its last makes every term positive. */
    sum s = {0};
    add_axes(&s, a);
    add_axes(&s, b);
    add_term(&s, 1, (int64_t)(oa_dtype_bytes(a->dtype, 1) + oa_dtype_bytes(b->dtype, 1)) - 2);
    return solve(&s, (int64_t)(b->address + b_span - 1 - a->address));
}

oa_overlap oa_overlap_within(const oa_tensor *tensor) {
    if (oa_tensor_is_empty(tensor)) {
        return OA_DISJOINT;
    }
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] > 1 && tensor->strides[axis] == 0) {
            return OA_OVERLAPPING;
        }
    }
    sum axes = {0};
    add_axes(&axes, tensor);
    /* Elements coincide if a forward move on one axis is undone by moves either way on finer ones.
     */
    for (int leading = 0; leading < axes.count; leading++) {
        sum s = {0};
        int64_t total = -axes.terms[leading].step;
        add_term(&s, axes.terms[leading].step, axes.terms[leading].most - 1);
        for (int i = leading + 1; i < axes.count; i++) {
            add_term(&s, axes.terms[i].step, 2 * axes.terms[i].most);
            total += axes.terms[i].step * axes.terms[i].most;
        }
        const oa_overlap found = total < 0 ? OA_DISJOINT : solve(&s, total);
        if (found != OA_DISJOINT) {
            return found;
        }
    }
    return OA_DISJOINT;
}
