// Calls with many work items.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

// On a GPU these have several items for each multiprocessor, so resident workgroups must loop.
class ManyItems : public KernelTest {
protected:
    [[nodiscard]] int64_t sequences() const { return on_gpu() ? 67 : 3; }

    // Empty, tiny and long, with runs of each.
    [[nodiscard]] std::vector<int32_t> uneven_lengths(int32_t capacity) const {
        Random random(1);
        std::vector<int32_t> lengths{capacity, 0};
        while (std::ssize(lengths) < sequences()) {
            lengths.push_back(random.pick({0, 0, 1, random.between(2, 130), random.between(2, 130),
                                           random.between(131, capacity)}));
        }
        return lengths;
    }

    // Every sequence has the same tensors, and the lengths repeat, so the reference stays small.
    void check_repeating(const Shape &shape, const std::vector<int32_t> &lengths) {
        const Layout shared{.repeat = "b"};
        Problem problem{.shape = shape, .q_layout = shared, .k_layout = shared, .v_layout = shared};
        const Plan plan = plan_for(problem);
        if (!plan) {
            return;
        }
        const int64_t period = std::ssize(lengths);
        Problem one = problem;
        one.shape.batch = 1;
        for (int64_t batch = 0; batch < shape.batch; batch++) {
            problem.kv_lens.push_back(lengths[batch % period]);
        }
        const Results actual = Call(device(), plan.get(), problem).run();
        const int64_t rows = row_count(one.shape);
        for (int64_t batch = 0; batch < shape.batch; batch++) {
            const Results sequence = slice(actual, shape, batch * rows, rows);
            if (batch < period ||
                !same_bits(sequence, slice(actual, shape, batch % period * rows, rows))) {
                one.kv_len = lengths[batch % period];
                ASSERT_TRUE(within_bounds(one, sequence, expected(one)))
                    << "in sequence " << batch << " of " << context(problem);
            }
        }
    }
};
OA_INSTANTIATE(ManyItems, all_kernels());

TEST_P(ManyItems, Even) {
    check({.shape = {sequences(), 6, 2, 130, 140, 64}});
    check({.shape = {sequences(), 8, 1, 3, 20, 64}});
}

TEST_P(ManyItems, UnevenAndEmpty) {
    check({.shape = {sequences(), 6, 1, 200, 600, 64},
           .causal = true,
           .kv_lens = uneven_lengths(600)});
}

TEST_P(ManyItems, UnevenWithWideHeads) {
    check({.shape = {sequences(), 4, 1, 130, 400, 128}, .kv_lens = uneven_lengths(400)});
    check({.shape = {sequences(), 6, 1, 20, 300, 256}, .kv_lens = uneven_lengths(300)});
}

TEST_P(ManyItems, UnderAMask) {
    check({.shape = {sequences(), 4, 1, 140, 270, 64},
           .mask = with_axes(patchwork(1), sequences(), 4)});
}

TEST_P(ManyItems, LongWindowAndDocuments) {
    const int64_t length = on_gpu() ? 4200 : 1100;
    const Shape shape{1, on_gpu() ? 10 : 1, 1, length, length, 128};
    check({.shape = shape, .causal = true, .window_left = 200});
    check({.shape = shape, .mask = documents({77, 600, 601, 1024, 1500, 2048, 2100, 3000, 3700})});
}

// Only a few heads of this capacity fit a cache, so items run in groups, the last one narrower.
TEST_P(ManyItems, InGroupsThatFitTheCache) {
    check({.shape = {7, 2, 1, 140, 18000, 64},
           .causal = true,
           .kv_lens = {100, 0, 141, 3, 200, 64, 150},
           .k_layout = {.repeat = "b"},
           .v_layout = {.repeat = "b"}});
}

TEST_P(ManyItems, MoreThanOneGridAxisHolds) {
    std::vector<int32_t> mostly_empty(251);
    std::fill_n(mostly_empty.begin() + 23, 4, 3);  // sequences 65534 to 65537, among others
    check_repeating({66000, 1, 1, 1, 4, 64}, mostly_empty);
}

TEST_P(ManyItems, BatchOf65536) {
    if (!on_gpu()) {
        GTEST_SKIP() << "too large for a software device";
    }
    check_repeating({65536, 8, 8, 4, 4, 64}, {4, 1, 2, 3, 4, 2, 1});
}

}  // namespace
}  // namespace oa_test
