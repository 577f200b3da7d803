// dQ, dK and dV, one feature at a time: the place to start with a new or broken backward kernel.
#include "support/backward.hpp"

#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_BACKWARD(BackwardBasics);

TEST_P(BackwardBasics, WholeTiles) {
    check_backward({.shape = {1, 1, 1, 128, 128, 64}});
    check_backward({.shape = {2, 2, 2, 256, 384, 64}});
}

TEST_P(BackwardBasics, RaggedTiles) {
    check_backward({.shape = {1, 1, 1, 1, 1, 64}});
    check_backward({.shape = {1, 2, 2, 1, 300, 64}});
    check_backward({.shape = {2, 2, 2, 131, 197, 64}});
    for (const int64_t edge : {16, 32, 64, 128}) {
        check_backward({.shape = {1, 1, 1, edge - 1, edge + 1, 64}});
        check_backward({.shape = {1, 1, 1, edge + 1, edge - 1, 64}, .causal = true});
    }
}

TEST_P(BackwardBasics, GroupedQueries) {
    check_backward({.shape = {2, 6, 2, 70, 150, 64}});
    check_backward({.shape = {1, 28, 4, 9, 70, 64}, .causal = true});
}

TEST_P(BackwardBasics, CausalWithEmptyRows) {
    check_backward({.shape = {1, 2, 1, 300, 300, 64}, .causal = true});
    check_backward({.shape = {1, 1, 1, 100, 333, 64}, .causal = true});
    check_backward({.shape = {1, 1, 1, 333, 100, 64}, .causal = true});
}

TEST_P(BackwardBasics, Windows) {
    const Shape shape{1, 1, 1, 300, 400, 64};
    check_backward({.shape = shape, .causal = true, .window_left = 150});
    check_backward({.shape = shape, .window_left = 20, .window_right = 140});
    check_backward({.shape = shape, .window_right = 3, .q_offset = -70});
    check_backward({.shape = shape, .window_left = 0, .window_right = 0});
}

TEST_P(BackwardBasics, LengthsAndOffsets) {
    const Shape shape{5, 2, 1, 70, 300, 64};
    check_backward({.shape = {1, 2, 1, 70, 300, 64}, .kv_len = 131});
    check_backward({.shape = shape, .causal = true, .kv_lens = {INT32_MAX, 0, 129, 17, -1}});
    check_backward({.shape = shape,
                    .window_left = 33,
                    .window_right = 5,
                    .q_offsets = {1100, 0, -64, INT32_MAX, INT32_MIN},
                    .kv_offsets = {1000, 20, -128, INT32_MAX - 20, INT32_MAX}});
    check_backward({.shape = {1, 1, 1, 70, 150, 64},
                    .window_left = INT32_MAX,
                    .q_offset = INT32_MAX - 50,
                    .kv_offset = -60});
}

TEST_P(BackwardBasics, ZeroLengths) {
    check_backward({.shape = {2, 4, 4, 8, 0, 64}});
    check_backward({.shape = {0, 4, 4, 8, 8, 64}});
    const auto gradients = check_backward({.shape = {2, 4, 4, 0, 8, 64}});
    for (const char *name : {"k", "v"}) {
        EXPECT_TRUE(!gradients || gradients->at(name).values == std::vector<float>(4096, 0))
            << name;
    }
}

TEST_P(BackwardBasics, AnyScale) {
    for (const float scale : {0.0F, -0.125F, 0.5F}) {
        check_backward({.shape = {1, 1, 1, 70, 150, 64}, .causal = true, .scale = scale});
    }
}

TEST_P(BackwardBasics, AGradientOfLse) {
    Problem problem{.shape = {2, 2, 1, 90, 70, 64},
                    .causal = true,
                    .backward = Backward{.dlse = standard_normal(7, 3)}};
    check_backward(problem);
    problem.backward->dout = constant(0);
    check_backward(problem);
}

TEST_P(BackwardBasics, EitherKernelAlone) {
    Problem problem{.shape = {2, 2, 1, 70, 150, 64}, .causal = true};
    const auto both = check_backward(problem);
    for (const Backward &part : {Backward{.dq = false}, Backward{.dk_and_dv = false}}) {
        problem.backward = part;
        for (const auto &[name, gradient] : check_backward(problem).value_or(Gradients{})) {
            EXPECT_TRUE(same_bits(gradient, both->at(name))) << name;
        }
    }
}

TEST_P(BackwardBasics, AnyLayout) {
    const char *const orders[] = {"bht", "bth", "hbt", "htb", "tbh", "thb"};
    for (int i = 0; i < 6; i++) {
        const auto layout = [&](int index) {
            return Layout{.order = orders[(i + index) % 6], .row_gap = int64_t{16} * (index % 3)};
        };
        check_backward({.shape = {2, 4, 2, 37, 70, 64},
                        .q_layout = layout(0),
                        .k_layout = layout(1),
                        .v_layout = layout(2),
                        .out_layout = layout(3),
                        .summary_layout = layout(4),
                        .backward = Backward{.dlse = standard_normal(7),
                                             .dout_layout = layout(4),
                                             .dq_layout = layout(5),
                                             .dk_layout = layout(6),
                                             .dv_layout = layout(7)}});
    }
    for (const char *axes : {"b", "h", "t"}) {
        check_backward({.shape = {2, 4, 2, 37, 70, 64},
                        .k_layout = {.repeat = axes},
                        .backward = Backward{.dout_layout = {.repeat = axes}}});
    }
}

TEST_P(BackwardBasics, BuffersOfExactlyTheirSize) {
    check_backward({.shape = {1, 1, 1, 1, 1, 64}, .separate_buffers = true});
    check_backward(
        {.shape = {2, 2, 1, 131, 69, 64}, .kv_lens = {1000, 65}, .separate_buffers = true});
}

TEST_P(BackwardBasics, UnusedMemoryChangesNoBit) {
    Problem problem{.shape = {3, 2, 1, 70, 300, 64}, .causal = true, .kv_lens = {1, 131, 299}};
    const auto amid_nan = check_backward(problem);
    problem.zero_unused_keys = true;
    for (const auto &[name, gradient] : check_backward(problem).value_or(Gradients{})) {
        EXPECT_TRUE(same_bits(gradient, amid_nan->at(name))) << name;
    }
}

// Scores of -144, beside padded keys whose score of 0 would take all the weight or overflow.
TEST_P(BackwardBasics, TheTailOfATileTakesNoWeight) {
    for (const int32_t dim : {16, 64}) {
        const auto gradients = check_backward({.shape = {1, 1, 1, 1, 1, dim},
                                               .q = constant(6),
                                               .k = constant(-6),
                                               .v = constant(1),
                                               .backward = Backward{.dout = constant(1)}});
        for (const auto &[name, gradient] : gradients.value_or(Gradients{})) {
            EXPECT_EQ(gradient.values, std::vector<float>(dim, name == "v" ? 1 : 0)) << name;
        }
    }
}

// The allowance for this LSE would excuse any finite value.
TEST_P(BackwardBasics, HugeScoresStayFinite) {
    differentiates = false;
    const auto gradients = check_backward({.shape = {1, 1, 1, 3, 2, 64},
                                           .q = constant(8192),
                                           .k = constant(8192),
                                           .backward = Backward{.dout = constant(0x1p-6)}});
    for (const auto &[name, gradient] : gradients.value_or(Gradients{})) {
        EXPECT_TRUE(std::ranges::all_of(gradient.values, [](float x) { return std::isfinite(x); }))
            << name;
    }
}

TEST_P(BackwardBasics, SameBitsOnEveryRun) {
    const Problem problem{
        .shape = {on_gpu() ? 24 : 1, 4, 2, 200, 300, 64}, .causal = true, .backward = Backward{}};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    BackwardCall call(device(), plan.get(), problem, reference(problem));
    const Gradients first = call.run();
    for (int run = 0; run < (on_gpu() ? 8 : 2); run++) {
        call.reset();
        for (const auto &[name, gradient] : call.run()) {
            ASSERT_TRUE(same_bits(gradient, first.at(name))) << name << " of " << context(problem);
        }
    }
}

TEST_P(BackwardBasics, ManyUnevenItems) {
    std::vector<int32_t> lengths(on_gpu() ? 67 : 3);
    Random random(1);
    std::ranges::generate(lengths, [&] {
        return random.pick({0, 1, random.between(2, 300), 300});
    });
    check_backward(
        {.shape = {std::ssize(lengths), 4, 2, 140, 300, 64}, .causal = true, .kv_lens = lengths});
}

// The plan's own forward results, with no wait between the two calls.
TEST_P(BackwardBasics, AfterForwardInOneRecording) {
    const Problem problem{.shape = {2, 4, 2, 131, 150, 64},
                          .causal = true,
                          .passes = OA_PASS_PREFILL,
                          .backward = Backward{}};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    const Results right = expected(problem);
    Results wrong = right;
    std::ranges::fill(wrong.out, NAN);
    std::ranges::fill(wrong.lse, NAN);
    BackwardCall call(device(), plan.get(), problem, wrong);
    call.args.workspace = call.forward.args.workspace = {};
    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    call.forward.send(&target);
    call.send(&target);
    call.expect_nothing_written();
    MUST(oa_recording_run(recording.get(), nullptr, &error));
    EXPECT_TRUE(within_bounds(problem, call.forward.collect(), right));
    EXPECT_TRUE(within_bounds(problem, right, call.collect(), reference_gradients(problem, right)));
}

// ---- Packed batches ----

Problem packed_batch() {
    return {.shape = {6, 4, 2, 150, 200, 64},
            .causal = true,
            .q_packing = packed({1, 150, 3, 17, 0, 70}, 2, 5),
            .kv_packing = packed({200, 150, 129, 9, 60, 0}, 3, 1),
            .backward = Backward{}};
}

SUITE_ON_BACKWARD(BackwardPacked);

TEST_P(BackwardPacked, RowsAndKeys) {
    Problem problem = packed_batch();
    check_backward(problem);
    problem.kv_lens = {131, 150, 0, 1000, 3, 0};
    problem.backward->dlse = standard_normal(7);
    problem.separate_buffers = true;
    check_backward(problem);
    problem.kv_packing.reset();
    check_backward(problem);
}

TEST_P(BackwardPacked, KeysWithoutQueriesGetZeros) {
    const auto gradients = check_backward({.shape = {4, 2, 2, 120, 120, 64},
                                           .q_packing = packed({0, 120, 84, 0}),
                                           .kv_packing = packed({50, 120, 84, 7})});
    for (const char *name : {"k", "v"}) {
        for (int64_t i = 0; gradients && i < int64_t{2} * 120 * 64; i++) {
            const std::vector<float> &values = gradients->at(name).values;
            ASSERT_TRUE(values[i] == 0 && values[values.size() - 1 - i] == 0) << name << ' ' << i;
        }
    }
}

TEST_P(BackwardPacked, WhatExceedsTheMaximaOrTheAxesIsIgnored) {
    Problem problem = packed_batch();
    problem.shape.q_len = 100;
    problem.shape.kv_len = 70;
    check_backward(problem);
    const Packing wild{{INT32_MIN, -1, 3, 140, 201, INT32_MAX}, 200};
    check_backward({.shape = {5, 2, 1, 200, 200, 64}, .q_packing = wild, .kv_packing = wild});
}

TEST_P(BackwardPacked, NanInNeighboursChangesNoBit) {
    const Problem calm = packed_batch();
    const auto wanted = check_backward(calm);
    const int64_t rows = calm.shape.q_heads * calm.shape.q_len;
    for (int64_t parity = 0; wanted && parity < 2; parity++) {
        const auto amid_nan = [&](Role role) -> Values {
            return [=, own = values_of(calm, role)](int64_t b, int64_t h, int64_t t, int64_t d) {
                return b % 2 == parity ? own(b, h, t, d) : std::nan("");
            };
        };
        Problem problem = calm;
        problem.q = amid_nan(Role::q);
        problem.k = amid_nan(Role::k);
        problem.v = amid_nan(Role::v);
        problem.backward->dout = amid_nan(Role::dout);
        Results forward = expected(calm);
        for (int64_t b = 1 - parity; b < calm.shape.batch; b += 2) {
            std::fill_n(forward.lse.begin() + b * rows, rows, NAN);
        }
        for (auto &[name, gradient] :
             BackwardCall(device(), plan_for(calm).get(), problem, forward).run()) {
            const int64_t size = std::ssize(gradient.values) / calm.shape.batch;
            for (int64_t b = 1 - parity; b < calm.shape.batch; b += 2) {
                std::copy_n(&wanted->at(name).values[b * size], size, &gradient.values[b * size]);
            }
            EXPECT_TRUE(same_bits(gradient, wanted->at(name))) << name;
        }
    }
}

// ---- Sizes and types, each of which compiles two kernels ----

class BackwardTypes : public BackwardTest {
protected:
    void check_types(const Types &types, int32_t dim, int32_t v_dim,
                     const Backward &backward = {}) {
        check_backward({.shape = {2, 2, 1, 70, 150, dim, v_dim},
                        .types = types,
                        .causal = true,
                        .kv_lens = {150, 66},
                        .backward = backward});
    }
};
OA_INSTANTIATE(BackwardTypes, backward_kernels());

TEST_P(BackwardTypes, Bf16Of128) { check_types({OA_BF16}, 128, 128); }
TEST_P(BackwardTypes, F16Of128) { check_types({OA_F16}, 128, 128, {.atomics = true}); }
TEST_P(BackwardTypes, F16Of256) { check_types({OA_F16}, 256, 256); }
TEST_P(BackwardTypes, F16Of72Over40) { check_types({OA_F16}, 72, 40); }
TEST_P(BackwardTypes, F32OfOddSizes) { check_types({OA_F32}, 33, 5); }
TEST_P(BackwardTypes, TheLargestHeads) { check_types({OA_F16}, 576, 512); }

TEST_P(BackwardTypes, F32QueriesAndOutputOverF16) {
    check_types({OA_F32, OA_F16, OA_F16, OA_F32, OA_F16}, 64, 64);
}

TEST_P(BackwardTypes, EachTensorOfItsOwnTypeAndMovedByOneElement) {
    check_types(
        {OA_BF16, OA_F32, OA_F16, OA_F16, OA_F32}, 20, 36,
        {.dout_layout = {.shift = 2}, .dq_layout = {.shift = 2}, .dv_layout = {.row_gap = 2}});
}

TEST_P(BackwardTypes, MoreHeadSizes) {
    for (const auto &[dim, v_dim] : {std::pair{1, 1}, {8, 8}, {96, 96}, {192, 128}, {24, 200}}) {
        check_types({OA_BF16}, dim, v_dim);
    }
}

TEST_P(BackwardTypes, F32GradientsOverwriteOrAccumulate) {
    check_types({OA_F16}, 64, 64, {.grad_dtype = OA_F32});
    check_types({OA_F16}, 64, 64, {.grad_dtype = OA_F32, .accumulate = true});
    check_backward({.shape = {2, 2, 1, 8, 0, 64},
                    .backward = Backward{.grad_dtype = OA_F32, .accumulate = true}});
}

// The keys from `first` up to `end`, at the positions that they have in the whole.
Problem shard_of(const Problem &whole, int32_t first, int32_t end) {
    const auto moved = [&](Role role) -> Values {
        return
            [first, values = values_of(whole, role)](int64_t b, int64_t h, int64_t key, int64_t d) {
                return values(b, h, first + key, d);
            };
    };
    Problem shard = whole;
    shard.shape.kv_len = end - first;
    shard.kv_offset = first;
    shard.k = moved(Role::k);
    shard.v = moved(Role::v);
    return shard;
}

TEST_P(BackwardTypes, ShardsAddUpToTheWhole) {
    const Problem whole{.shape = {1, 2, 1, 200, 300, 64},
                        .causal = true,
                        .q_offset = 100,
                        .backward = Backward{.dlse = standard_normal(7), .grad_dtype = OA_F32}};
    const Plan plan = plan_for(whole);
    if (!plan) {
        return;
    }
    const Results forward = expected(whole);
    Problem rest = shard_of(whole, 170, 300);
    rest.backward->accumulate = true;
    BackwardCall first(device(), plan.get(), shard_of(whole, 0, 170), forward);
    BackwardCall second(device(), plan.get(), rest, forward);
    second.args.dq = first.args.dq;
    first.send();
    const Gradients of_second = second.run();
    Gradients joined = first.collect();
    for (const char *name : {"k", "v"}) {
        Gradient &gradient = joined.at(name);
        const std::vector<float> &more = of_second.at(name).values;
        gradient.values.insert(gradient.values.end(), more.begin(), more.end());
        gradient.shape[2] = whole.shape.kv_len;
    }
    EXPECT_TRUE(within_bounds(whole, forward, joined, reference_gradients(whole, forward)));
}

}  // namespace
}  // namespace oa_test
