#include "scene.h"

#include <stdlib.h>
#include <string.h>

#include "noise.h"

enum { TENSOR_ALIGNMENT = 256, TABLE_COLUMNS = 48, PAGE_STEP = 5 };

/* e4m3 elements use most of the type's range, and their scales bring them back to about 1. */
static const double e4m3_gain = 32;

/* What the first three axes of a tensor count. */
typedef enum row_kind { PLAIN, QUERIES, KEYS } row_kind;

static const struct {
    const char *name;
    row_kind kind;
    int32_t rank; /* 3 drops the last of the four axes, and a lower one the first */
} roles[CHECK_ROLES] = {
    [CHECK_Q] = {"q", QUERIES, 4},
    [CHECK_K] = {"k", KEYS, 4},
    [CHECK_V] = {"v", KEYS, 4},
    [CHECK_K_SCALE] = {"k_scale", KEYS, 3},
    [CHECK_V_SCALE] = {"v_scale", KEYS, 3},
    [CHECK_BIAS] = {"bias", PLAIN, 4},
    [CHECK_SLOPES] = {"alibi_slopes", PLAIN, 1},
    [CHECK_SINKS] = {"sinks", PLAIN, 1},
    [CHECK_TABLE] = {"table", PLAIN, 2},
    [CHECK_DENSE_MASK] = {"the dense mask", PLAIN, 4},
    [CHECK_KV_LENS] = {"kv_lens", PLAIN, 1},
    [CHECK_Q_STARTS] = {"q_starts", PLAIN, 1},
    [CHECK_KV_STARTS] = {"kv_starts", PLAIN, 1},
    [CHECK_PAGE_TABLE] = {"page_table", PLAIN, 2},
    [CHECK_NEW_K] = {"new_k", QUERIES, 4},
    [CHECK_NEW_V] = {"new_v", QUERIES, 4},
    [CHECK_PARTS_OUT] = {"the parts' out", PLAIN, 4},
    [CHECK_PARTS_LSE] = {"the parts' lse", PLAIN, 3},
    [CHECK_DOUT] = {"dout", QUERIES, 4},
    [CHECK_OUT] = {"out", QUERIES, 4},
    [CHECK_LSE] = {"lse", QUERIES, 3},
    [CHECK_ROW_MAX] = {"row_max", QUERIES, 3},
    [CHECK_DQ] = {"dq", QUERIES, 4},
    [CHECK_DK] = {"dk", KEYS, 4},
    [CHECK_DV] = {"dv", KEYS, 4},
    [CHECK_DBIAS] = {"dbias", PLAIN, 4},
    [CHECK_DSINKS] = {"dsinks", PLAIN, 1},
    [CHECK_DTABLE] = {"the table's gradient", PLAIN, 2},
};

const char *check_role_name(check_role role) { return roles[role].name; }

bool check_has(const check_scene *scene, check_role role) {
    return scene->tensors[role].dtype != OA_DTYPE_NONE;
}

bool check_is_written(const check_scene *scene, check_role role) {
    if (role == CHECK_K || role == CHECK_V) {
        return check_has(scene, CHECK_NEW_K);
    }
    return check_has(scene, role) &&
           role >= (scene->pass == OA_PASS_BACKWARD ? CHECK_DQ : CHECK_OUT);
}

/* ---- Where rows lie ---- */

static int64_t start_of(const int32_t *lengths, int64_t sequence) {
    int64_t start = 0;
    for (int64_t i = 0; i < sequence; i++) {
        start += lengths[i];
    }
    return start;
}

static int64_t table_width(const check_scene *scene) {
    return scene->test->shape.kv_len / scene->plan.page_size;
}

/* Prime to PAGE_STEP, so that page_of is a shuffle. */
static int64_t page_count(const check_scene *scene) {
    const int64_t entries = scene->test->shape.batch * table_width(scene);
    return entries + (entries % PAGE_STEP == 0);
}

static int64_t page_of(const check_scene *scene, int64_t sequence, int64_t entry) {
    return ((sequence * table_width(scene) + entry) * PAGE_STEP + 3) % page_count(scene);
}

typedef struct token_range {
    int64_t begin;
    int64_t end;
} token_range;

static token_range tokens_of(const check_scene *scene, check_role role, int64_t sequence) {
    const check_case *test = scene->test;
    const int64_t capacity = test->shape.kv_len;
    if (roles[role].kind != KEYS) {
        const bool is_packed = roles[role].kind == QUERIES && scene->plan.packed;
        return (token_range){0, is_packed ? test->q_lens[sequence] : scene->tensors[role].shape[2]};
    }
    /* A gradient gets zeros past the length. */
    if (!scene->plan.packed && (!test->has_kv_lens || role >= CHECK_DQ)) {
        return (token_range){0, capacity};
    }
    const int64_t length = test->kv_lens[sequence];
    if (length <= capacity) {
        return (token_range){0, length};
    }
    return scene->plan.ring ? (token_range){length - capacity, length} : (token_range){0, capacity};
}

static size_t offset_of(const check_scene *scene, const check_element *at) {
    const oa_tensor *tensor = &scene->tensors[at->role];
    const row_kind kind = roles[at->role].kind;
    int64_t slab = at->sequence;
    int64_t slot = kind == KEYS ? at->token % scene->test->shape.kv_len : at->token;
    if (kind == KEYS && scene->plan.page_size > 0) {
        slab = page_of(scene, at->sequence, slot / scene->plan.page_size);
        slot %= scene->plan.page_size;
    } else if (kind != PLAIN && scene->plan.packed) {
        slab = 0;
        slot += start_of(kind == KEYS ? scene->test->kv_lens : scene->test->q_lens, at->sequence);
    }
    const int64_t *strides = tensor->strides;
    return (size_t)tensor->address +
           (size_t)(slab * strides[0] + at->head * strides[1] + slot * strides[2]);
}

bool check_next_row(const check_scene *scene, check_row *row) {
    check_element *at = &row->at;
    const oa_tensor *tensor = &scene->tensors[at->role];
    int64_t sequences = roles[at->role].kind == PLAIN ? tensor->shape[0] : scene->test->shape.batch;
    sequences = tensor->strides[0] == 0 ? 1 : sequences;
    if (!check_has(scene, at->role)) {
        return false;
    }
    at->token = row->has_started ? at->token + 1 : tokens_of(scene, at->role, 0).begin;
    row->has_started = true;
    while (at->token >= tokens_of(scene, at->role, at->sequence).end) {
        at->head = (at->head + 1) % tensor->shape[1];
        if (at->head == 0 && ++at->sequence == sequences) {
            return false;
        }
        at->token = tokens_of(scene, at->role, at->sequence).begin;
    }
    row->offset = offset_of(scene, at);
    row->columns = (size_t)tensor->shape[3];
    row->bytes = (size_t)oa_dtype_bytes(tensor->dtype, row->columns);
    return true;
}

void check_read_row(const check_scene *scene, const unsigned char *block, const check_row *row,
                    double values[CHECK_MAX_COLUMNS]) {
    oa_convert(values, OA_F64, block + row->offset, scene->tensors[row->at.role].dtype,
               row->columns, NULL);
}

void check_write_row(const check_scene *scene, const check_row *row, const double *values) {
    oa_convert(scene->bytes + row->offset, scene->tensors[row->at.role].dtype, values, OA_F64,
               row->columns, NULL);
}

oa_tensor check_tensor_at(const check_scene *scene, check_role role, uint64_t address) {
    const oa_tensor *tensor = &scene->tensors[role];
    if (!check_has(scene, role)) {
        return (oa_tensor){0};
    }
    oa_tensor view = {address + tensor->address, tensor->bytes, tensor->dtype, roles[role].rank};
    const int32_t first = view.rank < 3 ? 4 - view.rank : 0;
    memcpy(view.shape, tensor->shape + first, (size_t)view.rank * sizeof *view.shape);
    memcpy(view.strides, tensor->strides + first, (size_t)view.rank * sizeof *view.strides);
    return view;
}

/* ---- Layout ---- */

static void add(check_scene *scene, check_role role, oa_dtype dtype, int64_t slabs, int64_t heads,
                int64_t slots, int64_t columns) {
    oa_tensor tensor = oa_tensor_4d((oa_range){0}, dtype, slabs, heads, slots, columns);
    int32_t shift = 0;
    if (roles[role].kind != PLAIN && roles[role].rank == 4) {
        /* It is aligned as the plan promises, and no better. */
        shift = dtype == OA_F32 && scene->plan.alignment < 4 ? 4 : scene->plan.alignment;
        if (scene->test->token_major) {
            tensor.strides[1] = tensor.strides[2] + shift;
            tensor.strides[2] = (heads + 1) * tensor.strides[1];
            tensor.strides[0] = (slots + 1) * tensor.strides[2];
        }
    }
    tensor.address = scene->size + (size_t)shift;
    tensor.bytes = (uint64_t)(slabs * tensor.strides[0]);
    if (roles[role].kind == KEYS && scene->test->shares_keys) {
        tensor.bytes = (uint64_t)tensor.strides[0];
        tensor.strides[0] = 0;
    }
    scene->tensors[role] = tensor;
    scene->size +=
        ((size_t)tensor.bytes / TENSOR_ALIGNMENT + 2) * TENSOR_ALIGNMENT + CHECK_GUARD_BYTES;
}

static void add_list(check_scene *scene, check_role role, oa_dtype dtype, int64_t count) {
    add(scene, role, dtype, 1, 1, 1, count);
}

static void add_rows(check_scene *scene, check_role role, oa_dtype dtype, int64_t columns) {
    const check_shape *shape = &scene->test->shape;
    const bool is_keys = roles[role].kind == KEYS;
    const bool is_new = role == CHECK_NEW_K || role == CHECK_NEW_V;
    int64_t slabs = shape->batch;
    int64_t slots = is_keys ? shape->kv_len : shape->q_len;
    if (is_keys && scene->plan.page_size > 0) {
        slabs = page_count(scene);
        slots = scene->plan.page_size;
    } else if (scene->plan.packed) {
        slabs = 1;
        slots = start_of(is_keys ? scene->test->kv_lens : scene->test->q_lens, shape->batch);
    }
    add(scene, role, dtype, slabs, is_keys || is_new ? shape->kv_heads : shape->q_heads, slots,
        columns);
}

static void add_cache(check_scene *scene) {
    const check_case *test = scene->test;
    const oa_plan_desc *plan = &scene->plan;
    add_rows(scene, CHECK_K, plan->k_dtype, plan->qk_dim);
    if (!test->latent) {
        add_rows(scene, CHECK_V, plan->v_dtype, plan->v_dim);
    }
    if (plan->k_dtype == OA_F8_E4M3) {
        add_rows(scene, CHECK_K_SCALE, OA_F32, 1);
        add_rows(scene, CHECK_V_SCALE, OA_F32, 1);
    }
    if (test->has_kv_lens) {
        add_list(scene, CHECK_KV_LENS, OA_I32, test->shape.batch);
    }
    if (plan->packed) {
        add_list(scene, CHECK_Q_STARTS, OA_I32, test->shape.batch + 1);
        add_list(scene, CHECK_KV_STARTS, OA_I32, test->shape.batch + 1);
    }
    if (plan->page_size > 0) {
        add(scene, CHECK_PAGE_TABLE, OA_I32, 1, 1, test->shape.batch, table_width(scene));
    }
    if (test->passes & OA_PASS_KV_APPEND) {
        add_rows(scene, CHECK_NEW_K, plan->dtype, plan->qk_dim);
        add_rows(scene, CHECK_NEW_V, plan->dtype, plan->v_dim);
    }
}

static void add_modifiers(check_scene *scene) {
    const check_shape *shape = &scene->test->shape;
    const oa_plan_desc *plan = &scene->plan;
    if (plan->bias_dtype != OA_DTYPE_NONE) {
        add(scene, CHECK_BIAS, plan->bias_dtype, shape->batch, shape->q_heads, shape->q_len,
            shape->kv_len);
    }
    if (plan->alibi) {
        add_list(scene, CHECK_SLOPES, OA_F32, shape->q_heads);
    }
    if (plan->sinks) {
        add_list(scene, CHECK_SINKS, OA_F32, shape->q_heads);
    }
    if (plan->score) {
        add(scene, CHECK_TABLE, OA_F32, 1, 1, shape->q_heads, TABLE_COLUMNS);
    }
    if (plan->mask && !scene->test->mask) {
        add(scene, CHECK_DENSE_MASK, OA_BOOL, 1, 1, shape->q_len, shape->kv_len);
    }
}

static void add_gradients(check_scene *scene) {
    static const check_role pairs[][2] = {
        {CHECK_DBIAS, CHECK_BIAS}, {CHECK_DSINKS, CHECK_SINKS}, {CHECK_DTABLE, CHECK_TABLE}};
    const oa_plan_desc *plan = &scene->plan;
    add_rows(scene, CHECK_DOUT, plan->out_dtype, plan->v_dim);
    add_rows(scene, CHECK_DQ, plan->grad_dtype, plan->qk_dim);
    add_rows(scene, CHECK_DK, plan->grad_dtype, plan->qk_dim);
    add_rows(scene, CHECK_DV, plan->grad_dtype, plan->v_dim);
    for (size_t i = 0; i < CLI_COUNT(pairs); i++) {
        const int64_t *shape = scene->tensors[pairs[i][1]].shape;
        if (check_has(scene, pairs[i][1])) {
            add(scene, pairs[i][0], OA_F32, shape[0], shape[1], shape[2], shape[3]);
        }
    }
}

static void lay_out(check_scene *scene) {
    const check_shape *shape = &scene->test->shape;
    const oa_plan_desc *plan = &scene->plan;
    scene->size = CHECK_GUARD_BYTES;
    add_rows(scene, CHECK_OUT, plan->out_dtype, plan->v_dim);
    add_rows(scene, CHECK_LSE, OA_F32, 1);
    if (scene->pass == OA_PASS_MERGE) {
        const int64_t slabs = (int64_t)CHECK_MERGED_PARTS * shape->batch;
        add(scene, CHECK_PARTS_OUT, plan->dtype, slabs, shape->q_heads, shape->q_len, plan->v_dim);
        add(scene, CHECK_PARTS_LSE, OA_F32, slabs, shape->q_heads, shape->q_len, 1);
        return;
    }
    add_rows(scene, CHECK_Q, plan->dtype, plan->qk_dim);
    add_cache(scene);
    add_modifiers(scene);
    if (scene->pass == OA_PASS_BACKWARD) {
        add_gradients(scene);
    } else {
        add_rows(scene, CHECK_ROW_MAX, OA_F32, 1);
    }
}

static oa_dtype given_or(oa_dtype dtype, oa_dtype otherwise) {
    return dtype != OA_DTYPE_NONE ? dtype : otherwise;
}

static oa_plan_desc describe_plan(const check_case *test, oa_pass pass, bool for_reference) {
    static const oa_expr_input table = {.name = "table", .tensor = {.dtype = OA_F32, .rank = 2}};
    oa_plan_desc plan = *test->plan;
    plan.size = sizeof plan;
    plan.passes = pass | (test->passes & OA_PASS_KV_APPEND);
    plan.q_heads = test->shape.q_heads;
    plan.kv_heads = test->shape.kv_heads;
    plan.v_dim = plan.v_dim > 0 ? plan.v_dim : plan.qk_dim;
    plan.k_dtype = given_or(plan.k_dtype, plan.dtype);
    plan.v_dtype = given_or(plan.v_dtype, plan.dtype);
    plan.compute_dtype = given_or(plan.compute_dtype, plan.dtype);
    plan.out_dtype = for_reference ? OA_F32 : plan.dtype;
    plan.alignment = plan.alignment > 0 ? plan.alignment : 16;
    plan.causal = test->causal;
    plan.window = test->scalars.window_left.given;
    if (plan.score) {
        plan.score_inputs = &table;
        plan.score_input_count = 1;
    }
    if (pass == OA_PASS_BACKWARD) {
        plan.passes |= for_reference ? OA_PASS_PREFILL : 0;
        plan.grad_dtype = plan.out_dtype;
        plan.bias_gradient = plan.bias_dtype != OA_DTYPE_NONE;
        plan.broadcast_atomics = plan.score != NULL;
        plan.score_gradients = plan.score ? &table.name : NULL;
        plan.score_gradient_count = plan.score_input_count;
    }
    return plan;
}

/* ---- Values ---- */

static double usual_value(const check_scene *scene, const check_element *at, uint64_t index) {
    const check_case *test = scene->test;
    const double normal = bench_standard_normal(
        bench_random_bits(BENCH_STREAM_SAMPLES, ((uint64_t)at->role << 40) + index));
    switch (at->role) {
        case CHECK_K_SCALE:
        case CHECK_V_SCALE:
            return (1 + normal / 8) / e4m3_gain;
        case CHECK_SLOPES:
            return 1.0 / (double)(256 << at->column);
        case CHECK_KV_LENS:
            return test->kv_lens[at->column];
        case CHECK_Q_STARTS:
            return (double)start_of(test->q_lens, at->column);
        case CHECK_KV_STARTS:
            return (double)start_of(test->kv_lens, at->column);
        case CHECK_PAGE_TABLE:
            return at->column * scene->plan.page_size < test->kv_lens[at->token]
                       ? (double)page_of(scene, at->token, at->column)
                       : INT32_MAX;
        default:
            return scene->tensors[at->role].dtype == OA_F8_E4M3 ? e4m3_gain * normal : normal;
    }
}

static void store(const check_scene *scene, const check_row *row, const double *values) {
    const oa_dtype dtype = scene->tensors[row->at.role].dtype;
    if (dtype != OA_I32 && dtype != OA_BOOL) {
        check_write_row(scene, row, values);
        return;
    }
    unsigned char *to = scene->bytes + row->offset;
    for (size_t i = 0; i < row->columns; i++) {
        const int32_t whole = (int32_t)values[i];
        if (dtype == OA_BOOL) {
            to[i] = whole != 0;
        } else {
            memcpy(to + i * sizeof whole, &whole, sizeof whole);
        }
    }
}

static bool awaits_append(const check_scene *scene, const check_element *at) {
    return check_is_written(scene, at->role) &&
           at->token >= scene->test->kv_lens[at->sequence] - scene->test->shape.q_len;
}

static void fill(const check_scene *scene, check_role role) {
    double values[CHECK_MAX_COLUMNS] = {0};
    uint64_t index = 0;
    for (check_row row = {{role}}; check_next_row(scene, &row);) {
        check_element at = row.at;
        for (at.column = 0; at.column < (int64_t)row.columns; at.column++) {
            const double usual = usual_value(scene, &at, index++);
            values[at.column] = scene->test->value ? scene->test->value(&at, usual) : usual;
        }
        if (!awaits_append(scene, &at)) {
            store(scene, &row, values);
        }
    }
}

oa_status check_scene_create(check_scene *scene, const check_case *test, oa_pass pass,
                             bool for_reference, oa_error *error) {
    *scene = (check_scene){test, pass, describe_plan(test, pass, for_reference)};
    lay_out(scene);
    scene->bytes = cli_allocate(scene->size, 1, error);
    if (!scene->bytes) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    memset(scene->bytes, CHECK_NAN_BYTE, scene->size);
    for (check_role role = CHECK_Q; role < CHECK_OUT; role++) {
        fill(scene, role);
    }
    return OA_OK;
}
