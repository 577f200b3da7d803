#include "expr/summary.h"

#include "error.h"
#include "expr/host_tensor.h"
#include "expr/inputs.h"
#include "tensor.h"

enum {
    LEAF = 32,     /* elements under a leaf */
    MAX_LINES = 8, /* that a box is searched by; a thicker one gets a looser answer */
    MAX_OVERLAPPING = 1 << 24
};

typedef struct axis {
    uint32_t source; /* the tensor's axis */
    int64_t size;
    int64_t stride; /* in bytes */
} axis;

/* Elements are numbered along `axes`, the first fastest. Axes that only repeat are left out. */
struct oa_expr_summary {
    oa_tensor tensor;
    bool is_float;
    bool ignores_boxes; /* its one axis is the tensor's memory */
    axis axes[OA_EXPR_MAX_OPERANDS];
    uint32_t axis_count;
    int64_t count;
    size_t leaves;
    oa_expr_extent *tree; /* entry i joins 2i and 2i + 1; the leaves start at `leaves` */
};

static const oa_expr_extent NOTHING = {INT32_MAX, INT32_MIN};

static oa_expr_extent join(oa_expr_extent a, oa_expr_extent b) {
    return (oa_expr_extent){a.low < b.low ? a.low : b.low, a.high > b.high ? a.high : b.high};
}

/* Of the elements [begin, end), LEAF at most. */
static void find_offsets(const oa_expr_summary *summary, int64_t begin, int64_t end,
                         int64_t *offsets) {
    const axis *fastest = &summary->axes[0];
    for (int64_t element = begin; element < end;) {
        int64_t offset = 0;
        int64_t rest = element;
        for (uint32_t i = 0; i < summary->axis_count; i++) {
            offset += rest % summary->axes[i].size * summary->axes[i].stride;
            rest /= summary->axes[i].size;
        }
        const int64_t line_end = element - element % fastest->size + fastest->size;
        for (; element < end && element < line_end; element++) {
            offsets[element - begin] = offset;
            offset += fastest->stride;
        }
    }
}

static oa_expr_extent scan(const oa_expr_summary *summary, int64_t begin, int64_t end) {
    if (begin >= end) {
        return NOTHING;
    }
    int64_t offsets[LEAF] = {0};
    int32_t words[LEAF];
    find_offsets(summary, begin, end, offsets);
    oa_expr_gather(&summary->tensor, offsets, (size_t)(end - begin), words);
    oa_expr_extent keys = NOTHING;
    for (int64_t i = 0; i < end - begin; i++) {
        const int32_t key = summary->is_float ? oa_expr_float_key(words[i]) : words[i];
        keys = join(keys, (oa_expr_extent){key, key});
    }
    return keys;
}

/* ---- Building ---- */

static void add_axes(oa_expr_summary *summary, uint32_t wanted) {
    const oa_tensor *tensor = &summary->tensor;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        if ((wanted >> i & 1) != 0 && oa_tensor_stride(tensor, i) != 0) {
            summary->axes[summary->axis_count++] =
                (axis){(uint32_t)i, tensor->shape[i], tensor->strides[i]};
        }
    }
}

static void choose_axes(oa_expr_summary *summary, uint32_t long_axes) {
    add_axes(summary, long_axes);
    add_axes(summary, ~long_axes);
    /* Axes that overlap, as in a Toeplitz view, can make far more elements than memory holds. */
    const int64_t element_bytes = (int64_t)oa_dtype_bytes(summary->tensor.dtype, 1);
    const int64_t in_memory = (int64_t)oa_tensor_span(&summary->tensor) / element_bytes;
    const int64_t limit = in_memory > MAX_OVERLAPPING ? in_memory : MAX_OVERLAPPING;
    summary->ignores_boxes = summary->axis_count == 0;
    summary->count = 1;
    for (uint32_t i = 0; i < summary->axis_count && !summary->ignores_boxes; i++) {
        summary->ignores_boxes = summary->axes[i].size > limit / summary->count;
        summary->count *= summary->ignores_boxes ? 1 : summary->axes[i].size;
    }
    if (summary->ignores_boxes) {
        summary->axes[0] = (axis){0, in_memory, element_bytes};
        summary->axis_count = 1;
        summary->count = in_memory;
    }
}

static oa_status check_fit(const oa_expr_summary *summary, const char *name, int64_t begin,
                           int64_t end, oa_error *error) {
    int64_t offsets[LEAF] = {0};
    find_offsets(summary, begin, end, offsets);
    for (int64_t i = 0; i < end - begin; i++) {
        char value[24];
        if (!oa_expr_element_fits(&summary->tensor, offsets[i], value)) {
            return OA_INVALID(error,
                              "tensor '%.64s' holds %s at byte %lld, but an expression's integers "
                              "are int32: -2147483648 to 2147483647",
                              name, value, (long long)offsets[i]);
        }
    }
    return OA_OK;
}

static oa_status build_tree(oa_expr_summary *summary, const char *name,
                            const oa_allocator *allocator, oa_error *error) {
    const int64_t leaves = (summary->count + LEAF - 1) / LEAF;
    if ((uint64_t)leaves < SIZE_MAX / 2) {
        summary->leaves = (size_t)leaves;
        summary->tree = oa_allocate(allocator, 2 * summary->leaves, sizeof *summary->tree);
    }
    if (summary->tree == NULL) {
        return OA_NO_MEMORY(error, "the minima and maxima of an expression's tensor");
    }
    const oa_dtype dtype = summary->tensor.dtype;
    for (int64_t begin = 0; begin < summary->count; begin += LEAF) {
        const int64_t end = begin + LEAF < summary->count ? begin + LEAF : summary->count;
        if (dtype == OA_U32 || dtype == OA_I64 || dtype == OA_U64) {
            OA_TRY(check_fit(summary, name, begin, end, error));
        }
        summary->tree[leaves + begin / LEAF] = scan(summary, begin, end);
    }
    for (size_t i = summary->leaves - 1; i > 0; i--) {
        summary->tree[i] = join(summary->tree[2 * i], summary->tree[2 * i + 1]);
    }
    return OA_OK;
}

oa_status oa_expr_summary_create(const oa_expr_input *input, uint32_t long_axes,
                                 const oa_allocator *allocator, oa_expr_summary **summary,
                                 oa_error *error) {
    oa_expr_summary *made = oa_allocate(allocator, 1, sizeof *made);
    if (made == NULL) {
        return OA_NO_MEMORY(error, "an expression's tensor");
    }
    made->tensor = input->tensor;
    made->is_float = oa_expr_input_type(input) == OA_EXPR_FLOAT;
    choose_axes(made, long_axes);
    const oa_status status = build_tree(made, input->name, allocator, error);
    if (status != OA_OK) {
        oa_expr_summary_destroy(made);
        return status;
    }
    *summary = made;
    return OA_OK;
}

void oa_expr_summary_destroy(oa_expr_summary *summary) {
    if (summary != NULL) {
        oa_release(summary->tree);
        oa_release(summary);
    }
}

/* ---- Searching ---- */

/* Of the elements [begin, end). */
static oa_expr_extent search(const oa_expr_summary *summary, int64_t begin, int64_t end) {
    const int64_t first_leaf = (begin + LEAF - 1) / LEAF;
    const int64_t end_leaf = end / LEAF;
    if (first_leaf > end_leaf) {
        return scan(summary, begin, end);
    }
    oa_expr_extent keys =
        join(scan(summary, begin, first_leaf * LEAF), scan(summary, end_leaf * LEAF, end));
    size_t left = summary->leaves + (size_t)first_leaf;
    size_t right = summary->leaves + (size_t)end_leaf;
    for (; left < right; left /= 2, right /= 2) {
        if (left % 2 != 0) {
            keys = join(keys, summary->tree[left++]);
        }
        if (right % 2 != 0) {
            keys = join(keys, summary->tree[--right]);
        }
    }
    return keys;
}

oa_expr_extent oa_expr_summary_find(const oa_expr_summary *summary, const oa_expr_extent *box) {
    if (summary->ignores_boxes) {
        return summary->tree[1];
    }
    /* The box is `lines` stretches of `length` elements, which start at `starts` after `first`. */
    int64_t starts[MAX_LINES] = {0};
    int64_t lines = 1;
    int64_t length = 1;
    int64_t first = 0;
    int64_t last = 0;
    int64_t step = 1;
    for (uint32_t i = 0; i < summary->axis_count; i++) {
        const uint32_t source = summary->axes[i].source;
        const int64_t low = oa_expr_clamp_index(&summary->tensor, source, box[source].low);
        const int64_t high = oa_expr_clamp_index(&summary->tensor, source, box[source].high);
        const int64_t count = high - low + 1;
        first += low * step;
        last += high * step;
        if (i == 0 || lines * count > MAX_LINES) {
            length = last - first + 1;
            lines = 1;
        } else {
            for (int64_t line = lines; line < lines * count; line++) {
                starts[line] = starts[line - lines] + step;
            }
            lines *= count;
        }
        step *= summary->axes[i].size;
    }
    oa_expr_extent keys = NOTHING;
    for (int64_t line = 0; line < lines; line++) {
        keys = join(keys, search(summary, first + starts[line], first + starts[line] + length));
    }
    return keys;
}
