/* One causal head with ragged lengths and irregular values, so that a misplaced row, key or
 * dimension changes the result, and a row's maximum rises from tile to tile. */
#include "known_answer.h"

#include <math.h>
#include <string.h>

#include "error.h"
#include "floats.h"
#include "plan.h"

enum { ROWS = 37, KEYS = 150, DIM = 32 };

static const float score_scale = 0.5F;
static const double output_tolerance = 0.01; /* values reach 1, and bf16 weights are off by 2^-8 */
static const double lse_tolerance = 0.001;

/* The device's memory. K and V have room for any compute type. */
typedef struct tensors {
    float q[ROWS][DIM];
    float k[KEYS * DIM];
    float v[KEYS * DIM];
    float out[ROWS][DIM];
    float lse[ROWS];
} tensors;

typedef enum input { INPUT_Q, INPUT_K, INPUT_V } input;

/* An eighth from -1 to 7/8, which every compute type holds exactly. */
static double input_value(input tensor, uint32_t token, uint32_t dim) {
    uint32_t hash = ((tensor * KEYS + token) * DIM + dim) * 0x9E3779B1U;
    hash = (hash ^ hash >> 15) * 0x9E3779B1U;
    return (double)(hash >> 28) / 8 - 1;
}

oa_problem oa_known_answer_problem(oa_dtype compute_dtype) {
    const oa_structure structure = {
        .q_dtype = OA_F32,
        .k_dtype = compute_dtype,
        .v_dtype = compute_dtype,
        .out_dtype = OA_F32,
        .compute_dtype = compute_dtype,
        .qk_dim = DIM,
        .v_dim = DIM,
        .alignment = 16,
    };
    return (oa_problem){.structure = structure, .q_heads = 1, .kv_heads = 1, .causal = true};
}

static void fill_input(void *to, oa_dtype dtype, input tensor, uint32_t tokens) {
    for (uint32_t index = 0; index < tokens * DIM; index++) {
        oa_float_store((char *)to + oa_dtype_bytes(dtype, index), dtype,
                       input_value(tensor, index / DIM, index % DIM));
    }
}

static oa_status run(const oa_plan *plan, oa_buffer *buffer, tensors *host, oa_error *error) {
    const oa_dtype dtype = plan->problem.structure.compute_dtype;
    memset(host, 0xFF, sizeof *host); /* NaN wherever nothing is written */
    fill_input(host->q, OA_F32, INPUT_Q, ROWS);
    fill_input(host->k, dtype, INPUT_K, KEYS);
    fill_input(host->v, dtype, INPUT_V, KEYS);
    OA_TRY(oa_buffer_upload(buffer, 0, host, sizeof *host, error));

    const uint64_t base = oa_buffer_range(buffer).address;
#define FIELD(name) ((oa_range){base + offsetof(tensors, name), sizeof host->name})
    const oa_forward_args args = {
        .size = sizeof args,
        .q = oa_tensor_4d(FIELD(q), OA_F32, 1, 1, ROWS, DIM),
        .k = oa_tensor_4d(FIELD(k), dtype, 1, 1, KEYS, DIM),
        .v = oa_tensor_4d(FIELD(v), dtype, 1, 1, KEYS, DIM),
        .out = oa_tensor_4d(FIELD(out), OA_F32, 1, 1, ROWS, DIM),
        .lse = oa_tensor_3d(FIELD(lse), OA_F32, 1, 1, ROWS),
        .scale = OA_GIVEN(score_scale),
    };
#undef FIELD
    OA_TRY(oa_forward(plan, &args, NULL, error));
    return oa_buffer_download(buffer, 0, host, sizeof *host, error);
}

static bool is_near(double value, double expected, double tolerance) {
    return fabs(value - expected) <= tolerance; /* false for NaN */
}

static oa_status check_row(const tensors *host, uint32_t row, oa_error *error) {
    double sum = 0;
    double weighted[DIM] = {0};
    for (uint32_t key = 0; key <= row + KEYS - ROWS; key++) {
        double dot = 0;
        for (uint32_t dim = 0; dim < DIM; dim++) {
            dot += input_value(INPUT_Q, row, dim) * input_value(INPUT_K, key, dim);
        }
        const double weight = exp((double)score_scale * dot);
        sum += weight;
        for (uint32_t dim = 0; dim < DIM; dim++) {
            weighted[dim] += weight * input_value(INPUT_V, key, dim);
        }
    }
    if (!is_near((double)host->lse[row], log2(sum), lse_tolerance)) {
        return OA_UNSUPPORTED(error, "the known-answer test gave lse[%u] = %g, not %g", row,
                              (double)host->lse[row], log2(sum));
    }
    for (uint32_t dim = 0; dim < DIM; dim++) {
        if (!is_near((double)host->out[row][dim], weighted[dim] / sum, output_tolerance)) {
            return OA_UNSUPPORTED(error, "the known-answer test gave out[%u][%u] = %g, not %g", row,
                                  dim, (double)host->out[row][dim], weighted[dim] / sum);
        }
    }
    return OA_OK;
}

oa_status oa_known_answer_check(oa_device *device, const oa_program *program, oa_error *error) {
    const oa_plan plan = {
        .device = device,
        .problem = oa_known_answer_problem(program->structure.compute_dtype),
        .passes = OA_PASS_PREFILL,
        .prefill = {.program = program},
    };
    tensors *host = oa_allocate(&device->desc.allocator, 1, sizeof *host);
    if (host == NULL) {
        return OA_NO_MEMORY(error, "the known-answer test");
    }
    oa_buffer *buffer = NULL;
    oa_status status = oa_buffer_create(device, sizeof *host, &buffer, error);
    if (status == OA_OK) {
        status = run(&plan, buffer, host, error);
    }
    for (uint32_t row = 0; status == OA_OK && row < ROWS; row++) {
        status = check_row(host, row, error);
    }
    oa_buffer_destroy(buffer);
    oa_release(host);
    return status;
}
