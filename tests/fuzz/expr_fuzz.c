/* Builds a mask from any text, and compares it with one whose blocks are single elements. That one
 * is bounded over other rectangles, and never evaluated by vectors.
 *
 * Also takes the text as a score expression: lowers it, emits its source and runs it. */
#include <math.h>
#include <string.h>

#include "expr/emit.h"
#include "fuzz.h"
#include "omniattn/omniattn.h"

enum { TOKENS = 70, LONG_TEXT = 400 };

enum { INPUTS = 7 };

static void list_inputs(oa_expr_input *to) {
    static const float reals[] = {0.5F, -0.0F, INFINITY, -3, 1e-40F, NAN, 1e30F, -INFINITY};
    static const uint8_t flags[] = {0, 0, 1, 255, 0, 1, 1, 1, 0, 0, 0, 9};
    static const uint64_t too_large[] = {1, UINT64_MAX};
    static int64_t ids[TOKENS];
    for (int i = 0; i < TOKENS; i++) {
        ids[i] = i < TOKENS - 2 ? i / 9 : INT32_MIN;
    }
    const oa_expr_input inputs[INPUTS] = {
        {.name = "n", .scalar_dtype = OA_I32, .scalar = 5},
        {.name = "x", .scalar_dtype = OA_F32, .scalar = -0.75},
        {.name = "doc", .tensor = oa_tensor_1d(oa_host_range(ids, sizeof ids), OA_I64, TOKENS)},
        {.name = "t", .tensor = oa_tensor_2d(oa_host_range(reals, sizeof reals), OA_F32, 2, 4)},
        {.name = "on",
         .tensor = oa_tensor_4d(oa_host_range(flags, sizeof flags), OA_BOOL, 2, 1, 2, 3)},
        {.name = "big",
         .tensor = oa_tensor_1d(oa_host_range(too_large, sizeof too_large), OA_U64, 2)},
        {.name = "none", .tensor = oa_tensor_1d(oa_host_range(NULL, 0), OA_I32, 0)},
    };
    memcpy(to, inputs, sizeof inputs);
}

static oa_mask *build(const oa_mask_desc *desc, const char *text) {
    oa_expr_input inputs[INPUTS];
    list_inputs(inputs);
    oa_mask *mask = NULL;
    oa_error error = {0};
    const oa_status status = oa_mask_from_expr(desc, text, inputs, INPUTS, &mask, &error);
    FUZZ_CHECK(status == OA_OK ? mask != NULL
                               : status == OA_ERROR_INVALID_ARGUMENT && error.message[0] != '\0');
    return mask;
}

static void compare(const oa_mask_desc *desc, const oa_mask *a, const oa_mask *b) {
    for (int64_t lane = 0; lane < desc->batch * desc->heads; lane++) {
        const int64_t batch = lane / desc->heads;
        const int64_t head = lane % desc->heads;
        for (int64_t q = 0; q < desc->q_len; q++) {
            for (int64_t kv = 0; kv < desc->kv_len; kv++) {
                FUZZ_CHECK(oa_mask_is_visible(a, batch, head, q, kv) ==
                           oa_mask_is_visible(b, batch, head, q, kv));
            }
        }
    }
}

/* The length picks the shape, so that an input is plain text. */
static oa_mask_desc choose_shape(size_t size) {
    static const oa_mask_desc shapes[] = {
        OA_MASK_DESC(.batch = 1, .heads = 1, .q_len = 13, .kv_len = 18, .block_q = 4,
                     .block_kv = 4),
        OA_MASK_DESC(.batch = 2, .heads = 2, .q_len = 5, .kv_len = 9, .block_q = 2, .block_kv = 3),
        OA_MASK_DESC(.batch = 1, .heads = 1, .q_len = 3, .kv_len = TOKENS, .block_kv = 40),
        OA_MASK_DESC(.batch = 1, .heads = 1, .q_len = 35, .kv_len = 6, .block_kv = 2,
                     .q_offset = OA_GIVEN(INT32_MAX - 9), .kv_offset = OA_GIVEN(-3)),
        OA_MASK_DESC(.batch = 1, .heads = 1, .q_len = 2, .kv_len = 3),
    };
    return shapes[size > LONG_TEXT ? 4 : size % 4];
}

static void emit(const char *text, const oa_expr_input *inputs, bool takes_products) {
    oa_score *score = NULL;
    int32_t slots[OA_MAX_SCORE_INPUTS];
    char *source = NULL;
    FUZZ_CHECK(oa_score_create(text, inputs, INPUTS, takes_products, NULL, &score, slots, NULL) ==
               OA_OK);
    FUZZ_CHECK(oa_score_emit("", score, NULL, &source, NULL) == OA_OK);
    FUZZ_CHECK(strstr(source, "result.score = ") != NULL && strchr(source, '$') == NULL);
    FUZZ_CHECK(strstr(source, "doc") == NULL && strstr(source, "big") == NULL);
    oa_release(source);
    oa_score_destroy(score);
}

static void attend(const oa_plan *plan, const oa_expr_input *inputs) {
    static const float rows[3] = {0.5F, -2, 0};
    float out[3];
    const oa_tensor in = oa_tensor_4d(oa_host_range(rows, sizeof rows), OA_F32, 1, 1, 3, 1);
    const oa_forward_args args =
        OA_FORWARD_ARGS(.q = in, .k = in, .v = in,
                        .out = oa_tensor_4d(oa_host_range(out, sizeof out), OA_F32, 1, 1, 3, 1),
                        .score_inputs = inputs, .score_input_count = INPUTS);
    oa_error error = {0};
    FUZZ_CHECK(oa_forward(plan, &args, NULL, &error) == OA_OK ||
               strstr(error.message, "'none' is empty") != NULL);
}

static void use_as_score(const char *text, size_t size) {
    oa_expr_input inputs[INPUTS];
    list_inputs(inputs);
    const oa_device_desc reference = OA_DEVICE_DESC(.backend = OA_BACKEND_REFERENCE);
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 1, .qk_dim = 1, .alignment = 4, .score = text,
                     .score_inputs = inputs, .score_input_count = INPUTS);
    oa_device *device = NULL;
    oa_plan *plan = NULL;
    FUZZ_CHECK(oa_device_open(&reference, &device, NULL) == OA_OK);
    const oa_status status = oa_plan_create(device, &desc, &plan, NULL);
    FUZZ_CHECK(status == OA_OK || status == OA_ERROR_INVALID_ARGUMENT);
    if (status == OA_OK) {
        emit(text, inputs, size % 2 == 0);
        attend(plan, inputs);
    }
    oa_plan_destroy(plan);
    oa_device_close(device);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = calloc(size + 1, 1);
    if (text == NULL) {
        return 0;
    }
    memcpy(text, data, size);
    oa_mask_desc desc = choose_shape(size);
    oa_mask *mask = build(&desc, text);
    if (mask != NULL) {
        desc.block_q = 1;
        desc.block_kv = 1;
        oa_mask *by_elements = build(&desc, text);
        FUZZ_CHECK(by_elements != NULL);
        compare(&desc, mask, by_elements);
        oa_mask_destroy(by_elements);
    }
    oa_mask_destroy(mask);
    use_as_score(text, size);
    free(text);
    return 0;
}
