/* A generation loop over a paged q8_0 cache. One step is recorded once, and replayed for each
 * token.
 *
 * The model is a single head that recalls: a character's key is a code of the characters before it,
 * and its value is its own bits. Asked with the latest characters, it gives what followed them
 * before, so it continues a text that has begun to repeat. */
#include <omniattn/omniattn.h>
#include <stdio.h>
#include <string.h>

enum { BATCH = 2, DIM = 64, CONTEXT = 6, STEPS = 96 };
enum { PAGE = 16, MOST_PAGES = 32, POOL = BATCH * STEPS / PAGE };

static const char *const sentences[BATCH] = {"Keys wait in pages. ",
                                             "Lengths are read on the device. "};

#define TRY(call)                        \
    do {                                 \
        const oa_status status = (call); \
        if (status != OA_OK) {           \
            return status;               \
        }                                \
    } while (0)

/* All that changes from one step to the next. It has a copy on the device. */
typedef struct step {
    float q[BATCH][DIM];
    float k[BATCH][DIM];
    float v[BATCH][DIM];
    float out[BATCH][DIM];
    int32_t pages[BATCH][MOST_PAGES];
    int32_t lengths[BATCH];
} step;

enum { KEYS, VALUES, STEP, BUFFER_COUNT };

typedef struct generator {
    oa_device *gpu;
    oa_plan *plan;
    oa_recording *recording;
    oa_buffer *buffers[BUFFER_COUNT];
    step step;
    int32_t used_pages;
    char texts[BATCH][STEPS + 2];
} generator;

static oa_status create(generator *self, oa_error *error) {
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F32, .k_dtype = OA_Q8_0, .v_dtype = OA_Q8_0,
                     .compute_dtype = OA_F16, .q_heads = 1, .qk_dim = DIM,
                     .passes = OA_PASS_DECODE | OA_PASS_KV_APPEND, .page_size = PAGE);
    const uint64_t pool_bytes = oa_dtype_bytes(OA_Q8_0, (uint64_t)POOL * PAGE * DIM);
    TRY(oa_device_open(NULL, &self->gpu, error));
    TRY(oa_plan_create(self->gpu, &desc, &self->plan, error));
    TRY(oa_buffer_create(self->gpu, pool_bytes, &self->buffers[KEYS], error));
    TRY(oa_buffer_create(self->gpu, pool_bytes, &self->buffers[VALUES], error));
    TRY(oa_buffer_create(self->gpu, sizeof(step), &self->buffers[STEP], error));
    return oa_recording_create(self->gpu, &self->recording, error);
}

/* An application with its own command buffer or stream would record into that instead. */
static oa_status record_step(const generator *self, oa_error *error) {
    const uint64_t base = oa_buffer_range(self->buffers[STEP]).address;
#define FIELD(name) ((oa_range){base + offsetof(step, name), sizeof self->step.name})
#define ROWS(name) oa_tensor_4d(FIELD(name), OA_F32, BATCH, 1, 1, DIM)
#define CACHE(index) \
    oa_tensor_4d(oa_buffer_range(self->buffers[index]), OA_Q8_0, POOL, 1, PAGE, DIM)
    const oa_tensor lengths = oa_tensor_1d(FIELD(lengths), OA_I32, BATCH);
    const oa_tensor pages = oa_tensor_2d(FIELD(pages), OA_I32, BATCH, MOST_PAGES);
    const oa_kv_append_args append =
        OA_KV_APPEND_ARGS(.new_k = ROWS(k), .new_v = ROWS(v), .k = CACHE(KEYS), .v = CACHE(VALUES),
                          .kv_lens = lengths, .page_table = pages);
    const oa_forward_args attend =
        OA_FORWARD_ARGS(.q = ROWS(q), .k = CACHE(KEYS), .v = CACHE(VALUES), .out = ROWS(out),
                        .scale = OA_GIVEN(1.0F), .kv_lens = lengths, .page_table = pages);
    const oa_target target = oa_recording_target(self->recording);
    TRY(oa_kv_append(self->plan, &append, &target, error));
    return oa_forward(self->plan, &attend, &target, error);
}

static void spread_bits(float row[DIM], uint64_t bits) {
    for (int d = 0; d < DIM; d++) {
        row[d] = (bits >> d & 1) != 0 ? 1 : -1;
    }
}

/* A hash of the CONTEXT characters before `end`. */
static uint64_t context_code(const char *text, int end) {
    uint64_t code = 0;
    for (int i = end > CONTEXT ? end - CONTEXT : 0; i < end; i++) {
        code = (code + (unsigned char)text[i]) * 0x9E3779B97F4A7C15U;
        code ^= code >> 29;
    }
    return code;
}

static void add_token(generator *self, int b, int position) {
    const char *text = self->texts[b];
    self->step.lengths[b] = position + 1;
    if (position % PAGE == 0) {
        self->step.pages[b][position / PAGE] = self->used_pages++;
    }
    spread_bits(self->step.k[b], context_code(text, position));
    spread_bits(self->step.v[b], (unsigned char)text[position]);
    spread_bits(self->step.q[b], context_code(text, position + 1));
}

/* While the prompt lasts, the model's answer is not needed. */
static void take_answer(generator *self, int b, int position) {
    char *next = &self->texts[b][position + 1];
    int character = 0;
    for (int bit = 0; bit < 7; bit++) {
        character |= (self->step.out[b][bit] > 0) << bit;
    }
    if (*next == '\0') {
        *next = (char)character;
    }
}

static oa_status generate(generator *self, oa_error *error) {
    TRY(create(self, error));
    TRY(record_step(self, error));
    for (int position = 0; position < STEPS; position++) {
        for (int b = 0; b < BATCH; b++) {
            add_token(self, b, position);
        }
        TRY(oa_buffer_upload(self->buffers[STEP], 0, &self->step, sizeof(step), error));
        TRY(oa_recording_run(self->recording, NULL, error));
        TRY(oa_buffer_download(self->buffers[STEP], offsetof(step, out), self->step.out,
                               sizeof self->step.out, error));
        for (int b = 0; b < BATCH; b++) {
            take_answer(self, b, position);
        }
    }
    return OA_OK;
}

static bool repeats(const char *text, const char *sentence) {
    for (size_t i = 0; i <= STEPS; i++) {
        if (text[i] != sentence[i % strlen(sentence)]) {
            return false;
        }
    }
    return true;
}

int main(void) {
    generator self = {0};
    int prompts[BATCH];
    for (int b = 0; b < BATCH; b++) {
        prompts[b] = snprintf(self.texts[b], STEPS, "%s%.*s", sentences[b], CONTEXT, sentences[b]);
    }
    oa_error error;
    bool right = generate(&self, &error) == OA_OK;
    if (!right) {
        fprintf(stderr, "%s\n", error.message);
    }
    for (int b = 0; b < BATCH && right; b++) {
        printf("%.*s[%s]\n", prompts[b], self.texts[b], self.texts[b] + prompts[b]);
        right = repeats(self.texts[b], sentences[b]);
    }
    oa_recording_destroy(self.recording);
    for (int i = 0; i < BUFFER_COUNT; i++) {
        oa_buffer_destroy(self.buffers[i]);
    }
    oa_plan_destroy(self.plan);
    oa_device_close(self.gpu);
    return right ? 0 : 1;
}
