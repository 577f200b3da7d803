#include "problem.hpp"

#include <cstdlib>
#include <numeric>

#include "random.hpp"

namespace oa_test {
namespace {

int axis_named(char name) { return static_cast<int>(std::string_view("bht").find(name)); }

oa_tensor shaped(const Problem &problem, Role role) {
    const Shape &s = problem.shape;
    const Types &types = problem.types;
    switch (role) {
        case Role::q:
            return oa_tensor_4d({}, types.q, s.batch, s.q_heads, s.q_len, s.dim);
        case Role::k:
            return oa_tensor_4d({}, types.k, s.batch, s.kv_heads, s.kv_len, s.dim);
        case Role::v:
            return oa_tensor_4d({}, types.v, s.batch, s.kv_heads, s.kv_len, s.v_dim);
        case Role::out:
            return oa_tensor_4d({}, types.out, s.batch, s.q_heads, s.q_len, s.v_dim);
        default:
            return oa_tensor_3d({}, OA_F32, s.batch, s.q_heads, s.q_len);
    }
}

int64_t row_bytes(const oa_tensor &tensor) {
    return size_of(tensor.dtype) * (tensor.rank == 4 ? tensor.shape[3] : 1);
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

}  // namespace

Values constant(double value) {
    return [value](int64_t, int64_t, int64_t, int64_t) { return value; };
}

Values standard_normal(uint64_t seed, double factor, double mean) {
    return [=](int64_t batch, int64_t head, int64_t token, int64_t d) {
        return mean + factor * normal(hash(seed, batch, head, token, d));
    };
}

const Layout &layout_of(const Problem &problem, Role role) {
    switch (role) {
        case Role::q:
            return problem.q_layout;
        case Role::k:
            return problem.k_layout;
        case Role::v:
            return problem.v_layout;
        case Role::out:
            return problem.out_layout;
        default:
            return problem.summary_layout;
    }
}

oa_tensor tensor_of(const Problem &problem, Role role) {
    const Layout &layout = layout_of(problem, role);
    oa_tensor tensor = shaped(problem, role);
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
    return tensor;
}

oa_tensor bias_tensor_of(const Problem &problem) {
    const Shape &s = problem.shape;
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
    const auto index = static_cast<int>(role);
    Values values = *inputs[index] ? *inputs[index] : standard_normal(hash(problem.seed, index));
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

Sequence sequence_of(const Problem &problem, int64_t batch) {
    const int64_t capacity = problem.shape.kv_len;
    const int64_t given_len =
        per_sequence(problem.kv_lens, batch, problem.kv_len.value_or(capacity));
    const int64_t kv_len = std::clamp<int64_t>(given_len, 0, capacity);
    const int64_t kv_offset =
        per_sequence(problem.kv_offsets, batch, problem.kv_offset.value_or(0));
    const int64_t bottom_right = kv_offset + kv_len - problem.shape.q_len;
    const int64_t q_offset = problem.q_offset ? *problem.q_offset : bottom_right;
    return {kv_len, per_sequence(problem.q_offsets, batch, q_offset), kv_offset};
}

int32_t alignment_of(const Problem &problem) {
    if (problem.alignment != 0) {
        return problem.alignment;
    }
    int64_t alignment = 16;
    for (const Role role : {Role::q, Role::k, Role::v, Role::out}) {
        const Layout &layout = layout_of(problem, role);
        alignment = std::gcd(alignment, row_bytes(shaped(problem, role)) + layout.row_gap);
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
    return args;
}

}  // namespace oa_test
