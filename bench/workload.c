#include "workload.h"

#include <math.h>
#include <string.h>

#include "options.h"

/* clang-format off */
const bench_workload bench_standard_workloads[] = {
    /* name           B   Hq  Hkv Lq     Lkv    D */
    {"dense-d128",    4,  16, 16, 4096,  4096,  128},
    {"causal-d128",   4,  16, 16, 4096,  4096,  128, BENCH_MASK_CAUSAL},
    {"dense-d64",     4,  32, 32, 4096,  4096,  64},
    {"dense-d256",    4,  8,  8,  4096,  4096,  256},
    {"causal-gqa-8k", 1,  32, 8,  8192,  8192,  128, BENCH_MASK_CAUSAL},
    {"append",        1,  32, 8,  512,   1664,  128, BENCH_MASK_CAUSAL},
    {"window",        1,  16, 16, 16384, 16384, 128, BENCH_MASK_WINDOW, .window = 1024},
    {"documents",     1,  16, 16, 16384, 16384, 128, BENCH_MASK_DOCUMENTS},
    {"softcap",       4,  16, 16, 4096,  4096,  128, BENCH_MASK_CAUSAL, .softcap = 30},
    {"softcap-expr",  4,  16, 16, 4096,  4096,  128, BENCH_MASK_CAUSAL, .softcap = 30,
     .as_expression = true},
    {"alibi",         4,  16, 16, 4096,  4096,  128, BENCH_MASK_CAUSAL, .alibi = true},
    {"alibi-expr",    4,  16, 16, 4096,  4096,  128, BENCH_MASK_CAUSAL, .alibi = true,
     .as_expression = true},
    {"decode-b1-32k", 1,  32, 8,  1,     32768, 128},
    {"decode-b32-4k", 32, 32, 8,  1,     4096,  128},
};
/* clang-format on */
const size_t bench_standard_workload_count = CLI_COUNT(bench_standard_workloads);

/* Other key lengths divide in the same proportions. */
static const int32_t document_lengths[BENCH_DOCUMENTS] = {3000, 517,  4099, 1200,
                                                          77,   2500, 3991, 1000};
enum { DOCUMENT_TOTAL = 16384 };

/* More than any device holds, and small enough that no count of bytes overflows. */
static const double max_elements = 0x1p40;

oa_status bench_workload_from_name(const char *name, bench_workload *workload, oa_error *error) {
    for (size_t i = 0; i < bench_standard_workload_count; i++) {
        if (strcmp(name, bench_standard_workloads[i].name) == 0) {
            *workload = bench_standard_workloads[i];
            return OA_OK;
        }
    }
    return CLI_BAD_INPUT(error, "no such workload; --list shows them");
}

static const char *after_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static oa_status parse_variant(const char *variant, bench_workload *workload, oa_error *error) {
    const char *window = after_prefix(variant, "window=");
    workload->as_expression =
        after_prefix(variant, "softcap-expr=") || strcmp(variant, "alibi-expr") == 0;
    workload->alibi = strcmp(variant, workload->as_expression ? "alibi-expr" : "alibi") == 0;
    const char *softcap =
        after_prefix(variant, workload->as_expression ? "softcap-expr=" : "softcap=");
    if (window) {
        workload->mask = BENCH_MASK_WINDOW;
        return cli_read_integers(window, 1, 1, OA_MAX_LENGTH, &workload->window, NULL, error);
    }
    if (softcap) {
        oa_optional_f32 cap = {0};
        CLI_TRY(cli_parse_f32(softcap, &cap, error));
        workload->mask = BENCH_MASK_CAUSAL;
        workload->softcap = cap.value;
        return cap.value > 0 ? OA_OK : CLI_BAD_INPUT(error, "the soft cap must be positive");
    }
    if (workload->alibi || strcmp(variant, "causal") == 0) {
        workload->mask = BENCH_MASK_CAUSAL;
    } else if (strcmp(variant, "documents") == 0) {
        workload->mask = BENCH_MASK_DOCUMENTS;
    } else if (*variant != '\0') {
        return CLI_BAD_INPUT(error,
                             "the variants are causal, window=N, documents, softcap=X, "
                             "softcap-expr=X, alibi and alibi-expr");
    }
    return OA_OK;
}

oa_status bench_workload_from_shape(const char *shape, bench_workload *workload, oa_error *error) {
    int32_t sizes[6];
    const char *variant = NULL;
    CLI_TRY(cli_read_integers(shape, 6, 1, OA_MAX_LENGTH, sizes, &variant, error));
    *workload = (bench_workload){shape, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5]};
    if (workload->q_heads % workload->kv_heads != 0) {
        return CLI_BAD_INPUT(error, "%d query heads are not a multiple of %d KV heads",
                             workload->q_heads, workload->kv_heads);
    }
    if (workload->dim > OA_MAX_HEAD_DIM) {
        return CLI_BAD_INPUT(error, "the head size %d is above %d", workload->dim, OA_MAX_HEAD_DIM);
    }
    const double tokens =
        (double)workload->q_heads * workload->q_len + (double)workload->kv_heads * workload->kv_len;
    if (tokens * workload->batch * workload->dim > max_elements) {
        return CLI_BAD_INPUT(error, "Q and K would have more than %g elements", max_elements);
    }
    return parse_variant(variant, workload, error);
}

const char *bench_mask_name(bench_mask mask) {
    static const char *const names[] = {"none", "causal", "window", "documents"};
    return names[mask];
}

bool bench_has_block_mask(const bench_workload *workload) {
    return workload->mask == BENCH_MASK_WINDOW || workload->mask == BENCH_MASK_DOCUMENTS;
}

float bench_alibi_slope(const bench_workload *workload, int64_t head) {
    return (float)exp2(-8.0 * (double)(head % workload->q_heads + 1) / workload->q_heads);
}

int32_t bench_document_start(const bench_workload *workload, int document) {
    int64_t start = 0;
    for (int i = 0; i < document; i++) {
        start += document_lengths[i];
    }
    return (int32_t)(start * workload->kv_len / DOCUMENT_TOTAL);
}

bench_keys bench_visible_keys(const bench_workload *workload, int32_t row) {
    const int32_t position = row + workload->kv_len - workload->q_len;
    if (workload->mask == BENCH_MASK_NONE) {
        return (bench_keys){0, workload->kv_len};
    }
    if (position < 0) {
        return (bench_keys){0, 0};
    }
    bench_keys keys = {0, position + 1};
    if (workload->mask == BENCH_MASK_WINDOW && keys.end > workload->window) {
        keys.begin = keys.end - workload->window;
    }
    if (workload->mask == BENCH_MASK_DOCUMENTS) {
        for (int document = 1; bench_document_start(workload, document) <= position; document++) {
            keys.begin = bench_document_start(workload, document);
        }
    }
    return keys;
}

double bench_flops(const bench_workload *workload) {
    int64_t visible = 0;
    for (int32_t row = 0; row < workload->q_len; row++) {
        const bench_keys keys = bench_visible_keys(workload, row);
        visible += keys.end - keys.begin;
    }
    return 4.0 * workload->dim * (double)visible * workload->batch * workload->q_heads;
}

uint64_t bench_row_count(const bench_workload *workload) {
    return (uint64_t)((int64_t)workload->batch * workload->q_heads * workload->q_len);
}

uint64_t bench_q_elements(const bench_workload *workload) {
    return bench_row_count(workload) * (uint64_t)workload->dim;
}

uint64_t bench_k_elements(const bench_workload *workload) {
    return (uint64_t)((int64_t)workload->batch * workload->kv_heads * workload->kv_len *
                      workload->dim);
}

int bench_cache_count(const bench_workload *workload) {
    return workload->q_len == 1 ? BENCH_MAX_CACHES : 1;
}
