// The backward kernel that sums dQ beside dK and dV: in order, or with atomics in any.
#include "support/backward.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

// Forced, since the default is not to sum for as few keys as a test can afford.
Problem summing(Problem problem, bool atomics) {
    problem.settings += atomics ? "dkv.sums_dq=1" : "dkv.sums_dq=2";
    problem.backward = problem.backward.value_or(Backward{});
    problem.backward->atomics = atomics;
    return problem;
}

// Each test runs at head sizes 64 and 128, where the consumers divide dQ by rows and by columns.
class BackwardSums : public BackwardTest {
protected:
    static constexpr int32_t dims[] = {64, 128};

    void check_summed(const Problem &problem) {
        check_backward(summing(problem, true));
        if (!problem.mask) {
            check_backward(summing(problem, false));
        }
    }

    void check_at_both_sizes(Problem problem) {
        for (const int32_t dim : dims) {
            problem.shape.dim = problem.shape.v_dim = dim;
            check_summed(problem);
        }
    }

    void check_repeats(Problem problem);
};
OA_INSTANTIATE(BackwardSums, kernels_named("hopper"));

TEST_P(BackwardSums, WholeAndRaggedTiles) {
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

TEST_P(BackwardSums, BandsThatStartAtAnyRow) {
    check_at_both_sizes({.shape = {1, 6, 2, 300, 300}, .causal = true});
    check_at_both_sizes({.shape = {1, 2, 1, 333, 100}, .causal = true});
    check_at_both_sizes({.shape = {1, 2, 1, 200, 300}, .causal = true, .q_offset = -130});
    check_at_both_sizes({.shape = {1, 2, 1, 200, 300}, .causal = true, .kv_len = 70});
    check_at_both_sizes({.shape = {1, 2, 1, 333, 100}, .window_right = 3});
    for (const int32_t offset : {-70, -3, 1, 13, 100}) {
        check_at_both_sizes({.shape = {1, 2, 1, 300, 400},
                             .window_left = 20,
                             .window_right = 141,
                             .q_offset = offset});
    }
    check_at_both_sizes({.shape = {1, 1, 1, 300, 400}, .window_left = 0, .window_right = 0});
}

// The harness fills K and V with NaN past each length.
TEST_P(BackwardSums, KeysPastALengthAddNothing) {
    check_at_both_sizes({.shape = {1, 2, 1, 70, 300}, .kv_len = 131});
    check_at_both_sizes({.shape = {1, 2, 1, 70, 300}, .kv_len = 0});
    check_at_both_sizes({.shape = {6, 2, 1, 70, 300}, .kv_lens = {300, 0, 129, 17, 64, 200}});
}

TEST_P(BackwardSums, ManyUnevenAndEmptyItems) {
    std::vector<int32_t> lengths(75);
    Random random(2);
    std::ranges::generate(lengths, [&] {
        return random.pick({0, 1, random.between(2, 300), 300});
    });
    check_at_both_sizes({.shape = {75, 2, 2, 130, 300}, .causal = true, .kv_lens = lengths});
    check_at_both_sizes({.shape = {70, 1, 1, 130, 256}});
}

TEST_P(BackwardSums, Masks) {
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

TEST_P(BackwardSums, PackedBatches) {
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

TEST_P(BackwardSums, NanStaysInItsSequence) {
    for (const auto &[dim, atomics] : {std::pair{64, true}, {128, true}, {128, false}}) {
        Problem problem = summing(packed_sequences(), atomics);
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
                << "sequence " << b << " at head size " << dim << (atomics ? "" : ", in order");
        }
    }
}

TEST_P(BackwardSums, OtherHeadSizes) {
    for (const auto &[dim, v_dim] : {std::pair{8, 8}, {40, 128}, {72, 40}, {96, 96}}) {
        check_summed({.shape = {2, 2, 1, 140, 150, dim, v_dim},
                      .types = {OA_BF16},
                      .causal = true,
                      .kv_lens = {150, 66}});
    }
}

TEST_P(BackwardSums, OtherTiles) {
    for (const auto &[dim, settings] :
         {std::pair{64, "dkv.tile_q=32,dkv.stages=5,dkv.take_turns=1,"},
          {128, "dkv.tile_q=80,dkv.stages=2,dkv.weighed_stages=1,dkv.take_turns=0,"}}) {
        check_summed({.shape = {2, 2, 1, 333, 300, dim}, .causal = true, .settings = settings});
    }
}

TEST_P(BackwardSums, F32GradientsOverwriteOrAccumulate) {
    for (const bool accumulate : {false, true}) {
        check_summed({.shape = {2, 2, 1, 71, 150, 64},
                      .backward = Backward{.grad_dtype = OA_F32, .accumulate = accumulate}});
    }
}

TEST_P(BackwardSums, AnyScaleLayoutAndTerms) {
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

TEST_P(BackwardSums, EitherSideAlone) {
    check_at_both_sizes({.shape = {2, 2, 1, 70, 150}, .backward = Backward{.dq = false}});
    check_at_both_sizes({.shape = {2, 2, 1, 70, 150}, .backward = Backward{.dk_and_dv = false}});
}

// Gives their number.
uint32_t send_in_parts(const oa_plan *plan, BackwardCall &call) {
    call.args.max_part_flops = call.info.flops / 5;
    oa_call_info info = OA_CALL_INFO();
    MUST(oa_backward_query(plan, &call.args, &info, &error));
    for (call.args.part = 0; call.args.part < info.parts; call.args.part++) {
        call.send();
    }
    return info.parts;
}

TEST_P(BackwardSums, PartsAndRepeatedCallsStartFromZero) {
    const Problem problem = summing({.shape = {3, 2, 2, 140, 300, 128}, .causal = true}, true);
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    const Results forward = expected(problem);
    BackwardCall call(device(), plan.get(), problem, forward);
    EXPECT_EQ(call.info.dispatches, 3U);
    call.send();
    EXPECT_GE(send_in_parts(plan.get(), call), 5U);
    EXPECT_TRUE(
        within_bounds(problem, forward, call.collect(), reference_gradients(problem, forward)));
}

// These problems are too large for the reference backend, so the pair of kernels stands in for it.
// f32 gradients keep the last bits, in which the order of a sum shows.
void BackwardSums::check_repeats(Problem problem) {
    const Plan forward_plan = plan_for(problem);
    const Results forward = Call(device(), forward_plan.get(), problem).run();
    problem.backward = Backward{.grad_dtype = OA_F32};
    const Plan ordered = plan_for(summing(problem, false));
    problem.settings = "dkv.sums_dq=0";
    const Plan pair = plan_for(problem);
    SCOPED_TRACE(context(problem));

    BackwardCall call(device(), ordered.get(), problem, forward);
    const Gradients first = call.run();
    EXPECT_TRUE(within_bounds(problem, forward, first,
                              BackwardCall(device(), pair.get(), problem, forward).run()));
    for (int run = 0; run < 20; run++) {
        EXPECT_TRUE(same_bits(call.run().at("q"), first.at("q")));
    }
    EXPECT_GE(send_in_parts(ordered.get(), call), 2U);
    EXPECT_TRUE(same_bits(call.collect().at("q"), first.at("q")));
}

// Each row has many tiles of keys, which run together.
TEST_P(BackwardSums, InOrderEveryRunAndEveryDivisionGiveTheSameBits) {
    const Problem problems[] = {
        {.shape = {3, 2, 2, 500, 4000}},
        {.shape = {3, 4, 2, 1100, 3000}, .causal = true, .kv_lens = {3000, 900, 1501}},
        {.shape = {2, 2, 1, 1500, 4000}, .window_left = 700, .window_right = 77, .q_offset = 1003},
        {.shape = {4, 2, 2, 700, 3000},
         .q_packing = packed({700, 0, 333, 90}),
         .kv_packing = packed({3000, 500, 1029, 2000})},
    };
    for (Problem problem : problems) {
        for (const int32_t dim : dims) {
            problem.shape.dim = problem.shape.v_dim = dim;
            check_repeats(problem);
        }
    }
}

}  // namespace
}  // namespace oa_test
