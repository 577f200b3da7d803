/* What the core asks of a backend. The core has checked everything that it passes down. */
#ifndef OA_BACKEND_H
#define OA_BACKEND_H

#include "cache.h"
#include "expr/score.h"
#include "omniattn/omniattn.h"
#include "platform.h"

typedef int32_t oa_i32;
typedef uint32_t oa_u32;
typedef uint64_t oa_u64;
typedef float oa_f32;

typedef struct oa_arguments {
#define OA_ARGUMENT(type, name) oa_##type name;
#include "arguments.def"
#undef OA_ARGUMENT
    oa_u32 score_words[OA_SCORE_WORDS]; /* a kernel takes as many as its expression has */
} oa_arguments;

/* An entry of arguments.def's item_list. All its values are in range. */
typedef struct oa_listed_tile {
    oa_u32 sequence;
    oa_u32 row_tile;
    oa_i32 q_first; /* where row 0 lies on the token axis of Q and the results; 0 unless packed */
    oa_i32 q_len;
    oa_i32 kv_first; /* 0 without kv_starts */
    oa_i32 kv_len;
    oa_u32 part_and_parts; /* part | parts << 16 */
    oa_u32 first_slot;     /* for a tile of keys, the sequence's room: its slots from kv_first */
} oa_listed_tile;

/* The argument blocks of utilities, and the structs within them. */
#define OA_ARGUMENT(type, name) oa_##type name;
/* clang-format off */
#define BEGIN_STRUCT(name) typedef struct oa_##name {
#define END_STRUCT(name) } oa_##name;
/* clang-format on */
#include "utilities/structs.def"
typedef struct oa_mask_arguments {
#include "utilities/mask_arguments.def"
} oa_mask_arguments;
typedef struct oa_schedule_arguments {
#include "utilities/schedule_arguments.def"
} oa_schedule_arguments;
typedef struct oa_merge_splits_arguments {
#include "utilities/merge_splits_arguments.def"
} oa_merge_splits_arguments;
typedef struct oa_kv_append_arguments {
#include "utilities/kv_append_arguments.def"
} oa_kv_append_arguments;
typedef struct oa_merge_arguments {
#include "utilities/merge_arguments.def"
} oa_merge_arguments;
typedef struct oa_row_terms_arguments {
#include "utilities/row_terms_arguments.def"
} oa_row_terms_arguments;
typedef struct oa_sink_gradients_arguments {
#include "utilities/sink_gradients_arguments.def"
} oa_sink_gradients_arguments;
typedef struct oa_query_gradients_arguments {
#include "utilities/query_gradients_arguments.def"
} oa_query_gradients_arguments;
typedef struct oa_zero_arguments {
#include "utilities/zero_arguments.def"
} oa_zero_arguments;
typedef struct oa_mask_columns_arguments {
#include "utilities/mask_columns_arguments.def"
} oa_mask_columns_arguments;
#undef BEGIN_STRUCT
#undef END_STRUCT
#undef OA_ARGUMENT

typedef enum oa_gradients { OA_NO_GRADIENTS, OA_QUERY_GRADIENTS, OA_KEY_GRADIENTS } oa_gradients;

/* The part of a plan that compiled code depends on. Heads, causal and window are arguments instead.
 * All fields have four bytes, so that equal structures compare equal as bytes. */
typedef struct oa_structure {
    oa_dtype q_dtype;
    oa_dtype k_dtype;
    oa_dtype v_dtype;
    oa_dtype out_dtype;
    oa_dtype compute_dtype;
    int32_t qk_dim;
    int32_t v_dim;
    int32_t alignment;
    int32_t softcap;
    int32_t mask_block_q; /* 0 without a mask */
    int32_t mask_block_kv;
    int32_t alibi;
    oa_dtype bias_dtype; /* OA_DTYPE_NONE without a bias */
    int32_t sinks;
    int32_t dropout;
    int32_t mask_by_position;
    int32_t score;  /* whether there is an expression; the program has it */
    int32_t decode; /* heads share a tile, and keys may be split */
    int32_t packed;
    int32_t page_size; /* 0 without pages */
    int32_t ring;
    oa_gradients backward;
    oa_dtype grad_dtype;   /* OA_DTYPE_NONE gives each gradient its input's */
    int32_t bias_gradient; /* only with OA_QUERY_GRADIENTS */
} oa_structure;

typedef struct oa_mask_summary {
    double keys_of_a_row; /* visible, on average */
    double partial_share; /* of the blocks that are not absent */
    double span_of_a_row; /* in keys, from its first block to its last, on average */
} oa_mask_summary;

/* What a kernel may consider when it chooses its settings. Typical sizes are 0 if unknown. */
typedef struct oa_problem {
    oa_structure structure;
    int32_t q_heads;
    int32_t kv_heads;
    bool causal;
    bool window;
    bool batch_invariant;
    bool atomics;
    bool broadcast_atomics;
    int64_t typical_batch;
    int64_t typical_q_len;
    int64_t typical_kv_len;
    oa_mask_summary typical_mask;
} oa_problem;

/* The rows that a decode tile should hold: a KV head's query heads, for each token. */
static inline int64_t oa_problem_decode_rows(const oa_problem *problem) {
    const int64_t tokens = problem->typical_q_len;
    return problem->q_heads / problem->kv_heads *
           (tokens >= 1 && tokens <= OA_MAX_DECODE_ROWS ? tokens : 1);
}

/* Every kernel's settings start with its tile; its own follow from OA_FIRST_OWN_SETTING. */
enum { OA_TILE_Q, OA_TILE_KV, OA_FIRST_OWN_SETTING, OA_MAX_SETTINGS = 16 };
enum { OA_UNSET = -1 };

typedef struct oa_settings {
    int32_t value[OA_MAX_SETTINGS];
} oa_settings;

static inline void oa_setting_default(oa_settings *settings, int index, int32_t value) {
    if (settings->value[index] == OA_UNSET) {
        settings->value[index] = value;
    }
}

/* False, with nothing changed, if the caller gave the setting or it is at its least. */
static inline bool oa_setting_halve(const oa_settings *given, int index, int32_t least,
                                    oa_settings *settings) {
    if (given->value[index] != OA_UNSET || settings->value[index] <= least) {
        return false;
    }
    settings->value[index] /= 2;
    return true;
}

/* The kernels other than attention, numbered as in utilities/utilities.def. To a backend they are
 * one kernel, whose own settings pick one and its type. Their programs have no structure. */
typedef enum oa_utility {
    OA_MASK_FROM_DENSE = 0,
    OA_MASK_FROM_KINDS = 1,
    OA_MASK_FROM_RANGES = 2,
    OA_SCHEDULE = 3,
    OA_MERGE_SPLITS = 4,
    OA_KV_APPEND = 5,
    OA_MERGE = 6,
    OA_ROW_TERMS = 7,
    OA_SINK_GRADIENTS = 8,
    OA_ZERO = 9,
    OA_MASK_COLUMNS = 10,
    OA_QUERY_GRADIENTS_OF_SUMS = 11, /* only for a backend that has a kernel that sums dq */
    OA_UTILITY_COUNT
} oa_utility;
enum { OA_UTILITY = OA_FIRST_OWN_SETTING, OA_UTILITY_DTYPE };
enum { OA_UTILITY_THREADS = 128, OA_UTILITY_ROWS = 8 /* of a workgroup; see utilities/rows.def */ };

typedef struct oa_kernel oa_kernel;

/* One compiled instantiation of a kernel. The device keeps it until it closes. */
typedef struct oa_program {
    const oa_kernel *kernel;
    oa_structure structure;
    oa_settings settings;
    oa_score *score; /* its own, or NULL */
    bool is_trial;   /* of tuning, whose code the cache need not keep */
    /* Set by compile. */
    void *native;
    uint32_t resident_groups; /* workgroups that loop over items, or 0 for a workgroup per item */
    uint32_t busy_groups;     /* for decode: the workgroups that the device runs at once */
    struct oa_program *next;
} oa_program;

typedef enum oa_summing {
    OA_NO_SUMS = 0,
    OA_SUMS_IN_ANY_ORDER = 1, /* only in a plan with atomics */
    OA_SUMS_IN_ORDER = 2      /* of key tiles; the program draws every item from item_counter */
} oa_summing;

struct oa_kernel {
    const char *name;
    const char *const *own_settings; /* their names, ending in NULL */
    const char *tuned_settings;      /* what oa_tune tries, as "tile_q=64|128,stages=2|3" */
    bool decodes;                    /* it can be the base of the decode pass */
    bool has_matrix_units;           /* so the own queue may give a submit more of its work */
    const char *opt_in_reason;       /* if given, it runs only when a plan names it */
    /* NULL, or gives a smaller tuned_settings where the rest cannot win, and otherwise NULL. */
    const char *(*narrow_tuning)(const oa_problem *problem);
    /* NULL, or fails with OA_ERROR_UNSUPPORTED and the reason if the device can never run this. */
    oa_status (*available)(const oa_device *device, oa_error *reason);
    /* NULL, or learns from the device what configure needs for this structure. Runs before every
     * configure, under the device's compile lock, so it must remember what it has done. */
    oa_status (*prepare)(oa_device *device, const oa_structure *structure, oa_error *error);
    /* A pure function. Fills the settings that are OA_UNSET and checks the rest, or declines the
     * problem with OA_ERROR_UNSUPPORTED and the reason. With a mask, tiles must divide its blocks.
     */
    oa_status (*configure)(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason);
    /* Runs under the device's compile lock. */
    oa_status (*compile)(oa_device *device, oa_program *program, oa_error *error);
    /* NULL, or how OA_KEY_GRADIENTS adds to query_sums with these settings. */
    oa_summing (*summing)(const oa_settings *settings);
};

static inline oa_status oa_kernel_available(const oa_kernel *kernel, const oa_device *device,
                                            oa_error *reason) {
    return kernel->available != NULL ? kernel->available(device, reason) : OA_OK;
}

static inline oa_summing oa_program_summing(const oa_program *program) {
    const oa_kernel *kernel = program->kernel;
    return kernel->summing != NULL ? kernel->summing(&program->settings) : OA_NO_SUMS;
}

static inline bool oa_program_sums_dq(const oa_program *program) {
    return oa_program_summing(program) != OA_NO_SUMS;
}

enum { OA_MAX_DISPATCHES = 6, OA_MAX_ATTENTION_DISPATCHES = 2 }; /* of one call */

typedef struct oa_dispatch {
    const oa_program *program;
    uint32_t groups;        /* at least 1 */
    uint32_t utility_bytes; /* the size of a utility's arguments; 0 for attention */
    bool is_independent;    /* of the dispatch before it, so that the two may overlap */
    bool continues_call;    /* of the dispatch before it, with which it shares a workspace */
    uint64_t item_scores;   /* the most that one item computes; 0 for a utility */
    oa_workspace workspace; /* the device's reserved_workspace_bytes come first */
    union {
        oa_arguments arguments;
        oa_mask_arguments mask_arguments;
        oa_schedule_arguments schedule_arguments;
        oa_merge_splits_arguments merge_splits_arguments;
        oa_kv_append_arguments kv_append_arguments;
        oa_merge_arguments merge_arguments;
        oa_row_terms_arguments row_terms_arguments;
        oa_sink_gradients_arguments sink_gradients_arguments;
        oa_query_gradients_arguments query_gradients_arguments;
        oa_zero_arguments zero_arguments;
        oa_mask_columns_arguments mask_columns_arguments;
    };
} oa_dispatch;

struct oa_buffer {
    oa_device *device;
    oa_workspace memory; /* `bytes` is set by the core, the rest by allocate */
    void *native;
};

typedef struct oa_backend_table {
    oa_backend id;
    oa_target_kind native_target;    /* what record takes; OA_TARGET_OWN_QUEUE if there is none */
    uint32_t cache_kind;             /* of the code that it compiles at run time, or 0 */
    const oa_kernel *const *kernels; /* fastest first, ending in NULL */
    const oa_kernel *const *backward_kernels; /* likewise; each does both oa_gradients */
    const oa_kernel *utility;                 /* needs only a name and compile */

    /* Reads device->desc and fills the fields marked below. Close follows a failed open too.
     * `borrowed` is NULL, or what the backend gave oa_device_open_on. */
    oa_status (*open)(oa_device *device, const void *borrowed, oa_error *error);
    void (*close)(oa_device *device);
    void (*release_program)(oa_device *device, oa_program *program);

    /* Never called for 0 bytes. */
    oa_status (*allocate)(oa_buffer *buffer, oa_error *error);
    void (*release_buffer)(oa_buffer *buffer);

    /* These three use the own queue: they run under the queue lock and wait for completion.
     * Submit gets one dispatch or more; `seconds` may be NULL. */
    oa_status (*upload)(oa_buffer *buffer, uint64_t offset, const void *from, size_t bytes,
                        oa_error *error);
    oa_status (*download)(const oa_buffer *buffer, uint64_t offset, void *to, size_t bytes,
                          oa_error *error);
    oa_status (*submit)(oa_device *device, const oa_dispatch *dispatches, size_t count,
                        double *seconds, oa_error *error);

    /* Appends to the application's command buffer or stream. Takes no lock and allocates nothing.
     */
    oa_status (*record)(oa_device *device, void *native_target, const oa_dispatch *dispatches,
                        size_t count, oa_error *error);
} oa_backend_table;

enum { OA_MAX_KERNELS = 8 };

/* Half a second at 20 GFLOP/s, a tenth of what `portable` does on a multiprocessor of an H100. */
#define OA_SAFE_FLOPS_OF_A_PROCESSOR UINT64_C(10000000000)

struct oa_device {
    const oa_backend_table *backend;
    oa_device_desc desc;

    /* Set by the backend's open. */
    void *native;
    char name[256];
    char driver[256];
    uint32_t driver_version;
    uint64_t memory_bytes;
    uint64_t cache_bytes;              /* of the last-level cache; 0 if unknown */
    uint32_t shared_bytes;             /* the core lowers it to desc.max_shared_bytes afterwards */
    uint32_t reserved_workspace_bytes; /* for the backend's own use; a multiple of 16 */
    /* What it surely does in half a second with no matrix units; 0 if it has no watchdog. */
    uint64_t safe_submit_flops;
    bool is_software;
    oa_flag lost; /* raised by the backend whenever it finds out */

    /* The core's. Whoever needs both locks takes the compile lock first. */
    oa_mutex compile_lock;
    oa_mutex queue_lock;
    oa_program *programs;
    oa_cache cache;
    oa_buffer *queue_workspace;
    const char *kernel_names[OA_MAX_KERNELS];
    int32_t kernel_count;
};

/* OA_ERROR_DEVICE_LOST once the device is, so that calls which reach no driver say so too. */
oa_status oa_device_check(const oa_device *device, oa_error *error);

/* Opens a device on handles that the application owns. `desc` is the caller's, and may be NULL. */
oa_status oa_device_open_on(const oa_backend_table *backend, const oa_device_desc *desc,
                            const void *borrowed, oa_device **device, oa_error *error);

extern const oa_backend_table oa_reference_backend;
extern const oa_backend_table oa_vulkan_backend;
extern const oa_backend_table oa_cuda_backend;

#endif
