#include "backward_call.hpp"

#include "cache.hpp"
#include "devices.hpp"

namespace oa_test {
namespace {

// Small, so that f32 keeps nearly all of what is added to it.
float starting_value(int64_t element) { return static_cast<float>(element % 7 - 3) / 64 + 0x1p-7F; }

bool is_of_rows(const std::string &name) { return name.empty() || name == "q"; }
bool is_of_keys(const std::string &name) { return name == "k" || name == "v"; }

}  // namespace

oa_backward_args backward_args_of(const Problem &problem, const oa_forward_args *forward) {
    const Backward &backward = *problem.backward;
    oa_backward_args args = OA_BACKWARD_ARGS(.forward = forward);
    args.dout = tensor_of(problem, Role::dout);
    args.dlse = backward.dlse ? tensor_of(problem, Role::dlse) : oa_tensor{};
    args.dq = backward.dq ? tensor_of(problem, Role::dq) : oa_tensor{};
    args.dk = backward.dk_and_dv ? tensor_of(problem, Role::dk) : oa_tensor{};
    args.dv = backward.dk_and_dv ? tensor_of(problem, Role::dv) : oa_tensor{};
    args.accumulate = backward.accumulate;
    return args;
}

BackwardCall::BackwardCall(oa_device *device, const oa_plan *plan, Problem problem,
                           const Results &results)
    : forward(device, plan, problem),
      args(backward_args_of(problem, &forward.args)),
      plan_(plan),
      problem_(std::move(problem)),
      memory_(device, problem_.separate_buffers) {
    const Backward &backward = *problem_.backward;
    forward.load(results);
    place("", args.dout, backward.dout_layout.shift);
    place("", args.dlse, 4);
    place("q", args.dq, backward.dq_layout.shift);
    place("k", args.dk, backward.dk_layout.shift);
    place("v", args.dv, backward.dv_layout.shift);
    if (backward.dbias) {
        place_summed("bias", args.dbias, forward.args.bias);
    }
    if (backward.dsinks) {
        place_summed("sinks", args.dsinks, forward.args.sinks);
    }
    score_gradients.reserve(backward.score_gradients.size());
    for (const std::string_view name : backward.score_gradients) {
        const auto input = std::ranges::find(forward.score_inputs, name, &oa_expr_input::name);
        score_gradients.push_back({input->name});
        place_summed(input->name, score_gradients.back().gradient, input->tensor);
    }
    args.score_gradients = score_gradients.data();
    args.score_gradient_count = score_gradients.size();
    MUST(oa_backward_query(plan, &args, &info, &error));
    workspace_ = memory_.add("the workspace", info.workspace_bytes);

    write_rows(args.dout, values_of(problem_, Role::dout));
    write_rows(args.dlse, backward.dlse);
    for (const Placed &placed : placed_) {
        const int64_t width = shape_of(placed)[3];
        const auto start = [&](int64_t row, int64_t offset) {
            for (int64_t d = 0; d < width; d++) {
                const float value = starting_value(row * width + d);
                std::memcpy(memory_.host(placed.region) + offset + 4 * d, &value, sizeof value);
            }
        };
        if (backward.accumulate && !placed.name.empty()) {
            for_each_row(placed, start);
        }
    }
    memory_.upload();
    for (const Placed &placed : placed_) {
        placed.argument->address = memory_.range(placed.region).address;
    }
    args.workspace = memory_.workspace(workspace_);
}

void BackwardCall::place(const std::string &name, oa_tensor &argument, int64_t shift) {
    if (argument.dtype != OA_DTYPE_NONE) {
        const std::string title = name.empty() ? "dout or dlse" : "d" + name;
        placed_.push_back({name, &argument, argument, memory_.add(title, argument.bytes, shift)});
    }
}

void BackwardCall::place_summed(const std::string &name, oa_tensor &argument,
                                const oa_tensor &input) {
    argument = {.bytes = sizeof(float), .dtype = OA_F32, .rank = input.rank};
    for (int axis = input.rank - 1; axis >= 0; axis--) {
        argument.shape[axis] = input.shape[axis];
        argument.strides[axis] = static_cast<int64_t>(argument.bytes);
        argument.bytes *= input.shape[axis];
    }
    place(name, argument, sizeof(float));
}

std::array<int64_t, 4> BackwardCall::shape_of(const Placed &placed) const {
    const Shape &shape = problem_.shape;
    const int64_t *own = placed.tensor.shape;
    if (is_of_rows(placed.name)) {
        return {shape.batch, shape.q_heads, shape.q_len, placed.tensor.rank == 4 ? own[3] : 1};
    }
    if (is_of_keys(placed.name)) {
        int64_t keys = shape.kv_len;
        for (int64_t batch = 0; batch < shape.batch; batch++) {
            keys = std::max(keys, sequence_of(problem_, batch).room);
        }
        return {shape.batch, shape.kv_heads, keys, own[3]};
    }
    if (placed.name == "bias") {
        return {own[0], own[1], own[2], own[3]};
    }
    return {1, 1, 1, static_cast<int64_t>(placed.tensor.bytes / sizeof(float))};
}

void BackwardCall::for_each_row(const Placed &placed, const RowVisitor &visit) const {
    const auto shape = shape_of(placed);
    const bool of_keys = is_of_keys(placed.name);
    const Placement placement(problem_);
    for (int64_t row = 0; row < shape[0] * shape[1] * shape[2]; row++) {
        const RowIndex at{row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]};
        if (!of_keys && !is_of_rows(placed.name)) {
            visit(row, row * shape[3] * 4);
            continue;
        }
        const Sequence sequence = sequence_of(problem_, at.batch);
        if (at.row < (of_keys ? sequence.room : sequence.q_len)) {
            visit(row, offset_of(placed.tensor, *placement.of(of_keys ? Role::k : Role::q, at)));
        }
    }
}

void BackwardCall::write_rows(const oa_tensor &argument, const Values &values) {
    const auto placed = std::ranges::find(placed_, &argument, &Placed::argument);
    if (placed == placed_.end()) {
        return;
    }
    std::vector<double> row(shape_of(*placed)[3]);
    for_each_row(*placed, [&](int64_t index, int64_t offset) {
        const RowIndex at = row_index(problem_.shape, index);
        for (int64_t d = 0; d < std::ssize(row); d++) {
            row[d] = values(at.batch, at.head, at.row, d);
        }
        MUST(oa_convert(memory_.host(placed->region) + offset, argument.dtype, row.data(), OA_F64,
                        row.size(), &error));
    });
}

void BackwardCall::send(const oa_target *target) const {
    MUST(oa_backward(plan_, &args, target, &error));
}

Gradients BackwardCall::collect() {
    memory_.download();
    Gradients gradients;
    for (const Placed &placed : placed_) {
        if (placed.name.empty()) {
            continue;
        }
        Gradient gradient{shape_of(placed)};
        const int64_t width = gradient.shape[3];
        std::vector<uint8_t> bytes(width * size_of(placed.tensor.dtype));
        for_each_row(placed, [&](int64_t row, int64_t offset) {
            float *to = gradient.values.data() + row * width;
            memory_.take(placed.region, offset, bytes.data(), bytes.size());
            MUST(oa_convert(to, OA_F32, bytes.data(), placed.tensor.dtype, width, &error));
            for (int64_t d = 0; problem_.backward->accumulate && d < width; d++) {
                to[d] -= starting_value(row * width + d);
            }
        });
        gradients.emplace(placed.name, std::move(gradient));
    }
    memory_.ignore(workspace_);
    memory_.expect_rest_unchanged();
    return gradients;
}

Gradients BackwardCall::run() {
    send();
    forward.expect_nothing_written();
    return collect();
}

void BackwardCall::expect_nothing_written() {
    forward.expect_nothing_written();
    memory_.download();
    memory_.expect_rest_unchanged();
}

Gradients reference_gradients(const Problem &problem, const Results &forward) {
    Problem plain = problem;
    const Backward &given = *problem.backward;
    plain.backward = {.dout = dout_of(problem),
                      .dlse = given.dlse,
                      .grad_dtype = OA_F32,
                      .dq = given.dq,
                      .dk_and_dv = given.dk_and_dv,
                      .dbias = given.dbias,
                      .dsinks = given.dsinks,
                      .score_gradients = given.score_gradients};
    plain.types.out = OA_F32;
    plain.out_layout = {};
    plain.alignment = 0;
    plain.passes = 0;
    plain.settings.clear();
    if (plain.mask) {
        plain.mask->edit = nullptr;
    }
    const Plan plan = make_plan(reference_device(), plan_desc_of(plain, nullptr));
    return BackwardCall(reference_device(), plan.get(), plain, forward).run();
}

}  // namespace oa_test
