/* Fits a causal attention layer to the output of another, by gradient descent with momentum. The
 * projections run on the host, and attention and its gradients on the GPU. */
#include <omniattn/omniattn.h>
#include <stdio.h>

enum { TOKENS = 64, DIM = 16, STEPS = 200 };
enum { Q, K, V, PROJECTIONS };

static const float RATE = 0.5F;
static const float MOMENTUM = 0.9F;

#define TRY(call)                        \
    do {                                 \
        const oa_status status = (call); \
        if (status != OA_OK) {           \
            return status;               \
        }                                \
    } while (0)

typedef float rows[TOKENS][DIM];
typedef float weights[PROJECTIONS][DIM][DIM];

/* It has a copy on the device. */
typedef struct tensors {
    rows projected[PROJECTIONS];
    rows gradients[PROJECTIONS];
    rows out;
    rows dout;
    float lse[TOKENS];
} tensors;

typedef struct trainer {
    oa_device *gpu;
    oa_plan *plan;
    oa_buffer *buffer;
    oa_forward_args forward;
    oa_backward_args backward;
    tensors host;
    rows inputs;
    rows wanted;
    weights layer;
    weights velocity;
    uint32_t noise;
} trainer;

static oa_status create(trainer *self, oa_error *error) {
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 1, .qk_dim = DIM, .causal = true,
                     .passes = OA_PASS_PREFILL | OA_PASS_BACKWARD);
    TRY(oa_device_open(NULL, &self->gpu, error));
    TRY(oa_plan_create(self->gpu, &desc, &self->plan, error));
    TRY(oa_buffer_create(self->gpu, sizeof(tensors), &self->buffer, error));

    const uint64_t base = oa_buffer_range(self->buffer).address;
#define FIELD(name) ((oa_range){base + offsetof(tensors, name), sizeof self->host.name})
#define ROWS(name) oa_tensor_4d(FIELD(name), OA_F32, 1, 1, TOKENS, DIM)
    self->forward =
        (oa_forward_args)OA_FORWARD_ARGS(.q = ROWS(projected[Q]), .k = ROWS(projected[K]),
                                         .v = ROWS(projected[V]), .out = ROWS(out),
                                         .lse = oa_tensor_3d(FIELD(lse), OA_F32, 1, 1, TOKENS));
    self->backward =
        (oa_backward_args)OA_BACKWARD_ARGS(.forward = &self->forward, .dout = ROWS(dout),
                                           .dq = ROWS(gradients[Q]), .dk = ROWS(gradients[K]),
                                           .dv = ROWS(gradients[V]));
    return OA_OK;
}

/* From -size to size. */
static float next_noise(trainer *self, float size) {
    self->noise = self->noise * 1664525U + 1013904223U;
    return size * ((float)(self->noise >> 8) / (1 << 23) - 1);
}

static void draw_layer(trainer *self, float size) {
    for (int p = 0; p < PROJECTIONS; p++) {
        for (int i = 0; i < DIM * DIM; i++) {
            self->layer[p][i / DIM][i % DIM] = next_noise(self, size);
        }
    }
}

static oa_status run_layer(trainer *self, oa_error *error) {
    for (int p = 0; p < PROJECTIONS; p++) {
        for (int i = 0; i < TOKENS * DIM; i++) {
            float sum = 0;
            for (int d = 0; d < DIM; d++) {
                sum += self->inputs[i / DIM][d] * self->layer[p][d][i % DIM];
            }
            self->host.projected[p][i / DIM][i % DIM] = sum;
        }
    }
    TRY(oa_buffer_upload(self->buffer, 0, &self->host, sizeof(tensors), error));
    TRY(oa_forward(self->plan, &self->forward, NULL, error));
    return oa_buffer_download(self->buffer, 0, &self->host, sizeof(tensors), error);
}

/* Half the mean squared distance of a row from the one wanted. Its gradient goes to dout. */
static float find_loss(trainer *self) {
    float loss = 0;
    for (int i = 0; i < TOKENS * DIM; i++) {
        const float miss = self->host.out[i / DIM][i % DIM] - self->wanted[i / DIM][i % DIM];
        self->host.dout[i / DIM][i % DIM] = miss / TOKENS;
        loss += miss * miss / (2 * TOKENS);
    }
    return loss;
}

static oa_status descend(trainer *self, oa_error *error) {
    TRY(oa_buffer_upload(self->buffer, 0, &self->host, sizeof(tensors), error));
    TRY(oa_backward(self->plan, &self->backward, NULL, error));
    TRY(oa_buffer_download(self->buffer, 0, &self->host, sizeof(tensors), error));
    for (int p = 0; p < PROJECTIONS; p++) {
        for (int i = 0; i < DIM * DIM; i++) {
            float *velocity = &self->velocity[p][i / DIM][i % DIM];
            *velocity *= MOMENTUM;
            for (int t = 0; t < TOKENS; t++) {
                *velocity += self->inputs[t][i / DIM] * self->host.gradients[p][t][i % DIM];
            }
            self->layer[p][i / DIM][i % DIM] -= RATE * *velocity;
        }
    }
    return OA_OK;
}

static oa_status train(trainer *self, float *first_loss, float *loss, oa_error *error) {
    TRY(create(self, error));
    for (int i = 0; i < TOKENS * DIM; i++) {
        self->inputs[i / DIM][i % DIM] = next_noise(self, 1.5F);
    }
    draw_layer(self, 0.5F);
    TRY(run_layer(self, error));
    for (int i = 0; i < TOKENS * DIM; i++) {
        self->wanted[i / DIM][i % DIM] = self->host.out[i / DIM][i % DIM];
    }
    draw_layer(self, 0.1F);
    for (int step = 0; step <= STEPS; step++) {
        TRY(run_layer(self, error));
        *loss = find_loss(self);
        *first_loss = step == 0 ? *loss : *first_loss;
        if (step % 40 == 0) {
            printf("step %3d: loss %.2e\n", step, (double)*loss);
        }
        TRY(descend(self, error));
    }
    return OA_OK;
}

int main(void) {
    trainer self = {0};
    float first_loss = 0;
    float loss = 0;
    oa_error error;
    const bool failed = train(&self, &first_loss, &loss, &error) != OA_OK;
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    }
    oa_buffer_destroy(self.buffer);
    oa_plan_destroy(self.plan);
    oa_device_close(self.gpu);
    return !failed && loss < first_loss / 100 ? 0 : 1;
}
