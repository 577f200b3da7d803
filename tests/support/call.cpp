#include "call.hpp"

#include "devices.hpp"

namespace oa_test {
namespace {

// Wider than an element, so that a kernel must use the stride.
constexpr int64_t per_sequence_stride = 12;

template <typename T>
std::vector<T> entries_in(oa_range range) {
    const auto *first = reinterpret_cast<const T *>(host_pointer(range.address));
    return {first, first + range.bytes / sizeof(T)};
}

template <typename T>
Memory::Region add_list(Memory &memory, const char *name, const std::vector<T> &list) {
    return memory.add_copy(name, list.data(), list.size() * sizeof(T));
}

int64_t offset_of(const oa_tensor &tensor, const RowIndex &at) {
    return at.batch * tensor.strides[0] + at.head * tensor.strides[1] + at.row * tensor.strides[2];
}

// An axis of stride 0 holds one entry.
int64_t stored(const oa_tensor &tensor, int axis, int64_t count) {
    return tensor.strides[axis] == 0 ? std::min<int64_t>(count, 1) : count;
}

void write_per_sequence(uint8_t *to, const std::vector<int32_t> &values) {
    for (size_t i = 0; i < values.size(); i++) {
        std::memcpy(to + i * per_sequence_stride, &values[i], sizeof(int32_t));
    }
}

}  // namespace

HostMask build_mask(const Shape &shape, const Mask &mask) {
    const oa_mask_desc desc =
        OA_MASK_DESC(.batch = mask.batch, .heads = mask.heads,
                     .q_len = lengths_of(shape, mask).q_len,
                     .kv_len = lengths_of(shape, mask).kv_len, .block_q = mask.built_block_q,
                     .block_kv = mask.built_block_kv);
    const auto ask = [](void *user, int32_t batch, int32_t head, int32_t q, int32_t kv) {
        return (*static_cast<Visible *>(user))(batch, head, q, kv);
    };
    Visible visible = mask.visible;
    oa_mask *built = nullptr;
    MUST(oa_mask_from_callback(&desc, ask, &visible, &built, &error));
    return HostMask(built);
}

MaskLists packed_lists(const Shape &shape, const Mask &mask, const oa_plan *plan) {
    const HostMask built = build_mask(shape, mask);
    size_t bytes = 0;
    MUST(oa_mask_pack(built.get(), plan, nullptr, 0, &bytes, &error));
    std::vector<uint8_t> packed(bytes);
    MUST(oa_mask_pack(built.get(), plan, packed.data(), packed.size(), &bytes, &error));
    oa_mask_view view = OA_MASK_VIEW();
    MUST(oa_mask_view_packed(packed.data(), bytes, oa_host_range(packed.data(), bytes).address,
                             &view, &error));
    return {entries_in<oa_mask_row>(view.rows), entries_in<oa_mask_run>(view.full_runs),
            entries_in<oa_mask_partial>(view.partial_blocks), entries_in<uint32_t>(view.tiles)};
}

PlacedMask::PlacedMask(Memory &memory, const Shape &shape, const Mask &mask, const oa_plan *plan)
    : view(OA_MASK_VIEW(.batch = mask.batch, .heads = mask.heads,
                        .q_len = lengths_of(shape, mask).q_len,
                        .kv_len = lengths_of(shape, mask).kv_len, .block_q = mask.block_q,
                        .block_kv = mask.block_kv)) {
    MaskLists lists = packed_lists(shape, mask, plan);
    if (mask.edit) {
        mask.edit(lists);
    }
    regions_ = {add_list(memory, "mask rows", lists.rows),
                add_list(memory, "mask runs", lists.runs),
                add_list(memory, "mask partials", lists.partials),
                add_list(memory, "mask tiles", lists.tiles)};
}

void PlacedMask::resolve(const Memory &memory) {
    view.rows = memory.range(regions_[0]);
    view.full_runs = memory.range(regions_[1]);
    view.partial_blocks = memory.range(regions_[2]);
    view.tiles = memory.range(regions_[3]);
}

Call::Call(oa_device *device, const oa_plan *plan, Problem problem)
    : args(args_of(problem)),
      plan_(plan),
      problem_(std::move(problem)),
      memory_(device, problem_.separate_buffers) {
    add_tensor(Role::q, "q");
    add_tensor(Role::k, "k");
    add_tensor(Role::v, "v");
    add_tensor(Role::out, "out");
    add_tensor(Role::lse, "lse");
    add_tensor(Role::row_max, "row_max");
    add_per_sequence(args.kv_lens, "kv_lens", problem_.kv_lens);
    add_per_sequence(args.q_offsets, "q_offsets", problem_.q_offsets);
    add_per_sequence(args.kv_offsets, "kv_offsets", problem_.kv_offsets);
    add_per_head(args.alibi_slopes, "alibi_slopes", problem_.alibi_slopes);
    add_per_head(args.sinks, "sinks", problem_.sinks);
    if (problem_.bias) {
        add_bias();
    }
    if (problem_.score) {
        add_score_inputs();
    }
    if (problem_.dropout && problem_.dropout->seed_on_device) {
        add_device_seed();
    }
    if (problem_.mask) {
        args.mask = &mask_.emplace(memory_, problem_.shape, *problem_.mask, plan).view;
    }
    MUST(oa_forward_query(plan, &args, &info, &error));
    workspace_ = memory_.add("the workspace", info.workspace_bytes);
    for (const Role role : {Role::q, Role::k, Role::v}) {
        write_input(role);
    }

    memory_.upload();
    for (const auto &[tensor, region] : placed_) {
        tensor->address = memory_.range(region).address;
    }
    if (mask_) {
        mask_->resolve(memory_);
    }
    if (info.workspace_bytes > 0) {
        args.workspace = memory_.workspace(workspace_);
    }
}

oa_tensor &Call::argument(Role role) {
    oa_tensor *const tensors[] = {&args.q, &args.k, &args.v, &args.out, &args.lse, &args.row_max};
    return *tensors[static_cast<int>(role)];
}

void Call::add_tensor(Role role, const char *name) {
    oa_tensor &tensor = argument(role);
    if (tensor.dtype != OA_DTYPE_NONE) {
        const Memory::Region region =
            memory_.add(name, tensor.bytes, layout_of(problem_, role).shift);
        regions_[static_cast<int>(role)] = region;
        placed_.emplace_back(&tensor, region);
    }
}

void Call::add_per_sequence(oa_tensor &tensor, const char *name,
                            const std::vector<int32_t> &values) {
    if (values.empty()) {
        return;
    }
    const uint64_t bytes = (values.size() - 1) * per_sequence_stride + sizeof(int32_t);
    tensor = oa_tensor_1d({0, bytes}, OA_I32, problem_.shape.batch);
    tensor.strides[0] = values.size() == 1 ? 0 : per_sequence_stride;
    const Memory::Region region = memory_.add(name, bytes, sizeof(int32_t));
    write_per_sequence(memory_.host(region), values);
    placed_.emplace_back(&tensor, region);
}

void Call::add_per_head(oa_tensor &tensor, const char *name, const std::vector<float> &values) {
    if (values.empty()) {
        return;
    }
    tensor = oa_tensor_1d({0, 2 * values.size() * sizeof(float)}, OA_F32, std::ssize(values));
    tensor.strides[0] *= 2;
    const Memory::Region region = memory_.add(name, tensor.bytes, sizeof(float));
    for (size_t head = 0; head < values.size(); head++) {
        std::memcpy(memory_.host(region) + head * tensor.strides[0], &values[head], sizeof(float));
    }
    placed_.emplace_back(&tensor, region);
}

void Call::add_bias() {
    const oa_tensor tensor = args.bias = bias_tensor_of(problem_);
    const Memory::Region region = memory_.add("bias", tensor.bytes, size_of(tensor.dtype));
    const int64_t *shape = tensor.shape;
    for (int64_t row = 0; row < shape[0] * shape[1] * shape[2]; row++) {
        const RowIndex at{row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]};
        for (int64_t key = 0; key < shape[3]; key++) {
            const double value = problem_.bias->values(at.batch, at.head, at.row, key);
            MUST(oa_convert(memory_.host(region) + offset_of(tensor, at) + key * tensor.strides[3],
                            tensor.dtype, &value, OA_F64, 1, &error));
        }
    }
    placed_.emplace_back(&args.bias, region);
}

void Call::add_score_inputs() {
    score_inputs = problem_.score->inputs;
    args.score_inputs = score_inputs.data();
    args.score_input_count = score_inputs.size();
    for (oa_expr_input &input : score_inputs) {
        oa_tensor &tensor = input.tensor;
        if (tensor.bytes > 0) {
            const Memory::Region region =
                memory_.add(input.name, tensor.bytes, size_of(tensor.dtype));
            std::memcpy(memory_.host(region), host_pointer(tensor.address), tensor.bytes);
            placed_.emplace_back(&tensor, region);
        }
    }
}

void Call::add_device_seed() {
    const uint64_t seed = problem_.dropout->seed;
    args.device_seed = oa_tensor_1d({0, sizeof seed}, OA_U64, 1);
    placed_.emplace_back(&args.device_seed, memory_.add_copy("device_seed", &seed, sizeof seed));
}

void Call::write_input(Role role) {
    const oa_tensor tensor = tensor_of(problem_, role);
    const Values values = values_of(problem_, role);
    uint8_t *base = memory_.host(regions_[static_cast<int>(role)]);
    if (problem_.zero_unused_keys) {
        std::fill_n(base, tensor.bytes, 0);
    }
    std::vector<double> row(tensor.shape[3]);
    int64_t written = 0;  // tokens that an earlier sequence has left in shared memory
    for (int64_t batch = 0; batch < tensor.shape[0]; batch++) {
        const int64_t used =
            role == Role::q ? tensor.shape[2] : sequence_of(problem_, batch).kv_len;
        const int64_t tokens = stored(tensor, 2, used);
        for (int64_t head = 0; head < stored(tensor, 1, tensor.shape[1]); head++) {
            for (int64_t token = written; token < tokens; token++) {
                for (int64_t d = 0; d < tensor.shape[3]; d++) {
                    row[d] = values(batch, head, token, d);
                }
                MUST(oa_convert(base + offset_of(tensor, {batch, head, token}), tensor.dtype,
                                row.data(), OA_F64, row.size(), &error));
            }
        }
        written = tensor.strides[0] == 0 ? std::max(written, tokens) : 0;
    }
}

void Call::send(const oa_target *target) const { MUST(oa_forward(plan_, &args, target, &error)); }

std::vector<float> Call::take_result(Role role) {
    if (argument(role).dtype == OA_DTYPE_NONE) {
        return {};
    }
    const oa_tensor tensor = tensor_of(problem_, role);
    const int64_t width = role == Role::out ? tensor.shape[3] : 1;
    const int64_t rows = row_count(problem_.shape);
    std::vector<uint8_t> row(oa_dtype_bytes(tensor.dtype, width));
    std::vector<float> values(rows * width);
    for (int64_t index = 0; index < rows; index++) {
        memory_.take(regions_[static_cast<int>(role)],
                     offset_of(tensor, row_index(problem_.shape, index)), row.data(), row.size());
        MUST(oa_convert(&values[index * width], OA_F32, row.data(), tensor.dtype, width, &error));
    }
    return values;
}

Results Call::collect() {
    memory_.download();
    Results results{take_result(Role::out), take_result(Role::lse), take_result(Role::row_max)};
    memory_.ignore(workspace_);
    memory_.expect_rest_unchanged();
    return results;
}

void Call::expect_nothing_written() {
    memory_.download();
    memory_.expect_rest_unchanged();
}

void Call::reset(const std::vector<int32_t> &kv_lens) {
    for (const auto &[tensor, region] : placed_) {
        if (tensor == &args.kv_lens) {
            write_per_sequence(memory_.host(region), kv_lens);
        }
    }
    memory_.upload();
}

Results reference(const Problem &problem) {
    Problem plain = problem;
    plain.types.out = OA_F32;
    for (Layout *layout : {&plain.q_layout, &plain.k_layout, &plain.v_layout, &plain.out_layout,
                           &plain.summary_layout}) {
        *layout = {.repeat = layout->repeat};
    }
    plain.lse = true;
    plain.row_max = true;
    plain.alignment = 0;
    plain.settings.clear();
    if (plain.mask) {
        plain.mask->edit = nullptr;
    }
    const Plan plan = make_plan(reference_device(), plan_desc_of(plain, nullptr));
    return Call(reference_device(), plan.get(), plain).run();
}

}  // namespace oa_test
