/* Three documents share one sequence, and each token attends to the earlier tokens of its own. */
#include <inttypes.h>
#include <math.h>
#include <omniattn/omniattn.h>
#include <stdio.h>

enum { TOKENS = 1024, DIM = 16 };
enum { QUERIES_AND_KEYS, VALUES, OUTPUT, TENSOR_COUNT };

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
    oa_mask *mask;
    oa_buffer *mask_buffer;
    oa_buffer *buffers[TENSOR_COUNT];
    float host[TENSOR_COUNT][TOKENS][DIM];
} example;

static int32_t document_start(int32_t token) {
    static const int32_t starts[] = {720, 400, 0};
    const int32_t *start = starts;
    while (*start > token) {
        start++;
    }
    return *start;
}

static oa_status build_mask(example *self, oa_error *error) {
    int32_t keys[TOKENS][2]; /* [begin, end) for each query */
    for (int32_t q = 0; q < TOKENS; q++) {
        keys[q][0] = document_start(q);
        keys[q][1] = q + 1;
    }
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = TOKENS, .kv_len = TOKENS);
    const oa_tensor ranges =
        oa_tensor_4d(oa_host_range(keys, sizeof keys), OA_I32, 1, 1, TOKENS, 2);
    return oa_mask_from_ranges(&desc, &ranges, &self->mask, error);
}

static oa_status attend(example *self, oa_error *error) {
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 1, .qk_dim = DIM, .mask = true);
    TRY(oa_device_open(NULL, &self->gpu, error));
    TRY(oa_plan_create(self->gpu, &desc, &self->plan, error));

    oa_mask_view view = OA_MASK_VIEW();
    TRY(build_mask(self, error));
    TRY(oa_mask_upload(self->mask, self->plan, &self->mask_buffer, &view, error));

    const size_t bytes = sizeof self->host[0];
    oa_tensor tensors[TENSOR_COUNT];
    for (int i = 0; i < TENSOR_COUNT; i++) {
        TRY(oa_buffer_create(self->gpu, bytes, &self->buffers[i], error));
        TRY(oa_buffer_upload(self->buffers[i], 0, self->host[i], bytes, error));
        tensors[i] = oa_tensor_4d(oa_buffer_range(self->buffers[i]), OA_F32, 1, 1, TOKENS, DIM);
    }
    const oa_forward_args args =
        OA_FORWARD_ARGS(.q = tensors[QUERIES_AND_KEYS], .k = tensors[QUERIES_AND_KEYS],
                        .v = tensors[VALUES], .out = tensors[OUTPUT], .mask = &view);
    TRY(oa_forward(self->plan, &args, NULL, error));
    return oa_buffer_download(self->buffers[OUTPUT], 0, self->host[OUTPUT], bytes, error);
}

static void print_mask(const oa_mask *mask) {
    for (int q = 63; q < TOKENS; q += 64) {
        for (int kv = 16; kv < TOKENS; kv += 32) {
            putchar(oa_mask_is_visible(mask, 0, 0, q, kv) ? '#' : '.');
        }
        putchar('\n');
    }
    oa_mask_info info = OA_MASK_INFO();
    if (oa_mask_get_info(mask, &info, NULL) == OA_OK) {
        printf("%" PRIu64 " full and %" PRIu64 " partial blocks, in %" PRIu64 " bytes\n",
               info.full_blocks, info.partial_blocks, info.bytes);
    }
}

/* Q and K are zero and V holds positions, so a row is the mean position of the keys it sees. */
static int count_right_rows(const example *self) {
    int right = 0;
    for (int32_t q = 0; q < TOKENS; q++) {
        const double mean = (document_start(q) + q) / 2.0;
        right += fabs(self->host[OUTPUT][q][0] - mean) < 0.01;
    }
    return right;
}

int main(void) {
    example self = {0};
    for (int token = 0; token < TOKENS; token++) {
        self.host[VALUES][token][0] = (float)token;
    }
    oa_error error;
    int right = 0;
    if (attend(&self, &error) == OA_OK) {
        print_mask(self.mask);
        right = count_right_rows(&self);
        printf("%d of %d rows match the closed form\n", right, TOKENS);
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    for (int i = 0; i < TENSOR_COUNT; i++) {
        oa_buffer_destroy(self.buffers[i]);
    }
    oa_buffer_destroy(self.mask_buffer);
    oa_mask_destroy(self.mask);
    oa_plan_destroy(self.plan);
    oa_device_close(self.gpu);
    return right == TOKENS ? 0 : 1;
}
