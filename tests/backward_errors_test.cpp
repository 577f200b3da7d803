// Backward plans and calls: what is refused, and what the query tells.
#include "expr_support.hpp"
#include "support/backward.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"

namespace oa_test {
namespace {

oa_status create(const oa_plan_desc &desc, oa_error *error) {
    oa_plan *plan = nullptr;
    const oa_status status = oa_plan_create(reference_device(), &desc, &plan, error);
    oa_plan_destroy(plan);
    return status;
}

// Creates a plan from `valid` after the statement `change` has edited it as `desc`.
#define EXPECT_DESC_GIVES(status, change, ...)                     \
    do {                                                           \
        oa_plan_desc desc = valid;                                 \
        (change);                                                  \
        EXPECT_REFUSAL(create(desc, &error), status, __VA_ARGS__); \
    } while (false)
#define EXPECT_BAD_DESC(...) EXPECT_DESC_GIVES(OA_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

constexpr Shape backward_shape{2, 4, 2, 10, 20, 64};

TEST(BackwardPlans, RefuseCachesByName) {
    const oa_plan_desc valid =
        plan_desc_of({.shape = backward_shape, .backward = Backward{}}, nullptr);
    EXPECT_DESC_GIVES(OA_ERROR_UNSUPPORTED, desc.page_size = 16, "OA_PASS_BACKWARD", "page_size");
    EXPECT_DESC_GIVES(OA_ERROR_UNSUPPORTED, desc.ring = true, "OA_PASS_BACKWARD", "ring");
    EXPECT_DESC_GIVES(OA_ERROR_UNSUPPORTED, desc.k_dtype = OA_Q8_0, "quantised", "q8_0");
    EXPECT_DESC_GIVES(OA_ERROR_UNSUPPORTED, desc.v_dtype = OA_F8_E4M3, "quantised", "f8_e4m3");
}

TEST(BackwardPlans, RefuseOptionsThatDoNotFit) {
    const oa_plan_desc valid =
        plan_desc_of({.shape = backward_shape, .backward = Backward{}}, nullptr);
    EXPECT_BAD_DESC(desc.grad_dtype = OA_F64, "grad_dtype is f64");
    EXPECT_BAD_DESC((desc.grad_dtype = OA_F32, desc.passes = 0), "grad_dtype", "OA_PASS_BACKWARD");
    EXPECT_BAD_DESC(desc.bias_gradient = true, "bias_gradient", "bias_dtype");
    EXPECT_BAD_DESC((desc.atomics = true, desc.batch_invariant = true), "atomics",
                    "batch_invariant");
    EXPECT_BAD_DESC((desc.kernel = "reference", desc.kernel_settings = "tile_q=64"), "tile_q=64",
                    "dq.");
}

// Of a float tensor, an integer one and a scalar.
Problem with_inputs() {
    static const std::vector<float> table(4);
    static const std::vector<int32_t> ids(4);
    return {.shape = backward_shape,
            .score = Score{"score * gain + table[h] + ids[h]",
                           [](double score, const Point &) { return score; },
                           {expr_test::vector_input("table", OA_F32, table),
                            expr_test::vector_input("ids", OA_I32, ids),
                            {.name = "gain", .scalar_dtype = OA_F32, .scalar = 1}}},
            .backward = Backward{.score_gradients = {"table"}}};
}

TEST(BackwardPlans, RefuseGradientsOfAnythingButFloatTensors) {
    const Problem problem = with_inputs();
    const oa_plan_desc valid = plan_desc_of(problem, nullptr);
    EXPECT_BAD_DESC(desc.broadcast_atomics = false, "score_gradients", "broadcast_atomics");
    EXPECT_BAD_DESC(desc.score_gradients = nullptr, "score_gradients is NULL");
    EXPECT_BAD_DESC(desc.score_gradient_count = 8, "score_gradient_count is 8", "7");
    EXPECT_BAD_DESC((desc.score = nullptr, desc.score_input_count = 0), "score_gradients",
                    "score is not");
    for (const char *name : {"ids", "gain", "unknown"}) {
        EXPECT_BAD_DESC(desc.score_gradients = &name, name);
    }
}

// The checks come before any backend, so one device shows them all.
class BackwardErrors : public testing::Test {
protected:
    // Lays out a valid call for the test to spoil.
    void start(const Problem &problem = {.shape = backward_shape,
                                         .backward = Backward{.dlse = constant(0)}}) {
        plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
        call = std::make_unique<BackwardCall>(reference_device(), plan.get(), problem,
                                              reference(problem));
        restore();
    }

    void restore() {
        args = call->args;
        forward = call->forward.args;
        gradients = call->score_gradients;
        args.forward = &forward;
        args.score_gradients = gradients.data();
        if (forward.mask != nullptr) {
            mask = *forward.mask;
            forward.mask = &mask;
        }
    }

    oa_status send(oa_error *error) {
        const oa_status status = oa_backward(plan.get(), &args, nullptr, error);
        restore();
        return status;
    }

    void TearDown() override {
        if (call) {
            call->expect_nothing_written();
        }
    }

    Plan plan;
    std::unique_ptr<BackwardCall> call;
    oa_backward_args args{};
    oa_forward_args forward{};
    std::vector<oa_score_gradient> gradients;
    oa_mask_view mask{};
};

#define EXPECT_BAD_CALL(change, ...) EXPECT_INVALID(((change), send(&error)), __VA_ARGS__)

TEST_F(BackwardErrors, ShapesAndTypes) {
    start();
    EXPECT_BAD_CALL(forward.lse = oa_tensor{}, "forward.lse is missing");
    EXPECT_BAD_CALL(forward.k.shape[1] = 1, "k.shape[1] is 1", "kv_heads is 2");
    EXPECT_BAD_CALL(args.dout = oa_tensor{}, "dout is missing");
    EXPECT_BAD_CALL(args.dout.dtype = OA_F32, "dout.dtype is f32", "out_dtype is f16");
    EXPECT_BAD_CALL(args.dlse.shape[2] = 9, "dlse.shape[2] is 9", "10");
    EXPECT_BAD_CALL(args.dq.dtype = OA_F32, "dq.dtype is f32", "grad_dtype");
    EXPECT_BAD_CALL(args.dk.shape[1] = 4, "dk.shape[1] is 4", "2");
    EXPECT_BAD_CALL(args.dv = oa_tensor{}, "dv is missing");
    EXPECT_BAD_CALL(args.dq = args.dk = args.dv = oa_tensor{}, "dq is missing");
    EXPECT_BAD_CALL(args.accumulate = true, "accumulate", "dq is f16", "grad_dtype");
    EXPECT_BAD_CALL(args.dbias = args.dlse, "dbias is given", "bias_gradient");
    EXPECT_BAD_CALL(args.dsinks = args.dlse, "dsinks is given", "sinks");
    EXPECT_BAD_CALL(forward.scale.value = 2, "scale", "OA_GIVEN");
}

TEST_F(BackwardErrors, Memory) {
    start();
    EXPECT_BAD_CALL(args.dout.bytes--, "dout.bytes");
    EXPECT_BAD_CALL(args.dv.bytes--, "dv.bytes");
    EXPECT_BAD_CALL(args.dq.address += 2, "dq.address", "alignment");
    EXPECT_BAD_CALL(args.dk.strides[0] = 0, "dk is written", "overlaps itself");
    EXPECT_BAD_CALL(args.dq = args.dout, "dq is written", "overlaps dout");
    EXPECT_BAD_CALL(args.dq = forward.out, "dq is written", "overlaps out");
    EXPECT_BAD_CALL(args.dv = args.dk, "dk is written", "overlaps dv");
    EXPECT_BAD_CALL(args.workspace.bytes--, "workspace.bytes", "needs");
}

TEST_F(BackwardErrors, PlansNullsAndDescriptorSizes) {
    start();
    EXPECT_INVALID(oa_backward(nullptr, &args, nullptr, &error), "plan is NULL");
    EXPECT_INVALID(oa_backward(plan.get(), nullptr, nullptr, &error), "args is NULL");
    EXPECT_INVALID(oa_backward_query(plan.get(), &args, nullptr, &error), "info is NULL");
    EXPECT_INVALID(oa_forward(plan.get(), &forward, nullptr, &error), "add OA_PASS_PREFILL");
    EXPECT_BAD_CALL(args.forward = nullptr, "forward is NULL");
    EXPECT_BAD_CALL(forward.size = 0, "forward.size is 0");
    plan = make_plan(reference_device(), plan_desc_of({.shape = backward_shape}, nullptr));
    EXPECT_INVALID(send(&error), "add OA_PASS_BACKWARD");
}

TEST_F(BackwardErrors, BiasSinksAndMask) {
    start({.shape = backward_shape,
           .mask = patchwork(1),
           .bias = Bias{constant(0)},
           .sinks = {0, 0, 0, 0},
           .backward = Backward{.dbias = true, .dsinks = true}});
    EXPECT_BAD_CALL(args.dbias = oa_tensor{}, "dbias is missing", "bias_gradient");
    EXPECT_BAD_CALL(args.dbias.strides[2] = 4, "dbias.strides[2] is 4", "contiguous");
    EXPECT_BAD_CALL(args.dbias.shape[0] = forward.bias.shape[0] = 1, "axis 0", "broadcast_atomics");
    EXPECT_BAD_CALL(args.dbias.bytes--, "dbias.bytes");
    EXPECT_BAD_CALL(args.dsinks.shape[0] = 2, "dsinks.shape[0] is 2", "4");
    EXPECT_BAD_CALL(args.dq = oa_tensor{}, "dq is missing");
    EXPECT_BAD_CALL(mask.columns = oa_range{}, "mask.columns.bytes is 0", "pack the mask");
    EXPECT_BAD_CALL(mask.columns.address += 4, "mask.columns.address", "16");
}

TEST_F(BackwardErrors, ScoreGradients) {
    start(with_inputs());
    EXPECT_BAD_CALL(args.score_gradient_count = 0, "lacks 'table'");
    EXPECT_BAD_CALL(args.score_gradients = nullptr, "score_gradients is NULL");
    EXPECT_BAD_CALL(gradients[0].name = "ids", "'ids' is not among");
    EXPECT_BAD_CALL(gradients[0].gradient.dtype = OA_F16, "table", "f16", "f32");
    EXPECT_BAD_CALL(gradients[0].gradient.shape[0] = 3, "table", "shape[0] is 3", "4");
    EXPECT_BAD_CALL(gradients[0].gradient.bytes--, "bytes is 15");
    EXPECT_BAD_CALL(gradients[0].gradient.address = args.dq.address, "overlaps");
}

SUITE_ON_EVERY_DEVICE(BackwardQuery);

oa_call_info query_backward(const oa_plan *plan, const Problem &problem) {
    oa_forward_args forward = args_of(problem);
    if (problem.q_packing) {
        forward.q_starts = forward.kv_starts = oa_tensor_1d({}, OA_I32, problem.shape.batch + 1);
    }
    const oa_backward_args args = backward_args_of(problem, &forward);
    oa_call_info info = OA_CALL_INFO();
    MUST(oa_backward_query(plan, &args, &info, &error));
    return info;
}

TEST_P(BackwardQuery, FourDispatchesAndALinearWorkspaceUnderAnyMaskAndModifier) {
    Problem problem{.shape = {2, 8, 8, 1, 1, 128},
                    .types = {OA_BF16},
                    .softcap = 30,
                    .mask = Mask{},
                    .alibi_slopes = std::vector<float>(8),
                    .bias = Bias{},
                    .sinks = std::vector<float>(8),
                    .dropout = Dropout{0.1F},
                    .backward = Backward{}};
    for (const bool is_packed : {false, true}) {
        uint64_t before = 0;
        for (int32_t length = 4096; length <= 65536; length *= 2) {
            problem.shape.q_len = problem.shape.kv_len = length;
            if (is_packed) {
                problem.q_packing = problem.kv_packing = packed({length, length});
            }
            const oa_call_info info = query_backward(plan_for(problem).get(), problem);
            EXPECT_LE(info.dispatches, 4U);
            EXPECT_GE(info.workspace_bytes, before);
            EXPECT_TRUE(before == 0 || info.workspace_bytes <= 2 * before) << length;
            before = info.workspace_bytes;
        }
    }
}

TEST_P(BackwardQuery, TellsTheKernelAndSettingsThatAreAcceptedAsReported) {
    Problem problem{.shape = {1, 8, 8, 512, 512, 64}, .backward = Backward{}};
    const Plan plan = plan_for(problem);
    const oa_call_info info = query_backward(plan.get(), problem);
    const std::string fastest = open_device(kernel.device).prefill_kernels()[0];
    EXPECT_EQ(info.kernel, fastest) << info.passed_over;
    problem.settings = info.kernel_settings;
    EXPECT_TRUE(problem.settings.starts_with("dq.tile_q=")) << problem.settings;
    EXPECT_NE(problem.settings.find(",dkv.tile_q="), std::string::npos) << problem.settings;
    const Plan forced = make_plan(device(), plan_desc_of(problem, info.kernel));
    EXPECT_EQ(query_backward(forced.get(), problem).kernel_settings, problem.settings);
}

}  // namespace
}  // namespace oa_test
