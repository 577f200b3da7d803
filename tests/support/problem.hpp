// A complete description of one forward call, with no device in it.
#ifndef OA_TESTS_PROBLEM_HPP
#define OA_TESTS_PROBLEM_HPP

#include "common.hpp"

namespace oa_test {

struct Shape {
    int64_t batch;
    int32_t q_heads;
    int32_t kv_heads;
    int64_t q_len;   // in a packed batch, max_q_len
    int64_t kv_len;  // the keys that a sequence has room for
    int32_t dim;
    int32_t v_dim = dim;
};

// `{OA_BF16}` sets all five.
struct Types {
    oa_dtype q = OA_F16;
    oa_dtype k = q;
    oa_dtype v = q;
    oa_dtype out = q;
    oa_dtype compute = q;
};

// Q and the output in `compute`, over a cache of other types.
inline Types cache_of(oa_dtype k, oa_dtype v, oa_dtype compute = OA_F16) { return {compute, k, v}; }

// Where a tensor's rows lie. Axes are named b, h and t; in a pool, b is the page.
struct Layout {
    std::string order = "bht";  // outermost first
    std::string repeat{};       // axes with stride 0, for inputs
    int64_t row_gap = 0;        // bytes after each row
    int64_t spare_tokens = 0;   // the tensor is a slice of one with this many more
    int64_t shift = 0;          // bytes from a 16-byte boundary to the first element
};

// The element at (batch, head, token, dim), before it is rounded to its tensor's type.
using Values = std::function<double(int64_t, int64_t, int64_t, int64_t)>;

// Whether (batch, head, row, key) is visible, on the mask's own batch and head axes.
using Visible = std::function<bool(int64_t, int64_t, int64_t, int64_t)>;

// The arrays of an oa_mask_view.
struct MaskLists {
    std::vector<oa_mask_row> rows;
    std::vector<oa_mask_run> runs;
    std::vector<oa_mask_partial> partials;
    std::vector<uint32_t> tiles;
    std::vector<oa_mask_row> columns;
    std::vector<oa_mask_run> column_runs;
    std::vector<oa_mask_partial> column_partials;
};

struct MaskLengths {
    int64_t q_len;
    int64_t kv_len;
};

struct Mask {
    std::string name;  // for failure messages
    Visible visible;
    int64_t batch = 1;
    int64_t heads = 1;
    int32_t block_q = 128;  // the plan's
    int32_t block_kv = block_q;
    int32_t built_block_q = block_q;  // the host mask's, which packing re-blocks
    int32_t built_block_kv = block_kv;
    // Rewrites the packed lists for the kernel under test; `visible` must describe the outcome.
    std::function<void(MaskLists &)> edit{};
    std::optional<MaskLengths> positions{};  // if given, the mask is addressed by position
};

inline MaskLengths lengths_of(const Shape &shape, const Mask &mask) {
    return mask.positions.value_or(MaskLengths{shape.q_len, shape.kv_len});
}

struct Bias {
    Values values;  // of (batch, head, row, key), on the bias's own axes
    oa_dtype dtype = OA_F32;
    std::string single{};  // axes of size 1, among b, h, t and k
    bool keys_outermost = false;
};

struct Dropout {
    float share;
    uint64_t seed = 0;
    bool seed_on_device = false;
    uint32_t batch_base = 0;
    uint32_t head_base = 0;
};

// A small step of one input in a random direction, for finite differences.
struct Nudge {
    std::string input{};  // "q", "k", "v", "bias", "sinks" or a score input's name
    double step = 0;
    uint64_t seed = 0;

    // What it adds to an element. Sinks and score inputs have one index, the last.
    [[nodiscard]] double of(std::string_view name, int64_t a, int64_t b, int64_t c,
                            int64_t d) const;
};

// An element, with its positions before they wrap.
struct Point {
    int64_t b, h, q, kv, q_pos, kv_pos, q_flat, kv_flat;
    const Nudge *nudge;  // a formula adds it to what it reads of an input that has a gradient
};

struct Score {
    std::string text;
    std::function<double(double score, const Point &)> formula;  // the same, written apart
    std::vector<oa_expr_input> inputs{};  // tensors are on the host, and must outlast the problem
};

// Sequences that lie along one token axis.
struct Packing {
    std::vector<int32_t> starts;  // as the device gets them, in range or not
    int64_t tokens;
};

// End to end, with tokens that belong to no sequence before and after.
Packing packed(const std::vector<int32_t> &lengths, int32_t before = 0, int32_t after = 0);

// An entry of the page table that points outside the pool, though its keys are in use.
struct LostPage {
    int64_t batch;
    int64_t entry;
    int32_t id;
};

// Pages lie shuffled in their pool, and entries past a length are wild. The capacity is the shape's
// kv_len, rounded up to whole pages.
struct Pages {
    int32_t size;
    uint64_t seed = 0;
    std::optional<int64_t> pool{};  // by default, a few more than full sequences need
    int64_t shared = 0;  // the first entries of every sequence, which name the same pages
    std::vector<LostPage> lost{};
};

// Of an e4m3 tensor. Problem's K and V are divided by them before they are stored.
struct Scales {
    std::string single{};  // axes of size 1, among b, h and t
    Values values{};       // of (batch, head, key); by default they differ on every other axis
};

// What a backward call has besides the forward one.
struct Backward {
    Values dout{};  // standard normal unless given
    Values dlse{};  // absent unless given
    oa_dtype grad_dtype = OA_DTYPE_NONE;
    bool dq = true;
    bool dk_and_dv = true;
    bool dbias = false;
    bool dsinks = false;
    std::vector<const char *> score_gradients{};
    bool accumulate =
        false;  // the harness starts each gradient at known values, and subtracts them
    bool atomics = false;
    Layout dout_layout{};
    Layout dq_layout{};
    Layout dk_layout{};
    Layout dv_layout{};
};

struct Problem {
    Shape shape;
    Types types{};
    bool causal = false;
    std::optional<int32_t> window_left{};
    std::optional<int32_t> window_right{};
    std::optional<float> scale{};
    std::optional<float> softcap{};
    std::optional<int32_t> kv_len{};
    std::optional<int32_t> q_offset{};
    std::optional<int32_t> kv_offset{};
    std::vector<int32_t> kv_lens{};  // on the device: one for each sequence, or one for all
    std::vector<int32_t> q_offsets{};
    std::vector<int32_t> kv_offsets{};
    std::optional<Mask> mask{};
    std::vector<float> alibi_slopes{};  // for each query head, like the sinks
    std::optional<Bias> bias{};
    std::optional<Score> score{};
    std::vector<float> sinks{};
    std::optional<Dropout> dropout{};

    std::optional<Packing> q_packing{};
    std::optional<Packing> kv_packing{};
    std::optional<Pages> pages{};
    bool ring = false;
    std::optional<int32_t> max_kv_len{};  // the shape's kv_len by default, but a ring has no limit
    std::optional<Scales> k_scales{};
    std::optional<Scales> v_scales{};
    bool v_in_k = false;  // V is the start of each row of K
    int32_t kv_splits = 0;

    Values q{};  // standard normal unless given
    Values k{};
    Values v{};
    uint64_t seed = 0;

    Layout q_layout{};
    Layout k_layout{};
    Layout v_layout{};
    Layout out_layout{};
    Layout summary_layout{};  // of LSE and the row maximum, whose rows are one f32
    bool lse = true;
    bool row_max = true;
    bool zero_unused_keys = false;  // K and V past a sequence's length are NaN otherwise
    bool separate_buffers = false;  // each of exactly its size, for a memory checker to watch

    int32_t alignment = 0;   // by default, the most that the layouts allow
    bool hints = false;      // gives the shape to the plan as its typical one
    std::string settings{};  // kernel_settings; OMNIATTN_KERNEL_SETTINGS by default
    uint32_t passes = 0;     // a forced kernel's own pass is added
    bool batch_invariant = false;
    std::optional<Backward> backward{};
};

Values constant(double value);
Values standard_normal(uint64_t seed, double factor = 1, double mean = 0);

enum class Role : uint8_t { q, k, v, out, lse, row_max, dout, dlse, dq, dk, dv };

// With its dtype, shape, strides and the bytes that it spans, but no address.
oa_tensor tensor_of(const Problem &problem, Role role);
const Layout &layout_of(const Problem &problem, Role role);

// Whether it is packed, paged, a ring or quantised.
bool has_cache_features(const Problem &problem);

// The slots of a sequence, unless its keys are packed.
int64_t capacity_of(const Problem &problem);

// With max_kv_len as its kv_len: the shape that a mask or a bias covers.
Shape largest_shape(const Problem &problem);

// Like tensor_of, for a problem that has a bias.
oa_tensor bias_tensor_of(const Problem &problem);

// Of Q, K, V or dO, with defaults and repeated axes applied.
Values values_of(const Problem &problem, Role role);

Values rounded(const Values &values, oa_dtype dtype);

// With its default applied, and rounded to the output's type and then to the compute type.
Values dout_of(const Problem &problem);

// After defaults and clamping.
struct Sequence {
    int64_t kv_len;
    int64_t q_offset;
    int64_t kv_offset;
    int64_t q_len;
    int64_t q_first;  // on the token axis of a packed batch
    int64_t kv_first;
    int64_t room;        // its slots
    int64_t oldest_key;  // that a ring still holds
};
Sequence sequence_of(const Problem &problem, int64_t batch);

int32_t alignment_of(const Problem &problem);

// Points into `problem`.
oa_plan_desc plan_desc_of(const Problem &problem, const char *kernel);

// The scalars and the tensors of tensor_of, but no memory, mask or other tensors.
oa_forward_args args_of(const Problem &problem);

std::string describe(const Problem &problem);

}  // namespace oa_test

#endif
