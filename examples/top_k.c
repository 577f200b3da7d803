/* Block-sparse attention whose mask never visits the host. The application's own shader,
 * top_k.comp, picks the best blocks of keys, and oa_forward uses them in the same command buffer.
 */
#include <math.h>
#include <stdio.h>

#include "own_shader.h"

/* As in top_k.comp. */
enum { DIM = 32, BLOCK = 64, BLOCKS = 16, KEPT = 4, TOKENS = BLOCKS * BLOCK };

enum { Q, K, V, OUT, TENSORS, ROWS = TENSORS, RUNS, WORKSPACE, BUFFERS };

extern const uint32_t top_k_code[];
extern const size_t top_k_code_bytes;

#define TRY(call)                        \
    do {                                 \
        const oa_status status = (call); \
        if (status != OA_OK) {           \
            return status;               \
        }                                \
    } while (0)

typedef struct example {
    oa_device *gpu;
    oa_plan *plan;
    oa_buffer *buffers[BUFFERS];
    own_shader shader;
    float host[TENSORS][TOKENS][DIM];
} example;

static oa_range range_of(const example *self, int buffer) {
    return oa_buffer_range(self->buffers[buffer]);
}

static oa_tensor tensor_of(const example *self, int buffer) {
    return oa_tensor_4d(range_of(self, buffer), OA_F32, 1, 1, TOKENS, DIM);
}

static oa_status set_up(example *self, oa_error *error) {
    const oa_device_desc device = OA_DEVICE_DESC(.backend = OA_BACKEND_VULKAN);
    const oa_plan_desc plan =
        OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 1, .qk_dim = DIM, .mask = true,
                     .mask_block_q = BLOCK, .mask_block_kv = BLOCK);
    TRY(oa_device_open(&device, &self->gpu, error));
    TRY(oa_plan_create(self->gpu, &plan, &self->plan, error));
    for (int i = 0; i < TENSORS; i++) {
        TRY(oa_buffer_create(self->gpu, sizeof self->host[i], &self->buffers[i], error));
        TRY(oa_buffer_upload(self->buffers[i], 0, self->host[i], sizeof self->host[i], error));
    }
    TRY(oa_buffer_create(self->gpu, sizeof(oa_mask_row[BLOCKS]), &self->buffers[ROWS], error));
    TRY(oa_buffer_create(self->gpu, sizeof(oa_mask_run[BLOCKS][KEPT]), &self->buffers[RUNS],
                         error));
    return own_shader_create(&self->shader, self->gpu, top_k_code, top_k_code_bytes, error);
}

static oa_status select_and_attend(example *self, oa_error *error) {
    /* Whole blocks are kept or dropped, so the view needs no partial blocks and no tiles. */
    const oa_mask_view view =
        OA_MASK_VIEW(.batch = 1, .heads = 1, .q_len = TOKENS, .kv_len = TOKENS, .block_q = BLOCK,
                     .block_kv = BLOCK, .rows = range_of(self, ROWS),
                     .full_runs = range_of(self, RUNS));
    oa_forward_args args =
        OA_FORWARD_ARGS(.q = tensor_of(self, Q), .k = tensor_of(self, K), .v = tensor_of(self, V),
                        .out = tensor_of(self, OUT), .mask = &view);
    oa_call_info info = OA_CALL_INFO();
    TRY(oa_forward_query(self->plan, &args, &info, error));
    TRY(oa_buffer_create(self->gpu, info.workspace_bytes, &self->buffers[WORKSPACE], error));
    args.workspace = oa_buffer_workspace(self->buffers[WORKSPACE]);

    const uint64_t addresses[] = {args.q.address, args.k.address, view.rows.address,
                                  view.full_runs.address};
    own_shader_dispatch(&self->shader, addresses, sizeof addresses, BLOCKS);
    /* The call waits for earlier compute shaders, so no barrier is needed here. */
    const oa_target target = oa_vulkan_target(self->shader.commands);
    TRY(oa_forward(self->plan, &args, &target, error));
    TRY(own_shader_submit(&self->shader, error));
    return oa_buffer_download(self->buffers[OUT], 0, self->host[OUT], sizeof self->host[OUT],
                              error);
}

/* ---- The same on the host, as a check ---- */

static void select_blocks(double dots[BLOCK][TOKENS], bool kept[BLOCKS]) {
    double scores[BLOCKS] = {0};
    for (int i = 0; i < BLOCK * TOKENS; i++) {
        scores[i % TOKENS / BLOCK] += dots[i / TOKENS][i % TOKENS];
    }
    for (int pick = 0; pick < KEPT; pick++) {
        int best = 0;
        for (int column = 1; column < BLOCKS; column++) {
            best = scores[column] > scores[best] ? column : best;
        }
        kept[best] = true;
        scores[best] = -INFINITY;
    }
}

static bool is_right(const example *self, int row, const double *dots, const bool *kept) {
    double sum = 0;
    double out[DIM] = {0};
    for (int key = 0; key < TOKENS; key++) {
        const double weight = kept[key / BLOCK] ? exp(dots[key] / sqrt(DIM)) : 0;
        sum += weight;
        for (int d = 0; d < DIM; d++) {
            out[d] += weight * self->host[V][key][d];
        }
    }
    int close = 0;
    for (int d = 0; d < DIM; d++) {
        close += fabs(self->host[OUT][row][d] - out[d] / sum) < 1e-5;
    }
    return close == DIM;
}

/* Also prints the block row. */
static int count_right_rows(const example *self, int first_row) {
    static double dots[BLOCK][TOKENS];
    for (int i = 0; i < BLOCK * TOKENS; i++) {
        double dot = 0;
        for (int d = 0; d < DIM; d++) {
            dot += self->host[Q][first_row + i / TOKENS][d] * self->host[K][i % TOKENS][d];
        }
        dots[i / TOKENS][i % TOKENS] = dot;
    }
    bool kept[BLOCKS] = {false};
    select_blocks(dots, kept);
    for (int column = 0; column < BLOCKS; column++) {
        printf("%c%c", kept[column] ? '#' : '.', column + 1 < BLOCKS ? ' ' : '\n');
    }
    int right = 0;
    for (int row = 0; row < BLOCK; row++) {
        right += is_right(self, first_row + row, dots[row], kept);
    }
    return right;
}

/* Halves from -1 to 1, so that block scores are exact in f32 and both sides pick the same. */
static void fill_inputs(example *self) {
    uint32_t state = 1;
    for (int i = 0; i < OUT * TOKENS * DIM; i++) {
        state = state * 1664525U + 1013904223U;
        self->host[i / DIM / TOKENS][i / DIM % TOKENS][i % DIM] =
            (float)((state >> 16) % 5) / 2 - 1;
    }
}

int main(void) {
    static example self;
    fill_inputs(&self);
    oa_error error;
    int right = 0;
    if (set_up(&self, &error) == OA_OK && select_and_attend(&self, &error) == OA_OK) {
        for (int first_row = 0; first_row < TOKENS; first_row += BLOCK) {
            right += count_right_rows(&self, first_row);
        }
        printf("%d of %d rows match attention over the best %d blocks\n", right, TOKENS, KEPT);
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    own_shader_destroy(&self.shader);
    for (int i = 0; i < BUFFERS; i++) {
        oa_buffer_destroy(self.buffers[i]);
    }
    oa_plan_destroy(self.plan);
    oa_device_close(self.gpu);
    return right == TOKENS ? 0 : 1;
}
