/* One causal head with ragged lengths and irregular values, so that a misplaced row, key or
 * dimension changes the result, and a row's maximum rises from tile to tile. */
#include "known_answer.h"

#include <math.h>
#include <string.h>

#include "error.h"
#include "floats.h"
#include "plan.h"

enum { SMALL_ROWS = 37, SMALL_KEYS = 150, SMALL_DIM = 32 };

static const float score_scale = 0.5F;
static const double output_tolerance = 0.01; /* values reach 1, and bf16 weights are off by 2^-8 */
static const double lse_tolerance = 0.001;

enum { Q, K, V, OUT, LSE, TENSORS };

typedef struct matrix {
    oa_dtype dtype;
    uint32_t tokens;
    uint32_t dim;
    size_t offset; /* in the device's memory and in the host's copy */
    size_t bytes;
    float *exact; /* of an input */
} matrix;

typedef struct trial {
    oa_known_shape shape;
    matrix tensors[TENSORS];
    size_t bytes;
    char *host;
} trial;

/* Every compute type holds these exactly. Most are eighths from -1 to 7/8. */
static float input_value(const trial *t, uint32_t tensor, uint32_t token, uint32_t dim) {
    /* Scores rise by 2^23, by 2^11, and in two rows of four not at all. */
    if (t->shape.rising_key != 0 && dim == 0 && tensor != V) {
        static const float lifts[] = {4, 2, 0, 0};
        return tensor == Q ? lifts[token % 4] : token >= t->shape.rising_key ? 8.0F : 0.0F;
    }
    uint32_t hash = ((tensor * t->shape.keys + token) * t->tensors[tensor].dim + dim) * 0x9E3779B1U;
    hash = (hash ^ hash >> 15) * 0x9E3779B1U;
    return (float)(hash >> 28) / 8 - 1;
}

oa_problem oa_known_answer_problem(oa_dtype compute_dtype) {
    const oa_structure structure = {
        .q_dtype = OA_F32,
        .k_dtype = compute_dtype,
        .v_dtype = compute_dtype,
        .out_dtype = OA_F32,
        .compute_dtype = compute_dtype,
        .qk_dim = SMALL_DIM,
        .v_dim = SMALL_DIM,
        .alignment = 16,
    };
    return (oa_problem){.structure = structure, .q_heads = 1, .kv_heads = 1, .causal = true};
}

static trial lay_out(const oa_structure *structure, oa_known_shape shape) {
    const uint32_t qk_dim = (uint32_t)structure->qk_dim;
    const uint32_t v_dim = (uint32_t)structure->v_dim;
    trial t = {.shape = shape,
               .tensors = {
                   [Q] = {.dtype = structure->q_dtype, .tokens = shape.rows, .dim = qk_dim},
                   [K] = {.dtype = structure->k_dtype, .tokens = shape.keys, .dim = qk_dim},
                   [V] = {.dtype = structure->v_dtype, .tokens = shape.keys, .dim = v_dim},
                   [OUT] = {.dtype = structure->out_dtype, .tokens = shape.rows, .dim = v_dim},
                   [LSE] = {.dtype = OA_F32, .tokens = shape.rows, .dim = 1},
               }};
    for (matrix *m = t.tensors; m < t.tensors + TENSORS; m++) {
        m->offset = t.bytes;
        m->bytes = (size_t)oa_dtype_bytes(m->dtype, (int64_t)m->tokens * m->dim);
        t.bytes += m->bytes;
    }
    return t;
}

static void *element(const trial *t, uint32_t tensor, uint32_t index) {
    const matrix *m = &t->tensors[tensor];
    return t->host + m->offset + oa_dtype_bytes(m->dtype, index);
}

static oa_status fill(trial *t, const oa_allocator *allocator, oa_error *error) {
    t->host = oa_allocate_unzeroed(allocator, t->bytes);
    if (t->host == NULL) {
        return OA_NO_MEMORY(error, "the known-answer test");
    }
    memset(t->host, 0xFF, t->bytes); /* NaN wherever nothing is written */
    for (uint32_t tensor = Q; tensor <= V; tensor++) {
        matrix *m = &t->tensors[tensor];
        m->exact = oa_allocate(allocator, m->tokens, m->dim * sizeof *m->exact);
        if (m->exact == NULL) {
            return OA_NO_MEMORY(error, "the known-answer test");
        }
        for (uint32_t index = 0; index < m->tokens * m->dim; index++) {
            m->exact[index] = input_value(t, tensor, index / m->dim, index % m->dim);
            oa_float_store(element(t, tensor, index), m->dtype, (double)m->exact[index]);
        }
    }
    return OA_OK;
}

static oa_range range_of(const matrix *m, const oa_buffer *buffer) {
    return (oa_range){oa_buffer_range(buffer).address + m->offset, m->bytes};
}

static oa_tensor tensor_of(const matrix *m, const oa_buffer *buffer) {
    return oa_tensor_4d(range_of(m, buffer), m->dtype, 1, 1, m->tokens, m->dim);
}

static oa_status run(const oa_plan *plan, oa_buffer *buffer, const trial *t, oa_error *error) {
    OA_TRY(oa_buffer_upload(buffer, 0, t->host, t->bytes, error));
    const oa_forward_args args = {
        .size = sizeof args,
        .q = tensor_of(&t->tensors[Q], buffer),
        .k = tensor_of(&t->tensors[K], buffer),
        .v = tensor_of(&t->tensors[V], buffer),
        .out = tensor_of(&t->tensors[OUT], buffer),
        .lse = oa_tensor_3d(range_of(&t->tensors[LSE], buffer), OA_F32, 1, 1, t->shape.rows),
        .scale = OA_GIVEN(score_scale),
    };
    OA_TRY(oa_forward(plan, &args, NULL, error));
    return oa_buffer_download(buffer, 0, t->host, t->bytes, error);
}

static bool is_near(double value, double expected, double tolerance) {
    return fabs(value - expected) <= tolerance; /* false for NaN */
}

static oa_status check_row(const trial *t, uint32_t row, oa_error *error) {
    const matrix *q = &t->tensors[Q];
    const matrix *k = &t->tensors[K];
    const matrix *v = &t->tensors[V];
    double sum = 0;
    double weighted[OA_MAX_HEAD_DIM] = {0};
    for (uint32_t key = 0; key <= row + k->tokens - q->tokens; key++) {
        double dot = 0;
        for (uint32_t dim = 0; dim < q->dim; dim++) {
            dot += (double)q->exact[row * q->dim + dim] * (double)k->exact[key * k->dim + dim];
        }
        const double weight = exp((double)score_scale * dot);
        sum += weight;
        for (uint32_t dim = 0; dim < v->dim; dim++) {
            weighted[dim] += weight * (double)v->exact[key * v->dim + dim];
        }
    }
    const double lse = oa_float_load(element(t, LSE, row), OA_F32);
    if (!is_near(lse, log2(sum), lse_tolerance)) {
        return OA_UNSUPPORTED(error, "the known-answer test gave lse[%u] = %g, not %g", row, lse,
                              log2(sum));
    }
    for (uint32_t dim = 0; dim < v->dim; dim++) {
        const double out =
            oa_float_load(element(t, OUT, row * v->dim + dim), t->tensors[OUT].dtype);
        if (!is_near(out, weighted[dim] / sum, output_tolerance)) {
            return OA_UNSUPPORTED(error, "the known-answer test gave out[%u][%u] = %g, not %g", row,
                                  dim, out, weighted[dim] / sum);
        }
    }
    return OA_OK;
}

oa_status oa_known_answer_check_shape(oa_device *device, const oa_program *program,
                                      oa_known_shape shape, oa_error *error) {
    oa_plan plan = {
        .device = device,
        .problem = oa_known_answer_problem(program->structure.compute_dtype),
        .passes = OA_PASS_PREFILL,
        .prefill = {.program = program},
    };
    oa_structure *structure = &plan.problem.structure;
    structure->q_dtype = program->structure.q_dtype;
    structure->out_dtype = program->structure.out_dtype;
    structure->qk_dim = program->structure.qk_dim;
    structure->v_dim = program->structure.v_dim;

    trial t = lay_out(structure, shape);
    oa_buffer *buffer = NULL;
    oa_status status = fill(&t, &device->desc.allocator, error);
    if (status == OA_OK) {
        status = oa_buffer_create(device, t.bytes, &buffer, error);
    }
    if (status == OA_OK) {
        status = run(&plan, buffer, &t, error);
    }
    for (uint32_t row = 0; status == OA_OK && row < shape.rows; row++) {
        status = check_row(&t, row, error);
    }
    oa_buffer_destroy(buffer);
    for (uint32_t tensor = Q; tensor <= V; tensor++) {
        oa_release(t.tensors[tensor].exact);
    }
    oa_release(t.host);
    return status;
}

oa_status oa_known_answer_check(oa_device *device, const oa_program *program, oa_error *error) {
    return oa_known_answer_check_shape(device, program, (oa_known_shape){SMALL_ROWS, SMALL_KEYS, 0},
                                       error);
}
