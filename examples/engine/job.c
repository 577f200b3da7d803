#include "job.h"

#include <math.h>

enum { DIM = 64 };
enum { Q, K, V, OUT, TENSOR_COUNT };

oa_plan *job_create_plan(oa_device *device) {
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F32, .compute_dtype = OA_F16, .q_heads = 1, .qk_dim = DIM,
                     .score = "score - log(1.0 + abs(q_pos - kv_pos))", .passes = OA_PASS_PREFILL);
    oa_plan *plan = NULL;
    OA(oa_plan_create(device, &desc, &plan, &error));
    return plan;
}

job job_create(const gpu *on, int64_t tokens) {
    const uint64_t bytes = oa_dtype_bytes(OA_F32, (uint64_t)tokens * DIM);
    const gpu_buffer buffer = gpu_create_buffer(on, TENSOR_COUNT * bytes, true);
    oa_tensor tensors[TENSOR_COUNT];
    for (uint64_t i = 0; i < TENSOR_COUNT; i++) {
        const oa_range range = {buffer.address + i * bytes, bytes};
        tensors[i] = oa_tensor_4d(range, OA_F32, 1, 1, tokens, DIM);
    }
    return (job){buffer, OA_FORWARD_ARGS(.q = tensors[Q], .k = tensors[K], .v = tensors[V],
                                         .out = tensors[OUT])};
}

static int64_t tokens_of(const job *self) { return self->args.q.shape[2]; }

static float *row_of(const job *self, int tensor, int64_t token) {
    return (float *)self->tensors.mapped + (tensor * tokens_of(self) + token) * DIM;
}

void job_draw_inputs(const job *self, uint32_t seed) {
    for (float *element = row_of(self, Q, 0); element < row_of(self, OUT, 0); element++) {
        seed = seed * 1664525U + 1013904223U;
        *element = (float)(seed >> 28) / 8 - 1; /* exact in f16 */
    }
}

static bool row_is_right(const job *self, int64_t row) {
    double sum = 0;
    double weighted[DIM] = {0};
    for (int64_t key = 0; key < tokens_of(self); key++) {
        double dot = 0;
        for (int i = 0; i < DIM; i++) {
            dot += row_of(self, Q, row)[i] * row_of(self, K, key)[i];
        }
        const double weight = exp(dot / sqrt(DIM)) / (1 + fabs((double)(row - key)));
        sum += weight;
        for (int i = 0; i < DIM; i++) {
            weighted[i] += weight * row_of(self, V, key)[i];
        }
    }
    bool is_right = true;
    for (int i = 0; i < DIM; i++) {
        is_right = is_right && fabs(row_of(self, OUT, row)[i] - weighted[i] / sum) < 1e-3;
    }
    return is_right;
}

void job_check(const job *self, const char *name) {
    for (int64_t row = 0; row < tokens_of(self); row++) {
        if (!row_is_right(self, row)) {
            fail(name, "its output is wrong");
        }
    }
}
