// Sequences of different lengths along one token axis.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Packed);

// Long and short, with tokens of no sequence at both ends.
Problem mixed_batch() {
    return {.shape = {6, 4, 2, 150, 400, 64},
            .causal = true,
            .q_packing = packed({1, 150, 3, 17, 16, 70}, 2, 5),
            .kv_packing = packed({400, 150, 129, 9, 260, 333}, 3, 1)};
}

TEST_P(Packed, OneSequence) {
    check(
        {.shape = {1, 1, 1, 70, 150, 64}, .q_packing = packed({70}), .kv_packing = packed({150})});
}

TEST_P(Packed, RowsAloneOverADenseCache) {
    check_split({.shape = {3, 4, 2, 140, 300, 64}, .q_packing = packed({5, 140, 1})});
    check_split({.shape = {3, 4, 2, 140, 300, 64},
                 .causal = true,
                 .kv_lens = {300, 141, 77},
                 .q_packing = packed({5, 140, 1})});
}

TEST_P(Packed, RowsAndKeys) {
    Problem problem = mixed_batch();
    check_split(problem);
    problem.causal = false;
    problem.q_layout = problem.k_layout = problem.v_layout = problem.out_layout = {"bth"};
    problem.summary_layout = {"bth"};
    check_split(problem);
}

TEST_P(Packed, MaximaDefaultToTheTokenAxes) {
    check_split({.shape = {3, 2, 1, 146, 371, 64},
                 .causal = true,
                 .q_packing = packed({5, 140, 1}),
                 .kv_packing = packed({70, 300, 1})});
}

TEST_P(Packed, ZeroLengths) {
    Problem problem{.shape = {4, 4, 4, 120, 120, 64},
                    .causal = true,
                    .q_packing = packed({0, 120, 84, 0}),
                    .kv_packing = packed({0, 120, 84, 0})};
    check_split(problem);
    problem.kv_packing = packed({50, 0, 84, 7});
    check_split(problem);
    problem.q_packing = packed({0, 1, 2, 0}, 0, 120);
    check_split(problem);
    problem.q_packing = packed({0, 0, 0, 0}, 60, 60);
    check_split(problem);
    check_split(
        {.shape = {2, 4, 4, 9, 0, 64}, .q_packing = packed({1, 8}), .kv_packing = packed({0, 0})});
    check(
        {.shape = {2, 4, 4, 0, 9, 64}, .q_packing = packed({0, 0}), .kv_packing = packed({1, 8})});
    check({.shape = {0, 4, 4, 5, 9, 64}, .q_packing = packed({}, 5), .kv_packing = packed({}, 9)});
}

TEST_P(Packed, WhatExceedsTheMaximaIsIgnored) {
    Problem problem = mixed_batch();
    problem.shape.kv_len = 200;
    for (const int64_t most_rows : {100, 16, 2}) {
        problem.shape.q_len = most_rows;
        check_split(problem);
    }
}

TEST_P(Packed, OffsetsAndWindowsGoByTheSequence) {
    Problem problem = mixed_batch();
    problem.window_left = 100;
    problem.kv_offsets = {0, 1000, -5, 7, 0, INT32_MAX - 400};
    check_split(problem);
    problem.kv_offsets.clear();
    problem.q_offsets = {200, 0, -1, 0, 255, 100};
    check_split(problem);
}

TEST_P(Packed, StartsOutsideTheAxisAreClamped) {
    for (const auto &[low, high] : {std::pair{-1, 201}, {INT32_MIN, INT32_MAX}}) {
        const Packing wild{{low, low, 3, 140, high, high}, 200};
        check_split({.shape = {5, 2, 1, 200, 200, 64},
                     .q_packing = wild,
                     .kv_packing = wild,
                     .separate_buffers = true});
    }
}

TEST_P(Packed, ASequenceThatEndsBeforeItStartsIsEmpty) {
    check_split({.shape = {4, 2, 1, 40, 300, 64},
                 .q_packing = Packing{{3, 43, 45, 0, 3}, 50},
                 .kv_packing = Packing{{300, 0, 290, 295, 300}, 300}});
}

// Sequences then share rows, whose values are unspecified, and need more items than a list holds.
TEST_P(Packed, StartsThatDecreaseCauseNoStrayWrite) {
    for (const int32_t rows : {3, 150}) {
        Packing to_and_fro{{0}, rows};
        Packing keys{{0}, 600};
        for (int i = 0; i < 8; i++) {
            to_and_fro.starts.push_back(i % 2 == 0 ? rows : -i);
            keys.starts.push_back(i % 2 == 0 ? 600 : 0);
        }
        Problem problem{
            .shape = {8, 2, 1, rows, 600, 64}, .q_packing = to_and_fro, .kv_packing = keys};
        const Plan plan = plan_for(problem);
        for (int run = 0; plan && run < 4; run++) {
            problem.kv_splits = kernel.decode && run % 2 == 1 ? 3 : 0;
            problem.separate_buffers = run >= 2;
            SCOPED_TRACE(context(problem));
            Call(device(), plan.get(), problem).run();  // fails if any other byte changes
        }
    }
}

// Tiles that align to positions can outnumber the rows, and with so few keys their list ends the
// workspace.
TEST_P(Packed, StartsThatDecreaseStayWithinTheListUnderAMaskByPosition) {
    const Problem problem{.shape = {8, 2, 1, 3, 24, 64},
                          .mask = Mask{.name = "all",
                                       .visible = [](auto...) { return true; },
                                       .positions = MaskLengths{24, 24}},
                          .q_packing = Packing{{0, 3, 0, 3, 0, 3, 0, 3, 0}, 3}};
    if (const Plan plan = plan_for(problem)) {
        SCOPED_TRACE(context(problem));
        Call(device(), plan.get(), problem).run();  // fails if any other byte changes
    }
}

TEST_P(Packed, ManyShortSequences) {
    Random random(1);
    std::vector<int32_t> rows;
    std::vector<int32_t> keys;
    for (int i = 0; i < (on_gpu() ? 3000 : 300); i++) {
        rows.push_back(random.pick({0, 0, 1, 1, 1, 2, random.between(1, 20)}));
        keys.push_back(random.between(0, 24));
    }
    check({.shape = {std::ssize(rows), 2, 1, 20, 24, 64},
           .causal = true,
           .q_packing = packed(rows),
           .kv_packing = packed(keys)});
}

// A weight of 0 does not cancel NaN, and a neighbour's huge score could sway a rescale.
TEST_P(Packed, NeighboursChangeNoBit) {
    Problem problem = mixed_batch();
    const Plan plan = plan_for(problem);
    if (!plan) {
        return;
    }
    const Results calm = check_with(plan.get(), problem);
    const int64_t rows = problem.shape.q_heads * problem.shape.q_len;
    for (const double junk : {std::nan(""), 300.0}) {
        for (const int64_t parity : {0, 1}) {
            const auto amid_junk = [&](Role role) -> Values {
                return [=, own = values_of(mixed_batch(), role)](int64_t b, int64_t h, int64_t t,
                                                                 int64_t d) {
                    return b % 2 == parity ? own(b, h, t, d) : junk;
                };
            };
            problem.q = amid_junk(Role::q);
            problem.k = amid_junk(Role::k);
            problem.v = amid_junk(Role::v);
            const Results results = Call(device(), plan.get(), problem).run();
            for (int64_t b = parity; b < problem.shape.batch; b += 2) {
                EXPECT_TRUE(same_bits(slice(calm, problem.shape, b * rows, rows),
                                      slice(results, problem.shape, b * rows, rows)))
                    << "in sequence " << b << " beside " << junk;
            }
        }
    }
}

TEST_P(Packed, MasksAndModifiersGoByTheSequence) {
    Problem problem = mixed_batch();
    problem.mask = with_axes(patchwork(3, 64), 6, 2);
    problem.alibi_slopes = {0.01F, 0.1F, 0, 0.03F};
    problem.bias = Bias{standard_normal(5), OA_F16, "h"};
    problem.sinks = {1, -2, 3, 0};
    problem.dropout = Dropout{0.2F, 77};
    check_split(problem);
}

TEST_P(Packed, AMaskByPosition) {
    Problem problem = mixed_batch();
    problem.mask = patchwork(4, 64);
    problem.mask->positions = {450, 450};
    check_split(problem);
    // Each sequence straddles a tile of positions, which takes one tile more than its rows fill.
    problem.shape.q_len = 2;
    problem.q_packing = packed({2, 2, 2, 2, 2, 2});
    problem.q_offsets = {127, 255, 383, 127, -1, 63};
    check_split(problem);
}

TEST_P(Packed, ExpressionsHaveFlatIndices) {
    const auto formula = [](double score, const Point &at) {
        return score +
               static_cast<double>((at.q_flat + 2 * at.kv_flat) % 5 - (at.b + at.q + at.kv) % 3);
    };
    Problem problem = mixed_batch();
    problem.score = {"score + ((q_flat + 2 * kv_flat) % 5 - (b + q + kv) % 3)", formula};
    check_split(problem);
    problem.kv_packing.reset();
    check_split(problem);
}

TEST_P(Packed, BuffersOfExactlyTheirSize) {
    check_split({.shape = {3, 2, 1, 131, 150, 64},
                 .q_packing = packed({131, 1, 3}),
                 .kv_packing = packed({150, 65, 1}),
                 .separate_buffers = true});
}

}  // namespace
}  // namespace oa_test
