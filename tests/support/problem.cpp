#include "problem.hpp"

#include <cstdlib>
#include <numeric>

#include "random.hpp"

namespace oa_test {
namespace {

int axis_named(char name) { return static_cast<int>(std::string_view("bht").find(name)); }

oa_tensor cache_shaped(const Problem &problem, oa_dtype dtype, int32_t dim) {
    const Shape &s = problem.shape;
    if (problem.pages) {
        const int64_t size = problem.pages->size;
        const int64_t pool =
            problem.pages->pool.value_or(s.batch * capacity_of(problem) / size + 3);
        return oa_tensor_4d({}, dtype, pool, s.kv_heads, size, dim);
    }
    if (problem.kv_packing) {
        return oa_tensor_4d({}, dtype, 1, s.kv_heads, problem.kv_packing->tokens, dim);
    }
    return oa_tensor_4d({}, dtype, s.batch, s.kv_heads, s.kv_len, dim);
}

oa_tensor shaped(const Problem &problem, Role role) {
    const Shape &s = problem.shape;
    const Types &types = problem.types;
    const int64_t batch = problem.q_packing ? 1 : s.batch;
    const int64_t rows = problem.q_packing ? problem.q_packing->tokens : s.q_len;
    const oa_dtype planned = problem.backward ? problem.backward->grad_dtype : OA_DTYPE_NONE;
    const auto gradient = [&](oa_dtype own) { return planned != OA_DTYPE_NONE ? planned : own; };
    switch (role) {
        case Role::dq:
            return oa_tensor_4d({}, gradient(types.q), batch, s.q_heads, rows, s.dim);
        case Role::dk:
            return cache_shaped(problem, gradient(types.k), s.dim);
        case Role::dv:
            return cache_shaped(problem, gradient(types.v), s.v_dim);
        case Role::q:
            return oa_tensor_4d({}, types.q, batch, s.q_heads, rows, s.dim);
        case Role::k:
            return cache_shaped(problem, types.k, s.dim);
        case Role::v:
            return cache_shaped(problem, types.v, s.v_dim);
        case Role::out:
        case Role::dout:
            return oa_tensor_4d({}, types.out, batch, s.q_heads, rows, s.v_dim);
        default:
            return oa_tensor_3d({}, OA_F32, batch, s.q_heads, rows);
    }
}

int64_t row_bytes(const oa_tensor &tensor) {
    return static_cast<int64_t>(
        oa_dtype_bytes(tensor.dtype, tensor.rank == 4 ? tensor.shape[3] : 1));
}

struct Span {
    int64_t first;
    int64_t length;
};

Span span_of(const Packing &packing, int64_t batch) {
    const int64_t first = std::clamp<int64_t>(packing.starts[batch], 0, packing.tokens);
    return {first, std::clamp<int64_t>(packing.starts[batch + 1], first, packing.tokens) - first};
}

int64_t per_sequence(const std::vector<int32_t> &values, int64_t batch, int64_t otherwise) {
    if (values.empty()) {
        return otherwise;
    }
    return values[values.size() == 1 ? 0 : batch];
}

oa_optional_f32 given(const std::optional<float> &value) {
    return {value.value_or(0), value.has_value() ? 1U : 0U};
}

oa_optional_i32 given(const std::optional<int32_t> &value) {
    return {value.value_or(0), value.has_value() ? 1U : 0U};
}

void add_backward(const Problem &problem, oa_plan_desc &desc) {
    const Backward &backward = *problem.backward;
    desc.passes |= OA_PASS_BACKWARD;
    desc.grad_dtype = backward.grad_dtype;
    desc.bias_gradient = backward.dbias;
    desc.atomics = backward.atomics;
    desc.broadcast_atomics =
        !backward.score_gradients.empty() || (backward.dbias && !problem.bias->single.empty());
    desc.score_gradients = backward.score_gradients.data();
    desc.score_gradient_count = backward.score_gradients.size();
}

}  // namespace

double Nudge::of(std::string_view name, int64_t a, int64_t b, int64_t c, int64_t d) const {
    return name == input ? step * normal(hash(seed, a, b, c, d)) : 0;
}

Values constant(double value) {
    return [value](int64_t, int64_t, int64_t, int64_t) { return value; };
}

Values standard_normal(uint64_t seed, double factor, double mean) {
    return [=](int64_t batch, int64_t head, int64_t token, int64_t d) {
        return mean + factor * normal(hash(seed, batch, head, token, d));
    };
}

Packing packed(const std::vector<int32_t> &lengths, int32_t before, int32_t after) {
    std::vector<int32_t> starts{before};
    for (const int32_t length : lengths) {
        starts.push_back(starts.back() + length);
    }
    return {starts, starts.back() + after};
}

bool has_cache_features(const Problem &problem) {
    return problem.q_packing || problem.pages || problem.ring || problem.max_kv_len ||
           problem.v_in_k || is_quantised(problem.types.k) || is_quantised(problem.types.v);
}

int64_t capacity_of(const Problem &problem) {
    return round_up(problem.shape.kv_len, problem.pages ? problem.pages->size : 1);
}

Shape largest_shape(const Problem &problem) {
    Shape shape = problem.shape;
    if (problem.max_kv_len || problem.ring) {
        shape.kv_len = problem.max_kv_len.value_or(OA_MAX_LENGTH);
    }
    return shape;
}

const Layout &layout_of(const Problem &problem, Role role) {
    switch (role) {
        case Role::q:
            return problem.q_layout;
        case Role::k:
            return problem.k_layout;
        case Role::v:
            return problem.v_in_k ? problem.k_layout : problem.v_layout;
        case Role::out:
            return problem.out_layout;
        case Role::dout:
            return problem.backward->dout_layout;
        case Role::dq:
            return problem.backward->dq_layout;
        case Role::dk:
            return problem.backward->dk_layout;
        case Role::dv:
            return problem.backward->dv_layout;
        default:
            return problem.summary_layout;
    }
}

oa_tensor tensor_of(const Problem &problem, Role role) {
    const Layout &layout = layout_of(problem, role);
    oa_tensor tensor = shaped(problem, role == Role::v && problem.v_in_k ? Role::k : role);
    int64_t stride = row_bytes(tensor) + layout.row_gap;
    int64_t span = row_bytes(tensor);
    for (auto name = layout.order.rbegin(); name != layout.order.rend(); ++name) {
        const int axis = axis_named(*name);
        if (layout.repeat.find(*name) != std::string::npos) {
            tensor.strides[axis] = 0;
            continue;
        }
        tensor.strides[axis] = stride;
        span += stride * (tensor.shape[axis] - 1);
        stride *= tensor.shape[axis] + (*name == 't' ? layout.spare_tokens : 0);
    }
    const bool empty = tensor.shape[0] == 0 || tensor.shape[2] == 0;
    tensor.bytes = empty ? 0 : span;
    if (role == Role::v) {
        tensor.shape[3] = problem.shape.v_dim;
    }
    return tensor;
}

oa_tensor bias_tensor_of(const Problem &problem) {
    const Shape s = largest_shape(problem);
    const Bias &bias = *problem.bias;
    const auto size = [&](char axis, int64_t full) {
        return bias.single.find(axis) == std::string::npos ? full : 1;
    };
    const int64_t rows = size('t', s.q_len);
    const int64_t keys = size('k', s.kv_len);
    oa_tensor tensor =
        oa_tensor_4d({}, bias.dtype, size('b', s.batch), size('h', s.q_heads), rows, keys);
    tensor.bytes = tensor.shape[0] * tensor.shape[1] * rows * keys * size_of(bias.dtype);
    if (bias.keys_outermost) {
        tensor.strides[2] = size_of(bias.dtype);
        tensor.strides[3] = rows * size_of(bias.dtype);
    }
    return tensor;
}

Values values_of(const Problem &problem, Role role) {
    const Values *const inputs[] = {&problem.q, &problem.k, &problem.v};
    const auto index = static_cast<int>(role == Role::v && problem.v_in_k ? Role::k : role);
    const Values &given = role == Role::dout ? problem.backward->dout : *inputs[index];
    Values values = given ? given : standard_normal(hash(problem.seed, index));
    if (role != Role::q && problem.pages && problem.pages->shared > 0) {
        values = [values, shared = problem.pages->shared * problem.pages->size](
                     int64_t batch, int64_t head, int64_t key, int64_t d) {
            return values(key < shared ? 0 : batch, head, key, d);
        };
    }
    const std::string &repeat = layout_of(problem, role).repeat;
    if (repeat.empty()) {
        return values;
    }
    const auto step = [&](char axis) { return repeat.find(axis) == std::string::npos ? 1 : 0; };
    return [values, b = step('b'), h = step('h'), t = step('t')](int64_t batch, int64_t head,
                                                                 int64_t token, int64_t d) {
        return values(batch * b, head * h, token * t, d);
    };
}

Values rounded(const Values &values, oa_dtype dtype) {
    return [=](int64_t batch, int64_t head, int64_t token, int64_t d) {
        double value = values(batch, head, token, d);
        uint32_t stored = 0;
        MUST(oa_convert(&stored, dtype, &value, OA_F64, 1, &error));
        MUST(oa_convert(&value, OA_F64, &stored, dtype, 1, &error));
        return value;
    };
}

Values dout_of(const Problem &problem) {
    const Values stored = rounded(values_of(problem, Role::dout), problem.types.out);
    return problem.types.compute == problem.types.out ? stored
                                                      : rounded(stored, problem.types.compute);
}

Sequence sequence_of(const Problem &problem, int64_t batch) {
    const Shape largest = largest_shape(problem);
    const Span rows =
        problem.q_packing ? span_of(*problem.q_packing, batch) : Span{0, largest.q_len};
    const Span keys =
        problem.kv_packing ? span_of(*problem.kv_packing, batch) : Span{0, largest.kv_len};
    const int64_t q_len = std::min(rows.length, largest.q_len);
    const int64_t most_keys = std::min(keys.length, largest.kv_len);
    const int64_t given_len =
        per_sequence(problem.kv_lens, batch, problem.kv_len.value_or(most_keys));
    const int64_t kv_len = std::clamp<int64_t>(given_len, 0, most_keys);
    const int64_t kv_offset =
        per_sequence(problem.kv_offsets, batch, problem.kv_offset.value_or(0));
    const int64_t bottom_right = kv_offset + kv_len - q_len;
    const int64_t q_offset = problem.q_offset ? *problem.q_offset : bottom_right;
    return {.kv_len = kv_len,
            .q_offset = per_sequence(problem.q_offsets, batch, q_offset),
            .kv_offset = kv_offset,
            .q_len = q_len,
            .q_first = rows.first,
            .kv_first = keys.first,
            .room = problem.kv_packing ? keys.length : capacity_of(problem),
            .oldest_key = problem.ring ? std::max<int64_t>(kv_len - capacity_of(problem), 0) : 0};
}

int32_t alignment_of(const Problem &problem) {
    if (problem.alignment != 0) {
        return problem.alignment;
    }
    int64_t alignment = 16;
    std::vector roles{Role::q, Role::k, Role::v, Role::out};
    if (problem.backward) {
        roles.insert(roles.end(), {Role::dout, Role::dq, Role::dk, Role::dv});
    }
    for (const Role role : roles) {
        const oa_tensor tensor = shaped(problem, role);
        if (is_block(tensor.dtype) || (role == Role::v && problem.v_in_k)) {
            continue;
        }
        const Layout &layout = layout_of(problem, role);
        alignment = std::gcd(alignment, row_bytes(tensor) + layout.row_gap);
        alignment = std::gcd(alignment, layout.shift);
    }
    return static_cast<int32_t>(alignment);
}

oa_plan_desc plan_desc_of(const Problem &problem, const char *kernel) {
    const Shape &shape = problem.shape;
    const Types &types = problem.types;
    oa_plan_desc desc = OA_PLAN_DESC(.dtype = types.q, .k_dtype = types.k, .v_dtype = types.v,
                                     .out_dtype = types.out, .compute_dtype = types.compute);
    desc.q_heads = shape.q_heads;
    desc.kv_heads = shape.kv_heads;
    desc.qk_dim = shape.dim;
    desc.v_dim = shape.v_dim;
    desc.causal = problem.causal;
    desc.window = problem.window_left || problem.window_right;
    desc.softcap = problem.softcap.has_value();
    desc.alibi = !problem.alibi_slopes.empty();
    desc.bias_dtype = problem.bias ? problem.bias->dtype : OA_DTYPE_NONE;
    desc.sinks = !problem.sinks.empty();
    desc.dropout = problem.dropout.has_value();
    if (problem.score) {
        desc.score = problem.score->text.c_str();
        desc.score_inputs = problem.score->inputs.data();
        desc.score_input_count = problem.score->inputs.size();
    }
    desc.alignment = alignment_of(problem);
    if (problem.mask) {
        desc.mask = true;
        desc.mask_by_position = problem.mask->positions.has_value();
        desc.mask_block_q = problem.mask->block_q;
        desc.mask_block_kv = problem.mask->block_kv;
    }
    if (problem.hints) {
        desc.typical_batch = shape.batch;
        desc.typical_q_len = shape.q_len;
        desc.typical_kv_len = shape.kv_len;
    }
    desc.passes = problem.passes;
    desc.page_size = problem.pages ? problem.pages->size : 0;
    desc.packed = problem.q_packing.has_value();
    desc.ring = problem.ring;
    desc.batch_invariant = problem.batch_invariant;
    if (problem.backward) {
        add_backward(problem, desc);
    }
    desc.kernel = kernel;
    if (!problem.settings.empty()) {
        desc.kernel_settings = problem.settings.c_str();
    } else if (kernel != nullptr) {
        desc.kernel_settings = std::getenv("OMNIATTN_KERNEL_SETTINGS");
    }
    return desc;
}

oa_forward_args args_of(const Problem &problem) {
    oa_forward_args args = OA_FORWARD_ARGS();
    args.q = tensor_of(problem, Role::q);
    args.k = tensor_of(problem, Role::k);
    args.v = tensor_of(problem, Role::v);
    args.out = tensor_of(problem, Role::out);
    args.lse = problem.lse ? tensor_of(problem, Role::lse) : oa_tensor{};
    args.row_max = problem.row_max ? tensor_of(problem, Role::row_max) : oa_tensor{};
    args.scale = given(problem.scale);
    args.softcap = given(problem.softcap);
    args.window_left = given(problem.window_left);
    args.window_right = given(problem.window_right);
    args.kv_len = given(problem.kv_len);
    args.q_offset = given(problem.q_offset);
    args.kv_offset = given(problem.kv_offset);
    if (problem.dropout) {
        args.dropout = OA_GIVEN(problem.dropout->share);
        args.seed = problem.dropout->seed_on_device ? 0 : problem.dropout->seed;
        args.batch_base = problem.dropout->batch_base;
        args.head_base = problem.dropout->head_base;
    }
    const Shape largest = largest_shape(problem);
    if (largest.q_len != args.q.shape[2]) {
        args.max_q_len = OA_GIVEN(static_cast<int32_t>(largest.q_len));
    }
    const int64_t room = problem.kv_packing ? problem.kv_packing->tokens : capacity_of(problem);
    if (largest.kv_len != (problem.ring ? OA_MAX_LENGTH : room)) {
        args.max_kv_len = OA_GIVEN(static_cast<int32_t>(largest.kv_len));
    }
    args.kv_splits = problem.kv_splits;
    return args;
}

}  // namespace oa_test
