#include "catalogue.h"

#include <ctype.h>
#include <string.h>

#include "blocks.h"
#include "options.h"
#include "visibility.h"

typedef struct standard_workload {
    const char *name;
    const char *shape;
    const char *baseline;
} standard_workload;

/* clang-format off */
static const standard_workload standard_workloads[] = {
    {"dense-d128",          "4,16,16,4096,4096,128"},
    {"causal-d128",         "4,16,16,4096,4096,128,causal"},
    {"dense-d64",           "4,32,32,4096,4096,64"},
    {"dense-d256",          "4,8,8,4096,4096,256"},
    {"causal-gqa-8k",       "1,32,8,8192,8192,128,causal"},
    {"append",              "1,32,8,512,1664,128,causal"},
    {"window",              "1,16,16,16384,16384,128,window=1024"},
    {"documents",           "1,16,16,16384,16384,128,documents"},
    {"softcap",             "4,16,16,4096,4096,128,softcap=30"},
    {"softcap-expr",        "4,16,16,4096,4096,128,softcap-expr=30",       "softcap"},
    {"alibi",               "4,16,16,4096,4096,128,alibi"},
    {"alibi-expr",          "4,16,16,4096,4096,128,alibi-expr",            "alibi"},
    {"dense-d128-paged",    "4,16,16,4096,4096,128,page=16",               "dense-d128"},
    {"causal-d128-paged",   "4,16,16,4096,4096,128,causal,page=16",        "causal-d128"},
    {"causal-gqa-8k-paged", "1,32,8,8192,8192,128,causal,page=16",         "causal-gqa-8k"},
    {"mixed",               "33,32,8,2048,4096,128,causal,rest=1x4096,page=16"},
    {"decode-b1-32k",       "1,32,8,1,32768,128"},
    {"decode-b32-4k",       "32,32,8,1,4096,128"},
    {"decode-b1-32k-q8_0",  "1,32,8,1,32768,128,kv=q8_0",                  "decode-b1-32k"},
    {"decode-b1-32k-q4_0",  "1,32,8,1,32768,128,kv=q4_0",                  "decode-b1-32k"},
    {"decode-b1-32k-e4m3",  "1,32,8,1,32768,128,kv=f8_e4m3",               "decode-b1-32k"},
    {"decode-b1-32k-paged", "1,32,8,1,32768,128,page=16",                  "decode-b1-32k"},
    {"decode-b32-4k-paged", "32,32,8,1,4096,128,page=16",                  "decode-b32-4k"},
    {"decode-uniform",      "64,32,8,1,1016,128,page=16,lens"},
    {"decode-skewed",       "64,32,8,1,32768,128,rest=1x512,page=16,lens", "decode-uniform"},
    {"latent-h16",          "32,16,1,1,4096,576,latent=512"},
    {"latent-h128",         "32,128,1,1,4096,576,latent=512"},

    {"dense-512",           "32,16,16,512,512,64"},
    {"causal-512",          "8,32,8,512,512,128,causal"},
    {"dense-1k",            "8,16,16,1024,1024,128"},
    {"causal-1k",           "16,16,16,1024,1024,64,causal"},
    {"vision",              "32,16,16,577,577,64"},
    {"diffusion",           "1,24,24,4352,4352,128,dtype=bf16"},
    {"causal-d80",          "4,32,32,2048,2048,80,causal"},
    {"causal-d96",          "2,32,32,4096,4096,96,causal"},
    {"causal-token-major",  "4,16,16,4096,4096,128,causal,token-major",    "causal-d128"},
    {"ggml-interface",      "1,32,8,512,4096,128,causal,token-major,q=f32,out=f32,dense-mask"},
    {"sparse-128k",         "1,8,2,131072,131072,128,sparse=4096"},

    {"dense-d128-backward",    "4,16,16,4096,4096,128,backward",               "dense-d128"},
    {"causal-d128-backward",   "4,16,16,4096,4096,128,causal,backward",        "causal-d128"},
    {"dense-d64-backward",     "4,32,32,4096,4096,64,backward",                "dense-d64"},
    {"causal-gqa-8k-backward", "1,32,8,8192,8192,128,causal,backward",         "causal-gqa-8k"},
    {"window-backward",        "1,16,16,16384,16384,128,window=1024,backward", "window"},
    {"documents-backward",     "1,16,16,16384,16384,128,documents,backward",   "documents"},
};
/* clang-format on */

enum { VARIANT_BYTES = 64 };

/* More than any device holds, and small enough that no count of bytes overflows. */
static const double max_elements = 0x1p40;

const char *bench_standard_name(size_t index) {
    return index < CLI_COUNT(standard_workloads) ? standard_workloads[index].name : NULL;
}

static bool is(const char *name, const char *wanted) { return strcmp(name, wanted) == 0; }

static oa_status read_size(const char *text, int32_t most, int32_t *size, oa_error *error) {
    return cli_read_integers(text, 1, 1, most, size, NULL, error);
}

static oa_status set_mask(bench_workload *workload, bench_mask mask, oa_error *error) {
    if (workload->mask != BENCH_MASK_NONE) {
        return CLI_BAD_INPUT(error, "the workload already has a mask or a modifier");
    }
    workload->mask = mask;
    return OA_OK;
}

static oa_status set_softcap(bench_workload *workload, const char *value, oa_error *error) {
    oa_optional_f32 cap = {0};
    CLI_TRY(cli_parse_f32(value, &cap, error));
    if (cap.value <= 0) {
        return CLI_BAD_INPUT(error, "the soft cap must be positive");
    }
    workload->softcap = cap.value;
    return set_mask(workload, BENCH_MASK_CAUSAL, error);
}

static oa_status set_rest(bench_workload *workload, char *value, oa_error *error) {
    char *cross = strchr(value, 'x');
    if (!cross || workload->batch == 1) {
        return CLI_BAD_INPUT(error, "expected rest=LQxLKV, in a batch of 2 or more");
    }
    *cross = '\0';
    CLI_TRY(read_size(value, workload->q_len, &workload->rest_q_len, error));
    return read_size(cross + 1, workload->kv_len, &workload->rest_kv_len, error);
}

static oa_status unknown_variant(oa_error *error) {
    return CLI_BAD_INPUT(error,
                         "the variants are causal, window=N, documents, sparse=N, dense-mask, "
                         "softcap=X, softcap-expr=X, alibi, alibi-expr, dtype=TYPE, q=f32, "
                         "out=f32, token-major, kv=TYPE, k=TYPE, v=TYPE, page=N, lens, packed, "
                         "rest=LQxLKV, latent=DV, invariant, backward, backward=dq, "
                         "backward=dkv and atomics");
}

static oa_status apply_switch(bench_workload *workload, const char *name, oa_error *error) {
    if (is(name, "causal")) {
        return set_mask(workload, BENCH_MASK_CAUSAL, error);
    }
    if (is(name, "documents")) {
        return set_mask(workload, BENCH_MASK_DOCUMENTS, error);
    }
    if (is(name, "alibi") || is(name, "alibi-expr")) {
        workload->alibi = true;
        workload->as_expression = !is(name, "alibi");
        return set_mask(workload, BENCH_MASK_CAUSAL, error);
    }
    if (is(name, "lens")) {
        workload->device_lengths = true;
    } else if (is(name, "packed")) {
        workload->packed = true;
    } else if (is(name, "token-major")) {
        workload->token_major = true;
    } else if (is(name, "dense-mask")) {
        workload->dense_mask = true;
    } else if (is(name, "invariant")) {
        workload->batch_invariant = true;
    } else if (is(name, "backward")) {
        workload->backward = BENCH_BACKWARD_ALL;
    } else if (is(name, "atomics")) {
        workload->atomics = true;
    } else {
        return unknown_variant(error);
    }
    return OA_OK;
}

static oa_status apply_value(bench_workload *workload, const char *name, char *value,
                             oa_error *error) {
    if (is(name, "window") || is(name, "sparse")) {
        CLI_TRY(read_size(value, OA_MAX_LENGTH, &workload->window, error));
        return set_mask(workload, is(name, "window") ? BENCH_MASK_WINDOW : BENCH_MASK_SPARSE,
                        error);
    }
    if (is(name, "dtype")) {
        workload->has_own_dtype = true;
        return cli_parse_dtype(value, &workload->dtype, error);
    }
    if ((is(name, "q") || is(name, "out")) && is(value, "f32")) {
        *(is(name, "q") ? &workload->wide_q : &workload->wide_out) = true;
        return OA_OK;
    }
    if (is(name, "softcap") || is(name, "softcap-expr")) {
        workload->as_expression = !is(name, "softcap");
        return set_softcap(workload, value, error);
    }
    if (is(name, "kv")) {
        CLI_TRY(cli_parse_kv_dtype(value, &workload->k_dtype, error));
        workload->v_dtype = workload->k_dtype;
        return OA_OK;
    }
    if (is(name, "k") || is(name, "v")) {
        return cli_parse_kv_dtype(value, is(name, "k") ? &workload->k_dtype : &workload->v_dtype,
                                  error);
    }
    if (is(name, "page")) {
        return cli_parse_page_size(value, &workload->page_size, error);
    }
    if (is(name, "latent")) {
        workload->latent = true;
        return read_size(value, workload->dim, &workload->v_dim, error);
    }
    if (is(name, "backward") && (is(value, "dq") || is(value, "dkv"))) {
        workload->backward = is(value, "dq") ? BENCH_BACKWARD_DQ : BENCH_BACKWARD_DKV;
        return OA_OK;
    }
    return is(name, "rest") ? set_rest(workload, value, error) : unknown_variant(error);
}

static oa_status apply_variants(bench_workload *workload, const char *text, oa_error *error) {
    while (*text != '\0') {
        const size_t length = strcspn(text, ",");
        if (length >= VARIANT_BYTES) {
            return unknown_variant(error);
        }
        char name[VARIANT_BYTES] = {0};
        memcpy(name, text, length);
        char *equals = strchr(name, '=');
        if (equals) {
            *equals = '\0';
        }
        const oa_status status = equals ? apply_value(workload, name, equals + 1, error)
                                        : apply_switch(workload, name, error);
        if (status != OA_OK) {
            return cli_add_context(error, "%.*s", (int)length, text);
        }
        text += length + (text[length] == ',');
    }
    return OA_OK;
}

static oa_status parse_shape(const char *shape, bench_workload *workload, oa_error *error) {
    int32_t sizes[6];
    const char *variants = NULL;
    CLI_TRY(cli_read_integers(shape, 6, 1, OA_MAX_LENGTH, sizes, &variants, error));
    *workload = (bench_workload){.batch = sizes[0], .q_heads = sizes[1], .kv_heads = sizes[2]};
    workload->q_len = workload->rest_q_len = sizes[3];
    workload->kv_len = workload->rest_kv_len = sizes[4];
    workload->dim = workload->v_dim = sizes[5];
    workload->dtype = OA_F16;
    return apply_variants(workload, variants, error);
}

static oa_status parse_name(const char *text, bench_workload *workload, oa_error *error) {
    const size_t length = strcspn(text, ",");
    for (size_t i = 0; i < CLI_COUNT(standard_workloads); i++) {
        const standard_workload *standard = &standard_workloads[i];
        if (strlen(standard->name) == length && strncmp(text, standard->name, length) == 0) {
            CLI_TRY(parse_shape(standard->shape, workload, error));
            const bool has_variants = text[length] == ',';
            workload->baseline = has_variants ? standard->name : standard->baseline;
            return apply_variants(workload, text + length + has_variants, error);
        }
    }
    return CLI_BAD_INPUT(error, "no such workload; --list shows them");
}

static oa_status check_blocks(oa_dtype dtype, int32_t dim, oa_error *error) {
    if (cli_has_blocks(dtype) && dim % CLI_BLOCK_ELEMENTS != 0) {
        return CLI_BAD_INPUT(error, "the head size %d is not a multiple of %d, as %s needs", dim,
                             CLI_BLOCK_ELEMENTS, oa_dtype_name(dtype));
    }
    return OA_OK;
}

static bool is_quantised(oa_dtype dtype) { return dtype == OA_F8_E4M3 || cli_has_blocks(dtype); }

static oa_status check_backward(const bench_workload *workload, oa_error *error) {
    if (!bench_is_backward(workload)) {
        return workload->atomics ? CLI_BAD_INPUT(error, "atomics needs backward") : OA_OK;
    }
    if (workload->page_size > 0 || is_quantised(workload->k_dtype) ||
        is_quantised(workload->v_dtype)) {
        return CLI_BAD_INPUT(error, "backward takes no paged or quantised cache");
    }
    return OA_OK;
}

static oa_status check_workload(const bench_workload *workload, oa_error *error) {
    if (workload->q_heads % workload->kv_heads != 0) {
        return CLI_BAD_INPUT(error, "%d query heads are not a multiple of %d KV heads",
                             workload->q_heads, workload->kv_heads);
    }
    if (workload->dim > OA_MAX_HEAD_DIM) {
        return CLI_BAD_INPUT(error, "the head size %d is above %d", workload->dim, OA_MAX_HEAD_DIM);
    }
    const double keys = (double)workload->kv_len + workload->page_size;
    const double tokens = (double)workload->q_heads * workload->q_len + workload->kv_heads * keys;
    if (tokens * workload->batch * workload->dim > max_elements) {
        return CLI_BAD_INPUT(error, "Q and K would have more than %g elements", max_elements);
    }
    if (workload->dense_mask && workload->kv_len > BENCH_MAX_DENSE_MASK_KEYS) {
        return CLI_BAD_INPUT(error, "a dense mask may have %d keys", BENCH_MAX_DENSE_MASK_KEYS);
    }
    const bench_sequence totals = bench_sequence_at(workload, workload->batch);
    if ((workload->packed || workload->page_size > 0) &&
        (totals.rows_before > OA_MAX_LENGTH || totals.keys_before > OA_MAX_LENGTH)) {
        return CLI_BAD_INPUT(error, "a packed or paged batch may have %d tokens", OA_MAX_LENGTH);
    }
    if (bench_needs_mask(workload) && !bench_is_uniform(workload)) {
        return CLI_BAD_INPUT(error, "rest does not combine with a mask other than causal");
    }
    if (workload->latent && workload->v_dtype != OA_DTYPE_NONE &&
        workload->v_dtype != workload->k_dtype) {
        return CLI_BAD_INPUT(error, "a latent V is a view of K, so it has K's type");
    }
    CLI_TRY(check_backward(workload, error));
    CLI_TRY(check_blocks(bench_k_dtype(workload), workload->dim, error));
    return check_blocks(bench_v_dtype(workload), workload->v_dim, error);
}

oa_status bench_workload_parse(const char *text, bench_workload *workload, oa_error *error) {
    CLI_TRY(isalpha((unsigned char)text[0]) ? parse_name(text, workload, error)
                                            : parse_shape(text, workload, error));
    workload->name = text;
    workload->packed |= workload->rest_q_len != workload->q_len;
    const bool has_kv_starts = workload->packed && workload->page_size == 0;
    workload->device_lengths |= workload->rest_kv_len != workload->kv_len && !has_kv_starts;
    return check_workload(workload, error);
}
