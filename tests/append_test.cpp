// oa_kv_append must store oa_convert's bytes in the right slots, and write nothing else.
#include "support/append.hpp"

#include "support/fixture.hpp"
#include "support/random.hpp"

namespace oa_test {
namespace {

class KvAppend : public KernelTest {
protected:
    void check_append(const Problem &given, const NewRows &rows = {}) {
        Problem problem = as_appended(given, rows);
        problem.passes = OA_PASS_KV_APPEND;
        SCOPED_TRACE(context(problem) + "\n  from " + oa_dtype_name(rows.k_dtype) + " and " +
                     oa_dtype_name(rows.v_dtype));
        const Plan plan = make_plan(device(), plan_desc_of(problem, nullptr));
        Append append(device(), plan.get(), problem, rows);
        append.send();
        append.expect_appended();
    }

    void check_every_type(Problem problem) {
        for (const Types &types : {cache_of(OA_F16, OA_Q4_0), cache_of(OA_Q8_0, OA_F8_E4M3),
                                   cache_of(OA_F32, OA_BF16)}) {
            problem.types = types;
            check_append(problem, {.write_scales = types.v == OA_F8_E4M3});
        }
    }
};
OA_INSTANTIATE(KvAppend, one_per_device());

constexpr oa_dtype cache_types[] = {OA_F32, OA_F16, OA_BF16, OA_F8_E4M3, OA_Q8_0, OA_Q4_0};

TEST_P(KvAppend, OneRow) { check_append({.shape = {1, 1, 1, 1, 8, 64}, .kv_len = 3}); }

TEST_P(KvAppend, FromEveryTypeToEveryType) {
    for (const oa_dtype from : {OA_F32, OA_F16, OA_BF16}) {
        for (size_t i = 0; i < std::size(cache_types); i++) {
            check_append({.shape = {2, 3, 3, 70, 90, 128, 96},
                          .types = cache_of(cache_types[i], cache_types[(i + 1) % 6]),
                          .kv_lens = {90, 71}},
                         {from, from == OA_F32 ? OA_BF16 : from});
        }
    }
}

// Blocks of zeros, of ties, of two extremes with opposite signs, and of tiny and huge values.
TEST_P(KvAppend, ValuesThatStrainAQuantiser) {
    const Values values = [](int64_t, int64_t, int64_t key, int64_t d) {
        const double noise = normal(hash(1, key, d));
        const double sign = (key / 8 + d) % 2 == 0 ? 1 : -1;
        const double kinds[] = {0,
                                d % 32 == 5 ? 127 : std::round(20 * noise) + 0.5,
                                d % 32 == 9 ? -8 : std::round(noise) + 0.5,
                                d % 32 == 20 || d % 32 == 3 ? 6 * sign : noise,
                                1e-6 * noise,
                                1e4 * noise,
                                std::ldexp(std::round(16 * noise), static_cast<int>(key / 8) - 14),
                                -0.0};
        return kinds[key % 8];
    };
    for (const oa_dtype dtype : cache_types) {
        check_append({.shape = {1, 1, 1, 160, 160, 64},
                      .types = cache_of(dtype, dtype),
                      .kv_len = 160,
                      .k = values,
                      .v = values},
                     {OA_F32, OA_BF16});
    }
}

// One element in some thousands lies so near a tie that an inexact division would show.
TEST_P(KvAppend, ManyRandomRows) {
    for (const Types &types : {cache_of(OA_Q8_0, OA_Q4_0), cache_of(OA_F8_E4M3, OA_F8_E4M3)}) {
        check_append({.shape = {1, 4, 4, 500, 500, 128}, .types = types, .kv_len = 500},
                     {OA_F16, OA_BF16, types.k == OA_F8_E4M3});
    }
}

TEST_P(KvAppend, HeadSizesAndLayouts) {
    for (const int32_t dim : {32, 160, 576}) {
        check_every_type({.shape = {2, 2, 2, 3, 20, dim, 608 - dim},
                          .kv_lens = {20, 7},
                          .q_layout = {.order = "bth", .row_gap = 4, .shift = 4},
                          .k_layout = {.order = "bth", .row_gap = 16},
                          .v_layout = {.order = "hbt", .spare_tokens = 2},
                          .separate_buffers = true});
    }
    check_append({.shape = {2, 2, 2, 3, 20, 5, 1}, .kv_len = 9, .k_layout = {.shift = 2}});
    check_append({.shape = {2, 2, 2, 3, 20, 32, 6},
                  .types = cache_of(OA_Q4_0, OA_F8_E4M3),
                  .kv_len = 9,
                  .k_layout = {.shift = 2},
                  .v_layout = {.shift = 6}});
}

TEST_P(KvAppend, DividesByGivenScales) {
    for (const auto &[of_k, of_v] : {std::pair{"bht", "bt"}, {"", "t"}, {"h", "bh"}}) {
        Problem problem{.shape = {2, 2, 2, 20, 64, 64},
                        .types = cache_of(OA_F8_E4M3, OA_F8_E4M3),
                        .kv_lens = {64, 27},
                        .k_scales = Scales{of_k},
                        .v_scales = Scales{of_v},
                        .v = standard_normal(1, 30)};  // some saturate
        check_append(problem);
        problem.pages = Pages{16};
        check_append(problem);
    }
}

TEST_P(KvAppend, WritesScalesForRowsOfZerosToo) {
    const Values values = [](int64_t, int64_t, int64_t key, int64_t d) {
        return key % 3 == 0 ? 0 : std::ldexp(normal(hash(1, key, d)), static_cast<int>(key) - 20);
    };
    check_append({.shape = {1, 1, 1, 40, 40, 72},
                  .types = cache_of(OA_F8_E4M3, OA_F16),
                  .kv_len = 40,
                  .k = values},
                 {OA_F32, OA_F16, true});
}

TEST_P(KvAppend, IntoPagesOfAnySize) {
    for (const int32_t size : {1, 16, 256}) {
        check_every_type(
            {.shape = {3, 2, 2, 37, 256, 64}, .kv_lens = {256, 37, 100}, .pages = Pages{size}});
    }
}

TEST_P(KvAppend, IntoARing) {
    Problem problem{
        .shape = {4, 2, 2, 5, 48, 64}, .kv_lens = {5, 50, 1000, OA_MAX_LENGTH}, .ring = true};
    check_every_type(problem);
    problem.shape.q_len = 130;  // more rows than slots: the latest must win
    check_every_type(problem);
    problem.pages = Pages{16};
    check_every_type(problem);
}

TEST_P(KvAppend, FromAPackedBatch) {
    Problem problem{.shape = {6, 2, 2, 70, 100, 64},
                    .kv_lens = {9, 1, 100, 50, 17, 0},
                    .q_packing = packed({0, 1, 70, 0, 3, 0}, 2, 3)};
    check_every_type(problem);
    problem.kv_packing = packed({10, 1, 100, 60, 30, 5}, 1);
    check_every_type(problem);
    problem.kv_packing.reset();
    problem.pages = Pages{16};
    check_every_type(problem);
}

TEST_P(KvAppend, KeysAloneWhereValuesAreAView) {
    for (const oa_dtype dtype : {OA_BF16, OA_Q8_0, OA_F8_E4M3}) {
        check_append({.shape = {2, 16, 1, 3, 128, 576, 512},
                      .types = cache_of(dtype, dtype),
                      .kv_lens = {128, 65},
                      .pages = Pages{64},
                      .v_in_k = true},
                     {.write_scales = dtype == OA_F8_E4M3});
    }
}

TEST_P(KvAppend, RowsWithoutASlotAreDropped) {
    Problem problem{.shape = {7, 2, 2, 5, 32, 64},
                    .kv_lens = {3, 0, -1, INT32_MIN, 34, 37, INT32_MAX},
                    .separate_buffers = true};
    check_every_type(problem);
    problem.pages = Pages{16};
    check_every_type(problem);
    problem.kv_lens.assign(7, 18);
    problem.pages->lost = {{0, 0, -1}, {1, 1, 17}, {2, 1, INT32_MAX}, {3, 0, INT32_MIN}};
    check_every_type(problem);

    // Not into the next sequence's keys.
    check_every_type({.shape = {3, 2, 2, 4, 32, 64},
                      .kv_lens = {12, 2, 9},
                      .q_packing = packed({4, 4, 4}),
                      .kv_packing = packed({10, 10, 0}, 0, 12)});
}

TEST_P(KvAppend, StartsOutsideTheAxisAreClamped) {
    check_append({.shape = {4, 2, 2, 20, 32, 64},
                  .kv_lens = {9, 9, 30, 9},
                  .q_packing = Packing{{INT32_MIN, -1, 3, 21, INT32_MAX}, 20},
                  .separate_buffers = true});
}

TEST_P(KvAppend, StartsThatDecreaseCauseNoStrayWrite) {
    const Problem problem{.shape = {5, 2, 2, 8, 8, 64},
                          .kv_lens = {8, 8, 9, 8, 1},
                          .q_packing = Packing{{8, 0, 8, -1, 5, 2}, 8},
                          .passes = OA_PASS_KV_APPEND};
    const Plan plan = make_plan(device(), plan_desc_of(problem, nullptr));
    Append append(device(), plan.get(), problem, {});
    append.send();
    append.expect_only_the_cache_written();
}

TEST_P(KvAppend, NothingToAppend) {
    check_append({.shape = {2, 2, 2, 0, 8, 64}, .kv_len = 3});
    check_append({.shape = {0, 2, 2, 1, 8, 64}, .kv_len = 3});
    check_append({.shape = {2, 2, 2, 1, 0, 64}, .kv_lens = {1, 1}});
}

TEST_P(KvAppend, MoreRowsThanOneGridAxisHolds) {
    check_append({.shape = {1, 1, 1, 280000, 280000, 1}, .kv_len = 280000});
}

}  // namespace
}  // namespace oa_test
