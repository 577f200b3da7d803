// Plans and calls with a bad score expression or bad inputs.
#include "expr_support.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"

namespace oa_test {
namespace {

using expr_test::Inputs;

oa_status create(const char *text, const Inputs &inputs, oa_error *error) {
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 1, .qk_dim = 8, .score = text,
                     .score_inputs = inputs.data(), .score_input_count = inputs.size());
    oa_plan *plan = nullptr;
    const oa_status status = oa_plan_create(reference_device(), &desc, &plan, error);
    EXPECT_EQ(plan != nullptr, status == OA_OK);
    oa_plan_destroy(plan);
    return status;
}

TEST(ScorePlans, RefuseBadTextAndDeclarations) {
    const oa_expr_input cap = {.name = "cap", .scalar_dtype = OA_F32};
    EXPECT_INVALID(create("score + cup", {cap}, &error), "score: column 9", "cup");
    EXPECT_INVALID(create("", {}, &error), "score: column 1");
    EXPECT_INVALID(create(nullptr, {cap}, &error), "score_inputs is given, but score is not");
    EXPECT_INVALID(create("score", {cap, cap}, &error), "inputs[1].name");
    EXPECT_INVALID(create("score", {{.name = "t", .tensor = {.dtype = OA_Q4_0}}}, &error), "q4_0");
}

TEST(ScorePlans, HaveLimits) {
    const auto sum_of = [](int count) {
        std::string text = "score";
        for (int i = 0; i < count; i++) {
            text += "+score";
        }
        return text;
    };
    MUST(create(sum_of(OA_MAX_SCORE_TERMS - 1).c_str(), {}, &error));
    EXPECT_INVALID(create(sum_of(OA_MAX_SCORE_TERMS).c_str(), {}, &error), "257",
                   "OA_MAX_SCORE_TERMS");
    EXPECT_INVALID(create(sum_of(10000).c_str(), {}, &error), "OA_MAX_SCORE_TERMS");

    std::string name(OA_MAX_SCORE_NAME, 'x');
    MUST(create(name.c_str(), {{.name = name.c_str(), .scalar_dtype = OA_F32}}, &error));
    name += 'x';
    EXPECT_INVALID(create("score", {{.name = name.c_str(), .scalar_dtype = OA_F32}}, &error),
                   "OA_MAX_SCORE_NAME");

    std::vector<std::string> names(OA_MAX_SCORE_INPUTS);
    Inputs inputs;
    std::string text = "score";
    for (std::string &own : names) {
        own = "t" + std::to_string(inputs.size());
        inputs.push_back({.name = own.c_str(), .tensor = {.dtype = OA_F32, .rank = 4}});
        text += "+" + own + "[b, h, q, kv]";
    }
    MUST(create(text.c_str(), inputs, &error));
    inputs.push_back({.name = "more", .scalar_dtype = OA_F32});
    EXPECT_INVALID(create(text.c_str(), inputs, &error), "33", "OA_MAX_SCORE_INPUTS");
}

// Every check comes before the backend, so one device shows them all.
class ScoreCalls : public testing::Test {
protected:
    // Sends `inputs` both to the queue and to a recording, and restores them.
    oa_status send(oa_error *error) {
        oa_forward_args args = call.args;
        args.score_inputs = inputs.data();
        args.score_input_count = inputs.size();
        const oa_target target = oa_recording_target(recording.get());
        const oa_status status = oa_forward(plan.get(), &args, nullptr, error);
        EXPECT_EQ(oa_forward(plan.get(), &args, &target, nullptr), status);
        inputs = call.score_inputs;
        return status;
    }

    void expect_nothing_done() {
        MUST(oa_recording_run(recording.get(), nullptr, &error));
        call.expect_nothing_written();
    }

    std::vector<float> table = {1, 2, 3};
    Problem problem{.shape = {1, 1, 1, 4, 6, 8},
                    .score = Score{"score * n + table[kv]",
                                   [](double score, const Point &at) {
                                       return 2 * score +
                                              static_cast<double>(std::min<int64_t>(at.kv + 1, 3));
                                   },
                                   {{.name = "n", .scalar_dtype = OA_I32, .scalar = 2},
                                    expr_test::vector_input("table", OA_F32, table),
                                    {.name = "spare", .scalar_dtype = OA_BOOL}}}};
    Plan plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
    Call call{reference_device(), plan.get(), problem};
    Recording recording = make_recording(reference_device());
    Inputs inputs = call.score_inputs;
};

TEST_F(ScoreCalls, TakeInputsInAnyOrderAndWithoutUnusedOnes) {
    inputs = {inputs[1], inputs[0]};
    MUST(send(&error));
    EXPECT_TRUE(same_bits(call.collect(), Call(reference_device(), plan.get(), problem).run()));
}

TEST_F(ScoreCalls, MustMatchThePlan) {
    inputs.clear();
    EXPECT_INVALID(send(&error), "score_inputs", "'n' is missing");
    inputs[1].name = "tabel";
    EXPECT_INVALID(send(&error), "'tabel' is not among");
    inputs[1].name = nullptr;
    EXPECT_INVALID(send(&error), "inputs[1].name is NULL");
    inputs[2] = inputs[0];
    EXPECT_INVALID(send(&error), "'n' is given twice");
    inputs.push_back(inputs[0]);
    EXPECT_INVALID(send(&error), "score_input_count is 4");
    inputs[0].scalar_dtype = OA_F32;
    EXPECT_INVALID(send(&error), "'n' is a scalar of f32", "declares a scalar of i32");
    inputs[1].tensor.rank = 0;
    EXPECT_INVALID(send(&error), "'table'", "rank 0", "rank 1");
    inputs[1].tensor.dtype = OA_I32;
    EXPECT_INVALID(send(&error), "'table' is a tensor of i32");
    call.args.score_inputs = nullptr;
    EXPECT_INVALID(oa_forward(plan.get(), &call.args, nullptr, &error), "inputs is NULL");

    problem.score.reset();
    plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
    EXPECT_INVALID(send(&error), "score_inputs is given", "set the plan's score");
    expect_nothing_done();
}

TEST_F(ScoreCalls, CheckValuesAndMemory) {
    inputs[0].scalar = 0.5;
    EXPECT_INVALID(send(&error), "'n'", "whole number");
    inputs[1].tensor.shape[0] = 4;
    EXPECT_INVALID(send(&error), "table.bytes is 12");
    inputs[1].tensor.shape[0] = 0;
    EXPECT_INVALID(send(&error), "'table' is empty");
    inputs[1].tensor.strides[0] = -4;
    EXPECT_INVALID(send(&error), "table.strides[0]");
    inputs[1].tensor.address += 2;
    EXPECT_INVALID(send(&error), "table.address", "aligned");
    inputs[1].tensor.address = call.args.lse.address;
    EXPECT_INVALID(send(&error), "lse is written", "overlaps table");
    expect_nothing_done();
}

}  // namespace
}  // namespace oa_test
