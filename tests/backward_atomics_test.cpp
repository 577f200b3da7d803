// The backward kernel that a plan with atomics takes, which sums dQ beside dK and dV.
#include "support/backward.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

// Forced, since the default is not to sum for as few keys as a test can afford.
Problem allowing_atomics(Problem problem) {
    problem.settings += "dkv.sums_dq=1";
    problem.backward = problem.backward.value_or(Backward{});
    problem.backward->atomics = true;
    return problem;
}

// Each test runs at head sizes 64 and 128, where the consumers divide dQ by rows and by columns.
class BackwardAtomics : public BackwardTest {
protected:
    static constexpr int32_t dims[] = {64, 128};

    std::optional<Gradients> check_summed(const Problem &problem) {
        return check_backward(allowing_atomics(problem));
    }

    void check_at_both_sizes(Problem problem) {
        for (const int32_t dim : dims) {
            problem.shape.dim = problem.shape.v_dim = dim;
            check_summed(problem);
        }
    }
};
OA_INSTANTIATE(BackwardAtomics, kernels_named("hopper"));

TEST_P(BackwardAtomics, WholeAndRaggedTiles) {
    for (const auto &[rows, keys] : {std::pair{128, 128},
                                     {512, 384},
                                     {1, 1},
                                     {7, 300},
                                     {9, 63},
                                     {65, 65},
                                     {131, 197},
                                     {401, 129},
                                     {8, 0},
                                     {0, 8}}) {
        check_at_both_sizes({.shape = {2, 2, 2, rows, keys}, .separate_buffers = true});
    }
}

TEST_P(BackwardAtomics, BandsThatStartAtAnyRow) {
    check_at_both_sizes({.shape = {1, 6, 2, 300, 300}, .causal = true});
    check_at_both_sizes({.shape = {1, 2, 1, 333, 100}, .causal = true});
    for (const int32_t offset : {-70, -3, 1, 13, 100}) {
        check_at_both_sizes({.shape = {1, 2, 1, 300, 400},
                             .window_left = 20,
                             .window_right = 141,
                             .q_offset = offset});
    }
    check_at_both_sizes({.shape = {1, 1, 1, 300, 400}, .window_left = 0, .window_right = 0});
}

// The harness fills K and V with NaN past each length.
TEST_P(BackwardAtomics, KeysPastALengthAddNothing) {
    check_at_both_sizes({.shape = {1, 2, 1, 70, 300}, .kv_len = 131});
    check_at_both_sizes({.shape = {6, 2, 1, 70, 300}, .kv_lens = {300, 0, 129, 17, 64, 200}});
}

TEST_P(BackwardAtomics, ManyUnevenAndEmptyItems) {
    std::vector<int32_t> lengths(75);
    Random random(2);
    std::ranges::generate(lengths, [&] {
        return random.pick({0, 1, random.between(2, 300), 300});
    });
    check_at_both_sizes({.shape = {75, 2, 2, 130, 300}, .causal = true, .kv_lens = lengths});
    check_at_both_sizes({.shape = {70, 1, 1, 130, 256}});
}

TEST_P(BackwardAtomics, Masks) {
    check_at_both_sizes({.shape = {1, 1, 1, 450, 450}, .mask = documents({30, 333, 400})});
    check_at_both_sizes(
        {.shape = {1, 1, 1, 131, 150}, .mask = keys_where("none", [](int64_t) { return false; })});
    check_at_both_sizes({.shape = {2, 4, 2, 520, 400},
                         .kv_lens = {400, 131},
                         .mask = with_axes(patchwork(8), 2, 4),
                         .separate_buffers = true});
}

Problem packed_sequences() {
    return {.shape = {7, 4, 2, 150, 200},
            .q_packing = packed({1, 150, 3, 17, 0, 70, 7}, 2, 5),
            .kv_packing = packed({200, 150, 129, 9, 60, 0, 30}, 3, 1)};
}

TEST_P(BackwardAtomics, PackedBatches) {
    Problem problem = packed_sequences();
    problem.separate_buffers = true;
    check_at_both_sizes(problem);
    problem.causal = true;
    problem.shape.q_len = 100;
    problem.shape.kv_len = 70;
    check_at_both_sizes(problem);
    const Packing wild{{INT32_MIN, -1, 3, 140, 201, INT32_MAX}, 200};
    check_at_both_sizes({.shape = {5, 2, 1, 200, 200}, .q_packing = wild, .kv_packing = wild});
}

TEST_P(BackwardAtomics, NanStaysInItsSequence) {
    for (const int32_t dim : dims) {
        Problem problem = allowing_atomics(packed_sequences());
        problem.shape.dim = problem.shape.v_dim = dim;
        const Plan plan = plan_for(problem);
        ASSERT_TRUE(plan);
        const Results forward = expected(problem);
        problem.k = [own = values_of(problem, Role::k)](int64_t b, int64_t h, int64_t t,
                                                        int64_t d) {
            return b % 2 == 0 ? std::nan("") : own(b, h, t, d);
        };
        const std::vector<float> dq =
            BackwardCall(device(), plan.get(), problem, forward).run().at("q").values;
        const int64_t size = std::ssize(dq) / problem.shape.batch;
        for (const int64_t b : {1, 3, 5}) {
            EXPECT_TRUE(std::none_of(dq.begin() + b * size, dq.begin() + (b + 1) * size,
                                     [](float value) { return std::isnan(value); }))
                << "sequence " << b << " at head size " << dim;
        }
    }
}

TEST_P(BackwardAtomics, OtherHeadSizes) {
    for (const auto &[dim, v_dim] : {std::pair{8, 8}, {40, 128}, {72, 40}, {96, 96}}) {
        check_summed({.shape = {2, 2, 1, 140, 150, dim, v_dim},
                      .types = {OA_BF16},
                      .causal = true,
                      .kv_lens = {150, 66}});
    }
}

TEST_P(BackwardAtomics, OtherTiles) {
    for (const auto &[dim, settings] :
         {std::pair{64, "dkv.tile_q=32,dkv.stages=5,dkv.take_turns=1,"},
          {128, "dkv.tile_q=80,dkv.stages=2,dkv.weighed_stages=1,dkv.take_turns=0,"}}) {
        check_summed({.shape = {2, 2, 1, 333, 300, dim}, .causal = true, .settings = settings});
    }
}

TEST_P(BackwardAtomics, F32GradientsOverwriteOrAccumulate) {
    for (const bool accumulate : {false, true}) {
        check_summed({.shape = {2, 2, 1, 71, 150, 64},
                      .backward = Backward{.grad_dtype = OA_F32, .accumulate = accumulate}});
    }
}

TEST_P(BackwardAtomics, AnyScaleLayoutAndTerms) {
    for (const float scale : {0.0F, -0.125F, 0.25F}) {
        check_at_both_sizes({.shape = {2, 4, 2, 37, 150},
                             .scale = scale,
                             .backward = Backward{.dlse = standard_normal(7),
                                                  .dq_layout = {.order = "tbh", .row_gap = 16}}});
    }
    check_summed({.shape = {2, 2, 1, 70, 150, 64},
                  .sinks = {0.5F, -1},
                  .backward = Backward{.dsinks = true}});
}

TEST_P(BackwardAtomics, EitherSideAlone) {
    check_at_both_sizes({.shape = {2, 2, 1, 70, 150}, .backward = Backward{.dq = false}});
    check_at_both_sizes({.shape = {2, 2, 1, 70, 150}, .backward = Backward{.dk_and_dv = false}});
}

TEST_P(BackwardAtomics, PartsAndRepeatedCallsStartFromZero) {
    const Problem problem = allowing_atomics({.shape = {3, 2, 2, 140, 300, 128}, .causal = true});
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    const Results forward = expected(problem);
    BackwardCall call(device(), plan.get(), problem, forward);
    EXPECT_EQ(call.info.dispatches, 3U);
    call.send();
    call.args.max_part_flops = call.info.flops / 5;
    oa_call_info info = OA_CALL_INFO();
    MUST(oa_backward_query(plan.get(), &call.args, &info, &error));
    EXPECT_GE(info.parts, 5U);
    for (call.args.part = 0; call.args.part < info.parts; call.args.part++) {
        call.send();
    }
    EXPECT_TRUE(
        within_bounds(problem, forward, call.collect(), reference_gradients(problem, forward)));
}

}  // namespace
}  // namespace oa_test
