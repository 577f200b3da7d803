/* omniattn: attention on any GPU. docs/contract.md defines what a call computes.
 *
 * Rules for the whole API:
 * - A function that can fail returns a status and, if `error` is not NULL, fills it on failure.
 *   A failed call has recorded nothing, and has set any handle it was to create to NULL.
 * - A struct whose first field is `size` may gain fields at its end. Start it with its OA_...()
 *   macro. Zero means default. C++ needs the fields named in declaration order.
 * - Descriptors, and what they point to on the host, need only last for the call.
 * - Destroying NULL does nothing. Destroy what was made from a device before closing it.
 * - Any thread may call any function, but only one at a time may use a given recording.
 * - Nothing aborts, prints, starts a thread or writes a file, and devices share no state.
 */
#ifndef OMNIATTN_OMNIATTN_H
#define OMNIATTN_OMNIATTN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(_WIN32)
#define OA_API __attribute__((visibility("default")))
#else
#define OA_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define OA_VERSION_MAJOR 0
#define OA_VERSION_MINOR 1
#define OA_VERSION_PATCH 0

#define OA_MAX_HEAD_DIM 576
#define OA_MAX_LENGTH (1 << 29) /* tokens in a sequence, or in a packed batch */
#define OA_MAX_DECODE_ROWS 16   /* a sequence with more rows takes the prefill pass */
#define OA_MAX_KV_SPLITS 1024
#define OA_MAX_MERGE_PARTS 8

/* The version of the library that is linked, as "major.minor.patch". */
OA_API const char *oa_version(void);

/* ---- Errors ---- */

typedef enum oa_status {
    OA_OK = 0,
    OA_ERROR_INVALID_ARGUMENT = 1, /* wrong on every device */
    OA_ERROR_UNSUPPORTED = 2,      /* legal, but this device, kernel or build cannot do it */
    OA_ERROR_NO_DEVICE = 3,        /* no such device, or no driver for it */
    OA_ERROR_OUT_OF_HOST_MEMORY = 4,
    OA_ERROR_OUT_OF_DEVICE_MEMORY = 5,
    OA_ERROR_COMPILE = 6,       /* the driver or compiler rejected a kernel */
    OA_ERROR_DRIVER = 7,        /* any other failure below the library */
    OA_ERROR_DEVICE_LOST = 8,   /* only destroying objects and closing the device still work */
    OA_ERROR_OVER_BUDGET = 9,   /* needs more memory than a max_bytes field allows */
    OA_ERROR_DAMAGED_DATA = 10, /* stored bytes are cut short, altered or of another kind */
    OA_ERROR_NOT_CACHED = 11    /* a kernel needs compiling, and the device is cached_only */
} oa_status;

typedef struct oa_error {
    oa_status status;
    char message[1020]; /* names the field, its value and the limit; always terminated */
} oa_error;

/* The enumerator's name, such as "OA_ERROR_UNSUPPORTED". Never NULL. */
OA_API const char *oa_status_name(oa_status status);

/* ---- Host memory ---- */

/* Give both functions or, for malloc and free, neither. They may run on any thread that is inside
 * the library, on several at once, and until all that was made with them is destroyed. Drivers and
 * compilers allocate for themselves. This struct never grows. */
typedef struct oa_allocator {
    void *(*allocate)(void *user, size_t bytes); /* aligned to 16, or NULL; `bytes` is never 0 */
    void (*release)(void *user, void *memory, size_t bytes); /* with the bytes it was asked for */
    void *user;
} oa_allocator;

/* ---- Tensors ---- */

/* Q, K, V and the output are OA_F32, OA_F16 or OA_BF16. K and V may also be OA_F8_E4M3, OA_Q8_0 or
 * OA_Q4_0. The last stride of a tensor of blocks is the bytes of one block. */
typedef enum oa_dtype {
    OA_DTYPE_NONE = 0, /* an absent tensor, or a descriptor's default */
    OA_F32 = 1,
    OA_F16 = 2,
    OA_BF16 = 3,
    OA_F64 = 4,
    OA_F8_E4M3 = 5,
    OA_Q8_0 = 6, /* ggml's blocks of 32 elements in 34 bytes */
    OA_Q4_0 = 7, /* ggml's blocks of 32 elements in 18 bytes */
    OA_BOOL = 8, /* one byte; any value but 0 is true */
    OA_I8 = 9,
    OA_U8 = 10,
    OA_I16 = 11,
    OA_U16 = 12,
    OA_I32 = 13,
    OA_U32 = 14,
    OA_I64 = 15,
    OA_U64 = 16
} oa_dtype;

/* The lower-case name, such as "bf16". Never NULL. */
OA_API const char *oa_dtype_name(oa_dtype dtype);

/* Bytes in `count` adjacent elements, rounded up to whole blocks. 0 for an unknown dtype, and
 * UINT64_MAX on overflow. */
OA_API uint64_t oa_dtype_bytes(oa_dtype dtype, uint64_t count);

/* Converts `count` adjacent host elements among OA_F64, OA_F32, OA_F16, OA_BF16 and OA_F8_E4M3,
 * rounding once, to nearest even; OA_F8_E4M3 saturates at 448. With a `count` that is a multiple of
 * 32, either type may also be OA_Q8_0 or OA_Q4_0, whose bytes are those of ggml's reference
 * quantisers. The arrays need no alignment and must not overlap. */
OA_API oa_status oa_convert(void *to, oa_dtype to_dtype, const void *from, oa_dtype from_dtype,
                            size_t count, oa_error *error);

/* Memory that the caller owns. The address is a Vulkan device address, a CUDA pointer or, for the
 * reference device and for mask builders, a host pointer. */
typedef struct oa_range {
    uint64_t address;
    uint64_t bytes; /* available at the address; nothing beyond is touched */
} oa_range;

/* A strided view of a range. One that is all zero is absent. This struct never grows. */
typedef struct oa_tensor {
    uint64_t address;
    uint64_t bytes;
    oa_dtype dtype;
    int32_t rank;       /* 0 to 4: the entries of shape and strides in use, outermost first */
    int64_t shape[4];   /* in elements */
    int64_t strides[4]; /* in bytes; never negative; 0 repeats an input along the axis */
} oa_tensor;

OA_API oa_range oa_host_range(const void *pointer, size_t bytes);

/* Contiguous row-major tensors at the start of `memory`. They are checked where they are used. */
OA_API oa_tensor oa_tensor_1d(oa_range memory, oa_dtype dtype, int64_t count);
OA_API oa_tensor oa_tensor_2d(oa_range memory, oa_dtype dtype, int64_t rows, int64_t columns);
OA_API oa_tensor oa_tensor_3d(oa_range memory, oa_dtype dtype, int64_t batch, int64_t heads,
                              int64_t tokens);
OA_API oa_tensor oa_tensor_4d(oa_range memory, oa_dtype dtype, int64_t batch, int64_t heads,
                              int64_t tokens, int64_t dim);

/* For values where zero is legal: `.scale = OA_GIVEN(0.5f)`. These structs never grow. */
typedef struct oa_optional_f32 {
    float value;
    uint32_t given;
} oa_optional_f32;

typedef struct oa_optional_i32 {
    int32_t value;
    uint32_t given;
} oa_optional_i32;

/* clang-format off */
#define OA_GIVEN(value) {(value), 1}
#define OA_SIZED(type, ...) {.size = sizeof(type), __VA_ARGS__}
/* clang-format on */

/* ---- Devices ---- */

typedef struct oa_device oa_device;

typedef enum oa_backend {
    OA_BACKEND_ANY = 0, /* CUDA if it is usable, or else Vulkan; never the reference */
    OA_BACKEND_VULKAN = 1,
    OA_BACKEND_CUDA = 2,
    OA_BACKEND_REFERENCE = 3 /* the contract in f64 on the host: slow, for checking */
} oa_backend;

/* "any", "vulkan", "cuda" or "reference". Never NULL. */
OA_API const char *oa_backend_name(oa_backend backend);

typedef enum oa_log_level { OA_LOG_INFO = 0, OA_LOG_WARNING = 1, OA_LOG_ERROR = 2 } oa_log_level;

/* May run on any thread that is inside the library, and must not call back into it. */
typedef void (*oa_log_fn)(void *user, oa_log_level level, const char *message);

typedef struct oa_device_desc {
    uint64_t size;
    oa_backend backend;
    int32_t index; /* within the backend. Vulkan lists discrete GPUs first and CPUs last. */
    /* Vulkan: runs under the validation layer with synchronization checks, and logs its findings.
     * Opening fails if the layer is missing. The other backends have no such layer. */
    bool validate;
    /* Uses no matrix units and never asks the driver about them: for drivers that get them wrong.
     */
    bool no_matrix_units;
    uint32_t max_shared_bytes; /* lowers the shared memory that a workgroup may use */
    oa_log_fn log;
    void *log_user;
    oa_allocator allocator; /* for the device and all that is made from it */
    /* Never loads glslang or NVRTC: what they would compile must come from oa_cache_import. */
    bool cached_only;
    /* The most work in one submit to the own queue, counted as max_part_flops is. By default, what
     * is safe under this device's watchdog. UINT64_MAX never divides a call. */
    uint64_t max_submit_flops;
} oa_device_desc;
#define OA_DEVICE_DESC(...) OA_SIZED(oa_device_desc, __VA_ARGS__)

/* The strings last as long as the device. */
typedef struct oa_device_info {
    uint64_t size;
    oa_backend backend;
    int32_t index;
    const char *name;
    const char *driver;
    uint64_t memory_bytes; /* 0 if unknown */
    uint32_t shared_bytes; /* that a workgroup may use */
    bool is_software;      /* runs on the host's processor */
    int32_t kernel_count;
    /* Those this device can run, fastest first. Some run only if a plan names them. */
    const char *const *kernels;
} oa_device_info;
#define OA_DEVICE_INFO() OA_SIZED(oa_device_info, )

/* A NULL `desc` opens the best GPU. To list devices, open index 0, 1, ... of a backend until
 * OA_ERROR_NO_DEVICE; a device that exists but cannot be used gives another status. */
OA_API oa_status oa_device_open(const oa_device_desc *desc, oa_device **device, oa_error *error);
OA_API oa_status oa_device_get_info(const oa_device *device, oa_device_info *info, oa_error *error);
OA_API void oa_device_close(oa_device *device);

/* ---- The cache: docs/cache.md gives the format ---- */

/* The first 8 bytes of a cache blob. */
#define OA_CACHE_MAGIC "\x89OACACH\n"

typedef enum oa_cache_contents {
    OA_CACHE_ALL = 0,
    OA_CACHE_CURRENT = 1 /* leaves out what was made for other versions of the library's kernels */
} oa_cache_contents;

/* Writes what the device has compiled, tuned and imported. `*bytes` gets their number, also when
 * `capacity` is too small; with `to` NULL nothing else is written. */
OA_API oa_status oa_cache_export(oa_device *device, oa_cache_contents contents, void *to,
                                 size_t capacity, size_t *bytes, oa_error *error);

/* Of one imported blob. */
typedef struct oa_cache_info {
    uint64_t size;
    uint64_t usable_entries;
    /* For another kind of device or version of the kernels: never used, but exported. */
    uint64_t foreign_entries;
} oa_cache_info;
#define OA_CACHE_INFO() OA_SIZED(oa_cache_info, )

/* Copies a blob's entries, for plans that are made afterwards. `from` is exactly one blob, at any
 * alignment: anything else gives OA_ERROR_DAMAGED_DATA, and a later version of the format
 * OA_ERROR_UNSUPPORTED. A failure changes nothing. `info` may be NULL.
 * A blob holds code that the GPU will run. Its checksum finds damage, and not forgery. */
OA_API oa_status oa_cache_import(oa_device *device, const void *from, size_t bytes,
                                 oa_cache_info *info, oa_error *error);

/* ---- Buffers: device memory for callers with no GPU code of their own ---- */

typedef struct oa_buffer oa_buffer;

/* Enough for any call that has no query of its own. */
#define OA_MIN_WORKSPACE_BYTES 16384

/* Scratch memory for a call, aligned to 16 bytes. Its contents never matter, and calls on one queue
 * may share it. This struct never grows. */
typedef struct oa_workspace {
    uint64_t address;
    uint64_t bytes;
    uint64_t native_buffer; /* Vulkan: the VkBuffer that holds the range; see omniattn/vulkan.h */
    uint64_t native_offset;
} oa_workspace;

/* The memory is aligned to 16 bytes or more and not initialised. `bytes` may be 0. */
OA_API oa_status oa_buffer_create(oa_device *device, uint64_t bytes, oa_buffer **buffer,
                                  oa_error *error);
OA_API void oa_buffer_destroy(oa_buffer *buffer);
OA_API oa_range oa_buffer_range(const oa_buffer *buffer);
OA_API oa_workspace oa_buffer_workspace(const oa_buffer *buffer);

/* Both run on the device's own queue and return when the copy is complete. */
OA_API oa_status oa_buffer_upload(oa_buffer *buffer, uint64_t offset, const void *from,
                                  size_t bytes, oa_error *error);
OA_API oa_status oa_buffer_download(const oa_buffer *buffer, uint64_t offset, void *to,
                                    size_t bytes, oa_error *error);

/* ---- Targets: where a call's work goes ---- */

typedef enum oa_target_kind {
    OA_TARGET_OWN_QUEUE = 0, /* the call returns when its results are complete */
    OA_TARGET_RECORDING = 1,
    OA_TARGET_VULKAN_COMMAND_BUFFER = 2, /* see omniattn/vulkan.h */
    OA_TARGET_CUDA_STREAM = 3            /* see omniattn/cuda.h */
} oa_target_kind;

/* A NULL target is the device's own queue. This struct never grows. */
typedef struct oa_target {
    oa_target_kind kind;
    void *handle;
} oa_target;

/* A list of calls to run, time and replay on the device's own queue. */
typedef struct oa_recording oa_recording;

OA_API oa_status oa_recording_create(oa_device *device, oa_recording **recording, oa_error *error);
OA_API void oa_recording_destroy(oa_recording *recording);
OA_API oa_target oa_recording_target(oa_recording *recording);

/* Runs the calls so far in order, each seeing the results of those before, and waits for them. The
 * memory they name must still exist. `seconds`, unless NULL, gets their time by the device's clock.
 */
OA_API oa_status oa_recording_run(oa_recording *recording, double *seconds, oa_error *error);

/* ---- Expressions: docs/expressions.md defines the language ---- */

#define OA_MAX_EXPR_BYTES 65536
#define OA_MAX_EXPR_NESTING 256

/* Further limits of a score expression. */
#define OA_MAX_SCORE_INPUTS 32
#define OA_MAX_SCORE_NAME 63   /* characters in an input's name */
#define OA_MAX_SCORE_TERMS 256 /* distinct values and operations */
#define OA_MAX_SCORE_GRADIENTS 7

/* A name that an expression may use, for a scalar or for a tensor. This struct never grows.
 *     {.name = "width", .scalar_dtype = OA_I32, .scalar = 1024}
 *     {.name = "doc", .tensor = oa_tensor_1d(ids, OA_I64, tokens)}
 * An expression's meaning depends only on the name, the dtypes and the rank; the rest is data. */
typedef struct oa_expr_input {
    const char *name;
    oa_dtype scalar_dtype; /* OA_BOOL, OA_I32 or OA_F32; OA_DTYPE_NONE for a tensor */
    double scalar;         /* for OA_I32, a whole number that fits */
    /* Of rank 0 to 4, with any strides, and not empty. OA_BOOL reads as bool, floats (OA_F8_E4M3
     * too) as f32, and integers as int32. One that does not fit is an error in a mask, and in a
     * score expression keeps its low 32 bits. */
    oa_tensor tensor;
} oa_expr_input;

/* ---- Plans ---- */

/* A plan fixes structure, and never a length, an address, a stride or a parameter's value. */
typedef struct oa_plan oa_plan;

/* An immutable block mask on the host. It belongs to no device. */
typedef struct oa_mask oa_mask;

/* What a plan compiles. Either of the first two serves every forward call; with both, each sequence
 * takes the faster. */
typedef enum oa_pass {
    OA_PASS_PREFILL = 1,
    OA_PASS_DECODE = 2, /* for up to OA_MAX_DECODE_ROWS rows a sequence */
    OA_PASS_FORWARD = 3,
    OA_PASS_KV_APPEND = 4, /* oa_kv_append */
    OA_PASS_MERGE = 8,     /* oa_merge */
    OA_PASS_BACKWARD = 16  /* oa_backward; not for paged, ring or quantised caches */
} oa_pass;

typedef struct oa_plan_desc {
    uint64_t size;
    oa_dtype dtype; /* Q's, and the default of the next four. Required. */
    oa_dtype k_dtype;
    oa_dtype v_dtype;
    oa_dtype out_dtype;
    oa_dtype compute_dtype; /* Q, K and V are rounded to it; OA_F16 and OA_BF16 use matrix units */
    oa_dtype bias_dtype;    /* if given, calls give a bias of this type */
    int32_t q_heads;        /* required; query head h reads KV head h / (q_heads / kv_heads) */
    int32_t kv_heads;       /* divides q_heads, which is its default */
    int32_t qk_dim;         /* 1 to OA_MAX_HEAD_DIM. Required. */
    int32_t v_dim;          /* likewise; qk_dim by default */
    bool causal;            /* hides keys with kv_pos > q_pos */
    bool window;            /* calls may give window_left and window_right */
    bool softcap;           /* calls give softcap */
    bool alibi;             /* calls give alibi_slopes */
    bool sinks;             /* calls give sinks */
    bool dropout;           /* calls give dropout */
    bool mask;              /* calls give mask */
    bool mask_by_position; /* its rows and columns are q_pos and kv_pos; outside it all is hidden */
    int32_t mask_block_q;  /* of the views that calls give: 16, 32, ... 1024; 128 by default */
    int32_t mask_block_kv;
    /* Divides the addresses and the batch, head and token strides of Q, K, V and the output:
     * 1, 2, 4, 8 or, by default, 16. Elements are always aligned to their own size. Blocks need
     * only 2 bytes, whatever this is. */
    int32_t alignment;
    /* Hints for choosing tiles. Calls may have any size. */
    int64_t typical_batch;
    int64_t typical_q_len;
    int64_t typical_kv_len;
    /* One of oa_device_info's kernels: the plan uses it or fails. By default, the fastest that can.
     * "decode" is the decode pass on the fastest; another name with OA_PASS_DECODE picks its base.
     */
    const char *kernel;
    /* For tuning one pass, with `kernel`: settings as oa_call_info reports them, such as
     * "tile_kv=64". Those left out keep their defaults. They describe one build's kernels, so do
     * not store them. */
    const char *kernel_settings;
    /* An expression that replaces each score, after soft cap, ALiBi and bias, such as
     * "score + table[h, abs(q_pos - kv_pos)]". A result of -inf hides the key; NaN or +inf at a
     * visible key makes its row's output and LSE NaN. Vulkan needs glslang or a cache blob. */
    const char *score;
    /* Declarations: only names, dtypes and ranks are read, so a call's array will do. */
    const oa_expr_input *score_inputs;
    size_t score_input_count;
    /* Or-ed oa_pass values. OA_PASS_FORWARD by default, or with `kernel` that kernel's one pass. */
    uint32_t passes;
    /* docs/inference.md describes the rest. */
    int32_t page_size; /* if given, a power of two: K and V are pools, and calls give page_table */
    bool packed;       /* calls give q_starts, and may give kv_starts */
    bool ring;         /* key j lies in slot j modulo the capacity, and older keys are hidden */
    /* A sequence's bits depend only on its own inputs, and not on the batch, on capacities or on
     * where its keys lie. It refuses dropout. */
    bool batch_invariant;
    /* The rest is for OA_PASS_BACKWARD, and docs/training.md describes it. */
    oa_dtype grad_dtype; /* of dq, dk and dv; by default each has its input's */
    bool bias_gradient;  /* calls give dbias */
    /* Lets kernels sum dq, dk and dv in any order, where that is faster. Their bits then vary. */
    bool atomics;
    /* Allows the gradients of a broadcast bias and of score inputs, which are summed in any order.
     * It leaves dq, dk and dv repeatable. */
    bool broadcast_atomics;
    const char *const *score_gradients; /* the float tensors among score_inputs that get one */
    size_t score_gradient_count;        /* up to OA_MAX_SCORE_GRADIENTS */
    const oa_mask *typical_mask; /* one more hint, for the kernels' choices and oa_tune's results */
} oa_plan_desc;
#define OA_PLAN_DESC(...) OA_SIZED(oa_plan_desc, __VA_ARGS__)

/* Compiles, which no call with the plan does. The device keeps each compiled kernel and shares it
 * between plans, so recorded work stays valid after its plan is destroyed. */
OA_API oa_status oa_plan_create(oa_device *device, const oa_plan_desc *desc, oa_plan **plan,
                                oa_error *error);
OA_API void oa_plan_destroy(oa_plan *plan);

/* ---- Block masks: docs/masks.md gives the layout ---- */

/* One block row of a view: the entries of full_runs and partial_blocks that belong to it. */
typedef struct oa_mask_row {
    uint32_t first_run;
    uint32_t run_count;
    uint32_t first_partial;
    uint32_t partial_count;
} oa_mask_row;

/* Adjacent blocks in which every key is visible. */
typedef struct oa_mask_run {
    uint32_t first_column;
    uint32_t column_count;
} oa_mask_run;

/* A block whose visible keys are the set bits of a tile. */
typedef struct oa_mask_partial {
    uint32_t column;
    uint32_t tile;
} oa_mask_partial;

/* A mask in device memory, with one layout on every backend. An application's own kernel may fill
 * the ranges: an entry that points past a range or past the last column is skipped. */
typedef struct oa_mask_view {
    uint64_t size;
    int64_t batch; /* 1 or the call's */
    int64_t heads; /* 1, the KV heads or the query heads */
    int64_t q_len; /* the call's max_q_len and max_kv_len; by position, 0 to OA_MAX_LENGTH */
    int64_t kv_len;
    int32_t block_q; /* the plan's */
    int32_t block_kv;
    /* Each is aligned to 16 bytes, and all but the first may be empty. */
    oa_range rows;           /* oa_mask_row[batch][heads][ceil(q_len / block_q)] */
    oa_range full_runs;      /* oa_mask_run[] */
    oa_range partial_blocks; /* oa_mask_partial[] */
    oa_range
        tiles; /* uint32_t[][block_q][ceil(block_kv / 32)]; key j is bit j % 32 of word j / 32 */
    /* For backward, the same blocks by block column: here an entry's `column` is a block row. The
     * tiles are shared, and not transposed. */
    oa_range columns; /* oa_mask_row[batch][heads][ceil(kv_len / block_kv)] */
    oa_range column_runs;
    oa_range column_partials;
} oa_mask_view;
#define OA_MASK_VIEW(...) OA_SIZED(oa_mask_view, __VA_ARGS__)

#define OA_MASK_DEFAULT_MAX_BYTES (UINT64_C(1) << 30)

typedef struct oa_mask_desc {
    uint64_t size;
    int64_t batch; /* 1 by default */
    int64_t heads; /* 1 by default */
    int64_t q_len; /* 0 to OA_MAX_LENGTH */
    int64_t kv_len;
    int32_t block_q; /* 1 to 1024; 128 by default */
    int32_t block_kv;
    /* For builders that use positions: q_pos = q + q_offset and kv_pos = kv + kv_offset. The
     * others refuse offsets. The mask itself is indexed by q and kv. */
    oa_optional_i32 q_offset;  /* by default the last row has the position of the last key */
    oa_optional_i32 kv_offset; /* 0 by default */
    /* The most that oa_mask_info's bytes may be, now and when the mask is re-blocked for a plan;
     * OA_MASK_DEFAULT_MAX_BYTES (1 GiB) by default. More gives OA_ERROR_OVER_BUDGET. */
    uint64_t max_bytes;
    /* In place of the two offsets above: host OA_I32 [batch]. */
    oa_tensor q_offsets;
    oa_tensor kv_offsets;
    oa_allocator allocator; /* for the mask, and for the work of building and packing it */
} oa_mask_desc;
#define OA_MASK_DESC(...) OA_SIZED(oa_mask_desc, __VA_ARGS__)

typedef struct oa_mask_info {
    uint64_t size;
    int64_t batch;
    int64_t heads;
    int64_t q_len;
    int64_t kv_len;
    int32_t block_q;
    int32_t block_kv;
    /* Totals over the mask's own batch and head axes. */
    uint64_t full_blocks;
    uint64_t partial_blocks;
    uint64_t tiles;   /* distinct bit tiles */
    uint64_t visible; /* (row, key) pairs */
    uint64_t bytes;   /* when packed at this block size */
} oa_mask_info;
#define OA_MASK_INFO() OA_SIZED(oa_mask_info, )

/* `visible` is a host OA_BOOL tensor [batch, heads, q_len, kv_len] with any strides. */
OA_API oa_status oa_mask_from_dense(const oa_mask_desc *desc, const oa_tensor *visible,
                                    oa_mask **mask, oa_error *error);

/* `visible` is called once for each element, on this thread, and never out of range. */
typedef bool (*oa_mask_fn)(void *user, int32_t batch, int32_t head, int32_t q, int32_t kv);
OA_API oa_status oa_mask_from_callback(const oa_mask_desc *desc, oa_mask_fn visible, void *user,
                                       oa_mask **mask, oa_error *error);

/* `ranges` is a host OA_I32 tensor [batch, heads, q_len, 2 * n] with any strides. A row sees the
 * union of its n key ranges [begin, end), clipped to the keys; one with end <= begin is empty. */
OA_API oa_status oa_mask_from_ranges(const oa_mask_desc *desc, const oa_tensor *ranges,
                                     oa_mask **mask, oa_error *error);

/* `text` is a bool expression, such as "q_pos >= kv_pos && doc[q] == doc[kv]". The inputs' tensors
 * are on the host. An error in the text gives its column. */
OA_API oa_status oa_mask_from_expr(const oa_mask_desc *desc, const char *text,
                                   const oa_expr_input *inputs, size_t input_count, oa_mask **mask,
                                   oa_error *error);

/* Documents lie end to end from position 0, and a token sees its own: with `causal`, only up to its
 * own position. `lengths` is a host OA_I32 tensor [batch, n], or [n] for all sequences, and may
 * hold zeros. Tokens in no document see nothing and are hidden. Unless the keys are given an
 * offset, the documents must fit in kv_len. */
OA_API oa_status oa_mask_from_documents(const oa_mask_desc *desc, const oa_tensor *lengths,
                                        bool causal, oa_mask **mask, oa_error *error);

/* Prefix-LM: kv_pos < prefix_lens[b] || kv_pos <= q_pos, for a host OA_I32 tensor [batch]. */
OA_API oa_status oa_mask_from_prefix_lm(const oa_mask_desc *desc, const oa_tensor *prefix_lens,
                                        oa_mask **mask, oa_error *error);

/* Neighbourhood attention as NATTEN defines it, on a row-major grid that starts at position 0. */
typedef struct oa_mask_neighborhood {
    uint64_t size;
    int32_t rank;        /* 1 to 3: the entries in use below, outermost first */
    int32_t shape[3];    /* unless the keys are given an offset, the product must be kv_len */
    int32_t window[3];   /* keys that a query sees; at a border the window shifts inward */
    int32_t dilation[3]; /* the step between them; 1 by default; window * dilation <= shape */
    int32_t stride[3];   /* queries that share a window; 1, the default, to the window */
    bool causal[3];      /* the window ends at the query, and shrinks at the border */
} oa_mask_neighborhood;
#define OA_MASK_NEIGHBORHOOD(...) OA_SIZED(oa_mask_neighborhood, __VA_ARGS__)

/* Tokens outside the grid see nothing and are hidden. */
OA_API oa_status oa_mask_from_neighborhood(const oa_mask_desc *desc,
                                           const oa_mask_neighborhood *neighborhood, oa_mask **mask,
                                           oa_error *error);

/* The arrays of PyTorch's BlockMask, as host OA_I32 tensors with any strides. */
typedef struct oa_mask_block_lists {
    uint64_t size;
    oa_tensor kv_num_blocks;      /* [batch, heads, ceil(q_len / block_q)] */
    oa_tensor kv_indices;         /* the same and one more axis: columns, in any order */
    oa_tensor full_kv_num_blocks; /* likewise; both or neither */
    oa_tensor full_kv_indices;
    /* BlockMask's mask_mod: called once for each element of the blocks in kv_indices, and never out
     * of range. NULL makes all of them visible. */
    oa_mask_fn visible;
    void *user;
} oa_mask_block_lists;
#define OA_MASK_BLOCK_LISTS(...) OA_SIZED(oa_mask_block_lists, __VA_ARGS__)

/* `desc` has BlockMask's seq_lengths and BLOCK_SIZE. A row may list a column only once. */
OA_API oa_status oa_mask_from_block_lists(const oa_mask_desc *desc,
                                          const oa_mask_block_lists *lists, oa_mask **mask,
                                          oa_error *error);

/* For a mask that is made from others or loaded. NULL options mean every default. */
typedef struct oa_mask_options {
    uint64_t size;
    int32_t block_q; /* 1 to 1024; by default the first operand's, or the saved mask's */
    int32_t block_kv;
    /* As in oa_mask_desc. By default the largest of the operands', or for loading
     * OA_MASK_DEFAULT_MAX_BYTES. */
    uint64_t max_bytes;
    oa_allocator allocator; /* by default the first operand's */
} oa_mask_options;
#define OA_MASK_OPTIONS(...) OA_SIZED(oa_mask_options, __VA_ARGS__)

/* The lengths must be equal, and block sizes may differ. A batch of 1 is repeated. One head count
 * must divide the other, and then head h of the result reads head h / ratio. */
OA_API oa_status oa_mask_and(const oa_mask *a, const oa_mask *b, const oa_mask_options *options,
                             oa_mask **result, oa_error *error);
OA_API oa_status oa_mask_or(const oa_mask *a, const oa_mask *b, const oa_mask_options *options,
                            oa_mask **result, oa_error *error);
OA_API oa_status oa_mask_not(const oa_mask *mask, const oa_mask_options *options, oa_mask **result,
                             oa_error *error);

/* The `q_len` rows from `first_q` and the `kv_len` keys from `first_kv`, all within the mask. */
OA_API oa_status oa_mask_crop(const oa_mask *mask, int64_t first_q, int64_t q_len, int64_t first_kv,
                              int64_t kv_len, const oa_mask_options *options, oa_mask **result,
                              oa_error *error);

/* The same elements, in blocks of the options' size. */
OA_API oa_status oa_mask_reblock(const oa_mask *mask, const oa_mask_options *options,
                                 oa_mask **result, oa_error *error);

/* The first 8 bytes of a saved mask. */
#define OA_MASK_MAGIC "\x89OAMASK\n"

/* Writes the mask in a checksummed format that is the same on every host, and that every later
 * release reads. `*bytes` gets their number; with `to` NULL nothing else is written. */
OA_API oa_status oa_mask_save(const oa_mask *mask, void *to, size_t capacity, size_t *bytes,
                              oa_error *error);

/* `from` is exactly one saved mask, at any alignment, and need not be trusted: anything else gives
 * OA_ERROR_DAMAGED_DATA, and a later version of the format OA_ERROR_UNSUPPORTED. */
OA_API oa_status oa_mask_load(const void *from, size_t bytes, const oa_mask_options *options,
                              oa_mask **mask, oa_error *error);

OA_API void oa_mask_destroy(oa_mask *mask);
OA_API oa_status oa_mask_get_info(const oa_mask *mask, oa_mask_info *info, oa_error *error);

/* False outside the mask. */
OA_API bool oa_mask_is_visible(const oa_mask *mask, int64_t batch, int64_t head, int64_t q,
                               int64_t kv);

/* The mask's own lists, at its own block size, as host ranges that last as long as it does. */
OA_API oa_status oa_mask_get_lists(const oa_mask *mask, oa_mask_view *lists, oa_error *error);

/* Writes the mask, re-blocked for the plan and with columns if that has OA_PASS_BACKWARD, as
 * position-independent bytes for the caller to upload.
 * `*bytes` gets their number; with `to` NULL nothing else is written. They are not a storage
 * format. */
OA_API oa_status oa_mask_pack(const oa_mask *mask, const oa_plan *plan, void *to, size_t capacity,
                              size_t *bytes, oa_error *error);

/* The view of packed bytes (`packed` is their host copy) once they lie at a 16-byte aligned
 * address. */
OA_API oa_status oa_mask_view_packed(const void *packed, size_t bytes, uint64_t address,
                                     oa_mask_view *view, oa_error *error);

/* Packs and uploads in one step. The view is valid until the caller destroys `*buffer`. */
OA_API oa_status oa_mask_upload(const oa_mask *mask, const oa_plan *plan, oa_buffer **buffer,
                                oa_mask_view *view, oa_error *error);

/* ---- Masks made on the device ---- */

/* Compiled kernels that turn a device tensor into a view. Like a plan, it fixes structure and no
 * length, is immutable, and may be destroyed while work that it recorded is pending. */
typedef struct oa_mask_converter oa_mask_converter;

typedef struct oa_mask_converter_desc {
    uint64_t size;
    /* Of a dense source: OA_BOOL, or OA_F32, OA_F16 or OA_BF16 for an additive mask, whose elements
     * are hidden unless they are above -1e9. */
    oa_dtype dtype;
    bool ranges;     /* in place of dtype: the source is ranges of keys */
    int32_t block_q; /* the plan's mask_block_q: 16, 32, ... 1024; 128 by default */
    int32_t block_kv;
    bool columns; /* views also get the lists that backward needs */
} oa_mask_converter_desc;
#define OA_MASK_CONVERTER_DESC(...) OA_SIZED(oa_mask_converter_desc, __VA_ARGS__)

OA_API oa_status oa_mask_converter_create(oa_device *device, const oa_mask_converter_desc *desc,
                                          oa_mask_converter **converter, oa_error *error);
OA_API void oa_mask_converter_destroy(oa_mask_converter *converter);

typedef struct oa_mask_convert_args {
    uint64_t size;
    int64_t q_len; /* of the view: 0 to OA_MAX_LENGTH */
    int64_t kv_len;
    /* On the device, with any strides, and read each time the work runs. Dense, it is [batch,
     * heads, q_len or 1, kv_len or 1]. Ranges are OA_I32 [batch, heads, q_len or 1, 2 * n], and
     * mean what they do for oa_mask_from_ranges. The view has this batch and these heads, or 1
     * where the stride is 0. */
    oa_tensor source;
    /* For ranges: room for only this many partial blocks in each block row, so that the size does
     * not grow with q_len * kv_len. A block row that has more sees no key at all. */
    int64_t max_partial_blocks;
    /* Gets the view's lists: aligned to 16 bytes, and of oa_mask_convert_query's size or more. */
    oa_range memory;
} oa_mask_convert_args;
#define OA_MASK_CONVERT_ARGS(...) OA_SIZED(oa_mask_convert_args, __VA_ARGS__)

/* The bytes that `memory` needs, which are also enough for every call with smaller shapes. It reads
 * shapes only, so memory need not exist yet. */
OA_API oa_status oa_mask_convert_query(const oa_mask_converter *converter,
                                       const oa_mask_convert_args *args, uint64_t *bytes,
                                       oa_error *error);

/* Sends the work to `target`, with no workspace. `view` is filled at once, for the calls that
 * follow on that target. */
OA_API oa_status oa_mask_convert(const oa_mask_converter *converter,
                                 const oa_mask_convert_args *args, const oa_target *target,
                                 oa_mask_view *view, oa_error *error);

/* ---- Forward ---- */

/* Row i and key j have the positions q_pos = i + q_offset and kv_pos = j + kv_offset. */
typedef struct oa_forward_args {
    uint64_t size;
    /* The last axis of these four is contiguous. No result may share a byte with another tensor. */
    oa_tensor q;   /* [batch, q_heads, q_len, qk_dim] */
    oa_tensor k;   /* [batch, kv_heads, capacity, qk_dim] */
    oa_tensor v;   /* [batch, kv_heads, capacity, v_dim] */
    oa_tensor out; /* [batch, q_heads, q_len, v_dim] */
    /* Optional results, OA_F32 [batch, q_heads, q_len]; -inf for a row that sees no key. */
    oa_tensor lse;     /* log2(sum(exp(score))) */
    oa_tensor row_max; /* max(score) * log2(e) */
    const oa_mask_view *mask;
    oa_optional_f32 scale;        /* any finite value; 1 / sqrt(qk_dim) by default */
    oa_optional_f32 softcap;      /* positive: score = softcap * tanh(score / softcap) */
    oa_optional_i32 window_left;  /* kv_pos >= q_pos - left; not negative; unbounded by default */
    oa_optional_i32 window_right; /* kv_pos <= q_pos + right; likewise */
    oa_optional_i32 kv_len;       /* 0 to max_kv_len, which is its default; a ring has none */
    oa_optional_i32 q_offset;     /* by default the last row has the position of the last key */
    oa_optional_i32 kv_offset;    /* 0 by default */
    /* In place of the three above: OA_I32 [batch], read on the device each time the work runs.
     * A length outside 0 to max_kv_len counts as the nearer of the two. */
    oa_tensor kv_lens;
    oa_tensor q_offsets;
    oa_tensor kv_offsets;
    /* Score modifiers, each given if and only if the plan names it. */
    oa_tensor alibi_slopes; /* OA_F32 [q_heads]: score -= slope * |q_pos - kv_pos| */
    /* [batch, q_heads, max_q_len, max_kv_len], where any axis may be 1, with any strides:
     * score += bias. It hides a key unless it is above -1e9. */
    oa_tensor bias;
    oa_tensor sinks; /* OA_F32 [q_heads]: one more score in each row's sum and LSE; -inf is none */
    oa_optional_f32 dropout; /* the share of probabilities zeroed: from 0 up to, but without, 1 */
    /* Dropout's pattern depends only on the seed, the sequence and head, and the positions. */
    uint64_t seed;
    oa_tensor
        device_seed; /* in place of seed: OA_U64 or OA_I64 [1], read each time the work runs */
    uint32_t
        batch_base; /* added to the sequence and head, for a call that is part of a larger one */
    uint32_t head_base;
    /* At least oa_call_info's workspace_bytes. The own queue and recordings bring one if absent. */
    oa_workspace workspace;
    /* Each input that the plan's score uses, by name and in any order, with its declared dtype and
     * rank. Scalars are copied now. Tensors are on the device, and read each time the work runs. */
    const oa_expr_input *score_inputs;
    size_t score_input_count;
    /* Packed: OA_I32 [batch + 1] on the device. Sequence b has the rows from q_starts[b] up to
     * q_starts[b + 1] of q and the results, whose first axis is 1. kv_starts does the same for k
     * and v, unless they are paged or a ring. Rows in no sequence are left as they are. */
    oa_tensor q_starts;
    oa_tensor kv_starts;
    /* Paged: OA_I32 [batch, n] on the device, with a contiguous last axis. k and v are then
     * [pages, kv_heads, page_size, dim], the capacity is n * page_size, and slot s of sequence b is
     * in page page_table[b, s / page_size]. A page outside the pool reads as zeros. */
    oa_tensor page_table;
    /* For OA_F8_E4M3: what the elements of a row are multiplied by; 1 by default. OA_F32 with the
     * first three axes of k or v, of which any may be 1. */
    oa_tensor k_scale;
    oa_tensor v_scale;
    /* The most rows and keys that a sequence has; any further ones are ignored. By default q_len
     * and the capacity, or for a ring OA_MAX_LENGTH. Only a packed call may lower max_q_len. */
    oa_optional_i32 max_q_len;
    oa_optional_i32 max_kv_len;
    /* The ranges into which decode divides a sequence's keys: 1 to OA_MAX_KV_SPLITS. By default,
     * enough to fill the device. */
    int32_t kv_splits;
    /* If given, the call is divided into oa_call_info's `parts`, each of at most this much work or
     * else of one tile of rows, and only number `part` is sent. Send them all to one queue, in
     * order from 0, with the same arguments and a workspace that nothing else uses in between.
     * After the last, the results have the bits of the undivided call. */
    uint64_t max_part_flops;
    uint64_t part;
} oa_forward_args;
#define OA_FORWARD_ARGS(...) OA_SIZED(oa_forward_args, __VA_ARGS__)

/* The strings last as long as the plan. */
typedef struct oa_call_info {
    uint64_t size;
    const char *kernel;          /* "decode" if no sequence can take the prefill pass */
    const char *kernel_settings; /* "name=value,..." */
    const char *passed_over;     /* a line "name: reason" for each faster kernel; may be empty */
    uint64_t workspace_bytes;    /* also enough for every call with smaller shapes */
    uint64_t dispatches;
    const char *decode_base; /* the kernel that decode configures; empty if no sequence takes it */
    int32_t kv_splits;       /* 0 if the device chooses them for each sequence */
    uint64_t parts;          /* 1 without max_part_flops; the other fields are of the whole call */
    /* A bound on the matrix products' work. It counts whole tiles up to the capacities, and what a
     * mask or causal would skip. */
    uint64_t flops;
} oa_call_info;
#define OA_CALL_INFO() OA_SIZED(oa_call_info, )

/* Tells what a call would run and need. It reads shapes only, so memory need not exist yet. */
OA_API oa_status oa_forward_query(const oa_plan *plan, const oa_forward_args *args,
                                  oa_call_info *info, oa_error *error);

/* Checks the call against the plan and the tensors' extents, then sends it to `target`. */
OA_API oa_status oa_forward(const oa_plan *plan, const oa_forward_args *args,
                            const oa_target *target, oa_error *error);

/* ---- Backward ---- */

/* The gradient of one of a plan's score_gradients. This struct never grows. */
typedef struct oa_score_gradient {
    const char *name;
    oa_tensor gradient; /* OA_F32, contiguous, with its input's shape */
} oa_score_gradient;

typedef struct oa_backward_args {
    uint64_t size;
    /* The forward call. Its `out` and `lse` are both read, and may have been merged over more keys:
     * the gradients are then these keys' share. Its row_max, kv_splits, workspace and parts are
     * unused. */
    const oa_forward_args *forward;
    oa_tensor dout; /* with the type and shape of out */
    oa_tensor dlse; /* optional; like lse, and with respect to that base-2 value */
    /* Shaped like q, k and v, aligned as the plan says, and of its grad_dtype. Leave out dq, or
     * both dk and dv, to save their work. Keys past a length get zeros. */
    oa_tensor dq;
    oa_tensor dk;
    oa_tensor dv;
    /* These three need dq. */
    oa_tensor dbias;                          /* OA_F32, contiguous, with the bias's shape */
    oa_tensor dsinks;                         /* optional; OA_F32 [q_heads] */
    const oa_score_gradient *score_gradients; /* in any order */
    size_t score_gradient_count;
    bool accumulate; /* adds to every gradient, in place of overwriting; all must be OA_F32 */
    /* These three are as in oa_forward_args, by oa_backward_query. */
    oa_workspace workspace;
    uint64_t max_part_flops;
    uint64_t part;
} oa_backward_args;
#define OA_BACKWARD_ARGS(...) OA_SIZED(oa_backward_args, __VA_ARGS__)

/* Like the forward functions. kernel_settings starts each name with "dq." or "dkv.", for the two
 * kernels that a call runs. */
OA_API oa_status oa_backward_query(const oa_plan *plan, const oa_backward_args *args,
                                   oa_call_info *info, oa_error *error);
OA_API oa_status oa_backward(const oa_plan *plan, const oa_backward_args *args,
                             const oa_target *target, oa_error *error);

/* ---- Tuning: docs/tuning.md describes the search ---- */

/* One candidate. The strings last for the callback. */
typedef struct oa_tune_progress {
    uint64_t size;
    const char *pass; /* "prefill", "decode", "dq" or "dkv" */
    const char *kernel;
    const char *kernel_settings;
    const char *rejection; /* NULL, or why it was not timed */
    double seconds;        /* of the whole call with it; 0 if it was rejected */
    double best_seconds;
    double elapsed_seconds;
} oa_tune_progress;

/* Runs on the thread that tunes. False ends the search, and keeps the best so far. */
typedef bool (*oa_tune_fn)(void *user, const oa_tune_progress *progress);

typedef struct oa_tune_args {
    uint64_t size;
    /* The call to time: exactly one of these. Its inputs must hold real data, and no pending work
     * may write them. Its results and its workspace are left alone. */
    const oa_forward_args *forward;
    const oa_backward_args *backward;
    double max_seconds; /* after which no candidate is started; 30 by default */
    oa_tune_fn progress;
    void *user;
} oa_tune_args;
#define OA_TUNE_ARGS(...) OA_SIZED(oa_tune_args, __VA_ARGS__)

typedef struct oa_tune_info {
    uint64_t size;
    double default_seconds; /* of the call, with the built-in settings */
    double tuned_seconds;
    uint64_t timed; /* candidates, like the next two */
    uint64_t rejected;
    uint64_t untried;
} oa_tune_info;
#define OA_TUNE_INFO() OA_SIZED(oa_tune_info, )

/* Checks and times configurations of the passes that the call runs, on the own queue, and puts the
 * fastest in the device's cache. Plans made afterwards from `desc`, or with hints close to its own,
 * use them. `info` may be NULL. */
OA_API oa_status oa_tune(oa_device *device, const oa_plan_desc *desc, const oa_tune_args *args,
                         oa_tune_info *info, oa_error *error);

/* ---- Appending to a KV cache ---- */

typedef struct oa_kv_append_args {
    uint64_t size;
    /* OA_F32, OA_F16 or OA_BF16 with a contiguous last axis, shaped like the rows of q. */
    oa_tensor new_k; /* [batch, kv_heads, count, qk_dim] */
    oa_tensor new_v; /* [batch, kv_heads, count, v_dim]; absent, with v, where V is a view of K */
    /* These are as in oa_forward_args, and k and v are written. The lengths are those of the call
     * that follows, with the new keys: new row i becomes key kv_len - count + i. A row that has no
     * slot, or whose page is outside the pool, is dropped. */
    oa_tensor k;
    oa_tensor v;
    oa_optional_i32 kv_len; /* this or kv_lens is required */
    oa_tensor kv_lens;
    oa_tensor q_starts; /* packed: each sequence's count and first row in new_k and new_v */
    oa_tensor kv_starts;
    oa_tensor page_table;
    oa_tensor k_scale; /* elements are divided by it */
    oa_tensor v_scale;
    /* Writes each row's scale first: its largest magnitude / 448. No axis of it may then repeat. */
    bool write_scales;
    oa_workspace workspace; /* OA_MIN_WORKSPACE_BYTES or more. Absent, it is as in forward. */
} oa_kv_append_args;
#define OA_KV_APPEND_ARGS(...) OA_SIZED(oa_kv_append_args, __VA_ARGS__)

/* Converts rows to the cache's types and stores them in their slots. Needs OA_PASS_KV_APPEND. */
OA_API oa_status oa_kv_append(const oa_plan *plan, const oa_kv_append_args *args,
                              const oa_target *target, oa_error *error);

/* ---- Merging partial results ---- */

/* Attention over some of the keys. This struct never grows. */
typedef struct oa_partial {
    oa_tensor
        out; /* OA_F32, OA_F16 or OA_BF16 [batch, q_heads, q_len, v_dim]; last axis contiguous */
    oa_tensor
        lse; /* OA_F32 [batch, q_heads, q_len], in base 2. Where it is -inf, `out` is ignored. */
} oa_partial;

typedef struct oa_merge_args {
    uint64_t size;
    const oa_partial *parts; /* over disjoint keys, of which one part had the sink */
    size_t part_count;       /* 1 to OA_MAX_MERGE_PARTS */
    /* Shaped like a part, and `lse` is optional. Either may be exactly a part's own tensor. */
    oa_partial result;
    oa_workspace workspace; /* as in oa_kv_append_args */
} oa_merge_args;
#define OA_MERGE_ARGS(...) OA_SIZED(oa_merge_args, __VA_ARGS__)

/* Gives attention over all the parts' keys. Needs OA_PASS_MERGE. */
OA_API oa_status oa_merge(const oa_plan *plan, const oa_merge_args *args, const oa_target *target,
                          oa_error *error);

#ifdef __cplusplus
}
#endif

#endif
