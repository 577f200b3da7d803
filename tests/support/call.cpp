#include "call.hpp"

#include "cache.hpp"
#include "devices.hpp"

namespace oa_test {
namespace {

template <typename T>
std::vector<T> entries_in(oa_range range) {
    const auto *first = reinterpret_cast<const T *>(host_pointer(range.address));
    return {first, first + range.bytes / sizeof(T)};
}

template <typename T>
Memory::Region add_list(Memory &memory, const char *name, const std::vector<T> &list) {
    return memory.add_copy(name, list.data(), list.size() * sizeof(T));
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
    return {entries_in<oa_mask_row>(view.rows),
            entries_in<oa_mask_run>(view.full_runs),
            entries_in<oa_mask_partial>(view.partial_blocks),
            entries_in<uint32_t>(view.tiles),
            entries_in<oa_mask_row>(view.columns),
            entries_in<oa_mask_run>(view.column_runs),
            entries_in<oa_mask_partial>(view.column_partials)};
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
    if (!lists.columns.empty()) {
        regions_.push_back(add_list(memory, "mask columns", lists.columns));
        regions_.push_back(add_list(memory, "mask column runs", lists.column_runs));
        regions_.push_back(add_list(memory, "mask column partials", lists.column_partials));
    }
}

void PlacedMask::resolve(const Memory &memory) {
    const std::array ranges{&view.rows,    &view.full_runs,   &view.partial_blocks, &view.tiles,
                            &view.columns, &view.column_runs, &view.column_partials};
    for (size_t i = 0; i < regions_.size(); i++) {
        *ranges[i] = memory.range(regions_[i]);
    }
}

Call::Call(oa_device *device, const oa_plan *plan, Problem problem)
    : args(args_of(problem)),
      plan_(plan),
      problem_(std::move(problem)),
      memory_(device, problem_.separate_buffers) {
    add_tensor(Role::q, "q");
    add_tensor(Role::k, "k");
    if (!problem_.v_in_k) {
        add_tensor(Role::v, "v");
    }
    add_tensor(Role::out, "out");
    add_tensor(Role::lse, "lse");
    add_tensor(Role::row_max, "row_max");
    add_per_sequence(args.kv_lens, "kv_lens", problem_.kv_lens);
    add_per_sequence(args.q_offsets, "q_offsets", problem_.q_offsets);
    add_per_sequence(args.kv_offsets, "kv_offsets", problem_.kv_offsets);
    add_per_head(args.alibi_slopes, "alibi_slopes", problem_.alibi_slopes);
    add_per_head(args.sinks, "sinks", problem_.sinks);
    add_cache_tensors();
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
        args.mask = &mask_.emplace(memory_, largest_shape(problem_), *problem_.mask, plan).view;
    }
    if (!problem_.backward || (problem_.passes & OA_PASS_FORWARD) != 0) {
        MUST(oa_forward_query(plan, &args, &info, &error));
    }
    workspace_ = memory_.add("the workspace", info.workspace_bytes);
    write_inputs();

    memory_.upload();
    for (const auto &[tensor, region] : placed_) {
        tensor->address = memory_.range(region).address;
    }
    if (problem_.v_in_k) {
        args.v.address = args.k.address;
        args.v_scale = args.k_scale;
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

void Call::place(oa_tensor &tensor, const char *name, int64_t shift) {
    placed_.emplace_back(&tensor, memory_.add(name, tensor.bytes, shift));
}

void Call::add_per_sequence(oa_tensor &tensor, const char *name,
                            const std::vector<int32_t> &values) {
    if (!values.empty()) {
        tensor = per_sequence_tensor(values, problem_.shape.batch);
        place(tensor, name, sizeof(int32_t));
    }
}

void Call::add_cache_tensors() {
    const int64_t batch = problem_.shape.batch;
    if (problem_.q_packing) {
        args.q_starts = per_sequence_tensor(problem_.q_packing->starts, batch + 1);
        place(args.q_starts, "q_starts", sizeof(int32_t));
    }
    if (problem_.kv_packing) {
        args.kv_starts = per_sequence_tensor(problem_.kv_packing->starts, batch + 1);
        place(args.kv_starts, "kv_starts", sizeof(int32_t));
    }
    if (problem_.pages) {
        args.page_table = page_table_of(problem_);
        place(args.page_table, "page_table", sizeof(int32_t));
    }
    if (problem_.k_scales) {
        args.k_scale = scale_tensor_of(problem_, Role::k);
        place(args.k_scale, "k_scale", sizeof(float));
    }
    if (problem_.v_scales) {
        args.v_scale = scale_tensor_of(problem_, Role::v);
        place(args.v_scale, "v_scale", sizeof(float));
    }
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

// The host's copy of one of the tensors of `args`, or null if it has none.
uint8_t *Call::cleared(const oa_tensor &tensor) {
    for (const auto &[placed, region] : placed_) {
        if (placed == &tensor) {
            memory_.clear(region);
            return memory_.host(region);
        }
    }
    return nullptr;
}

void Call::write_inputs() {
    write_per_sequence(cleared(args.kv_lens), problem_.kv_lens);
    write_per_sequence(cleared(args.q_offsets), problem_.q_offsets);
    write_per_sequence(cleared(args.kv_offsets), problem_.kv_offsets);
    if (problem_.q_packing) {
        write_per_sequence(cleared(args.q_starts), problem_.q_packing->starts);
    }
    if (problem_.kv_packing) {
        write_per_sequence(cleared(args.kv_starts), problem_.kv_packing->starts);
    }
    const Placement placement(problem_);
    placement.write_table(cleared(args.page_table));
    placement.write(Role::q, cleared(args.q), nullptr);
    placement.write(Role::k, cleared(args.k), cleared(args.k_scale));
    if (!problem_.v_in_k) {
        placement.write(Role::v, cleared(args.v), cleared(args.v_scale));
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
    std::vector<float> values(rows * width, role == Role::out ? 0 : -INFINITY);
    for (int64_t index = 0; index < rows; index++) {
        RowIndex at = row_index(problem_.shape, index);
        if (problem_.q_packing) {
            const Sequence sequence = sequence_of(problem_, at.batch);
            if (at.row >= sequence.q_len) {
                continue;
            }
            at = {0, at.head, sequence.q_first + at.row};
        }
        memory_.take(regions_[static_cast<int>(role)], offset_of(tensor, at), row.data(),
                     row.size());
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

void Call::load(Problem problem) {
    problem_ = std::move(problem);
    write_inputs();
    memory_.upload();
}

void Call::load(const Results &results) {
    const Placement placement(problem_);
    const int64_t dim = problem_.shape.v_dim;
    uint8_t *out = cleared(args.out);
    uint8_t *lse = cleared(args.lse);
    for (int64_t index = 0; index < row_count(problem_.shape); index++) {
        const RowIndex at = row_index(problem_.shape, index);
        if (at.row < sequence_of(problem_, at.batch).q_len) {
            const RowIndex to = *placement.of(Role::q, at);
            MUST(oa_convert(out + offset_of(args.out, to), args.out.dtype,
                            &results.out[index * dim], OA_F32, dim, &error));
            std::memcpy(lse + offset_of(args.lse, to), &results.lse[index], sizeof(float));
        }
    }
    memory_.upload();
}

oa_call_info query(const oa_plan *plan, const Problem &problem) {
    oa_forward_args args = args_of(problem);
    if (!problem.kv_lens.empty()) {
        args.kv_lens = oa_tensor_1d({}, OA_I32, problem.shape.batch);
    }
    if (problem.q_packing) {
        args.q_starts = oa_tensor_1d({}, OA_I32, problem.shape.batch + 1);
    }
    if (problem.kv_packing) {
        args.kv_starts = args.q_starts;
    }
    if (problem.pages) {
        args.page_table = page_table_of(problem);
    }
    oa_call_info info = OA_CALL_INFO();
    MUST(oa_forward_query(plan, &args, &info, &error));
    return info;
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
    plain.passes = OA_PASS_PREFILL;
    plain.kv_splits = 0;
    plain.backward.reset();
    plain.batch_invariant = false;
    if (plain.mask) {
        plain.mask->edit = nullptr;
    }
    const Plan plan = make_plan(reference_device(), plan_desc_of(plain, nullptr));
    return Call(reference_device(), plan.get(), plain).run();
}

}  // namespace oa_test
