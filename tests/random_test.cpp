// Seeded random shapes, strides, positions and masks. Each test keeps to one structure, and so to
// one compiled kernel.
#include <cstdlib>

#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

int32_t random_length(Random &random, int32_t most) {
    const int32_t near_an_edge = 16 * random.between(1, most / 16) + random.between(-1, 1);
    return random.pick({random.between(1, 20), near_an_edge, random.between(1, most)});
}

void draw_shape(Random &random, int32_t most, Shape &shape) {
    shape.batch = random.between(1, 3);
    shape.kv_heads = random.between(1, 2);
    shape.q_heads = shape.kv_heads * random.pick({1, 1, 2, 3});
    shape.q_len = random_length(random, most);
    shape.kv_len = random_length(random, 2 * most);
}

Layout random_layout(Random &random, int64_t alignment, bool is_input) {
    return {
        .order = random.pick({"bht", "bht", "bth", "bth", "hbt", "htb", "tbh", "thb"}),
        .repeat = is_input && random.one_in(6) ? random.pick({"b", "h", "t", "bh"}) : "",
        .row_gap = alignment * random.pick({0, 0, 1, 5}),
        .spare_tokens = random.pick({0, 0, 1, 37}),
        .shift = alignment * random.between(0, 7),
    };
}

// Leaves a value out, or gives it as a scalar, or gives one for each sequence.
void draw_per_sequence(Random &random, int64_t batch, int64_t low, int64_t high,
                       std::optional<int32_t> &scalar, std::vector<int32_t> &each) {
    const int form = random.between(0, 3);
    if (form == 0) {
        scalar = random.between(low, high);
    }
    for (int64_t i = 0; form == 1 && i < batch; i++) {
        each.push_back(random.between(low, high));
    }
}

void draw_positions(Random &random, Problem &problem) {
    const Shape &shape = problem.shape;
    problem.causal = random.one_in(2);
    for (std::optional<int32_t> *side : {&problem.window_left, &problem.window_right}) {
        if (random.one_in(3)) {
            *side = random.between(0, shape.kv_len);
        }
    }
    draw_per_sequence(random, shape.batch, 0, shape.kv_len, problem.kv_len, problem.kv_lens);
    draw_per_sequence(random, shape.batch, -shape.q_len / 2, shape.kv_len, problem.q_offset,
                      problem.q_offsets);
    draw_per_sequence(random, shape.batch, -shape.kv_len / 2, shape.q_len / 2, problem.kv_offset,
                      problem.kv_offsets);
}

void draw_mask(Random &random, const Shape &shape, Mask &mask) {
    const int64_t side = random.pick({8, 50, mask.block_q, mask.block_kv});
    const Mask pattern = patchwork(random.bits(), side);
    mask.name = pattern.name;
    mask.visible = pattern.visible;
    mask.batch = random.pick<int64_t>({1, shape.batch});
    mask.heads = random.pick({1, shape.kv_heads, shape.q_heads});
    mask.built_block_q = random.pick({mask.block_q, random.between(1, 300)});
    mask.built_block_kv = random.pick({mask.block_kv, random.between(1, 300)});
}

// Keeps the types, head sizes, alignment, soft cap or none, and mask block or none.
Problem draw(uint64_t seed, int32_t most_rows, Problem problem) {
    Random random(seed);
    problem.seed = seed;
    problem.alignment = alignment_of(problem);
    draw_shape(random, most_rows, problem.shape);
    draw_positions(random, problem);
    if (random.one_in(3)) {
        problem.scale = random.pick({0.0F, -0.1F, 0.01F, 0.3F});
    }
    if (problem.softcap) {
        problem.softcap = random.pick({0.5F, 3.0F, 30.0F});
    }
    if (problem.mask) {
        draw_mask(random, problem.shape, *problem.mask);
    }
    for (Layout *layout : {&problem.q_layout, &problem.k_layout, &problem.v_layout}) {
        *layout = random_layout(random, problem.alignment, true);
    }
    problem.out_layout = random_layout(random, problem.alignment, false);
    problem.summary_layout = random_layout(random, sizeof(float), false);
    problem.lse = !random.one_in(8);
    problem.row_max = !random.one_in(4);
    return problem;
}

class RandomProblems : public KernelTest {
protected:
    void check_many(int32_t dim, int32_t v_dim, Problem structure) {
        structure.shape = {1, 1, 1, 1, 1, dim, v_dim};
        const char *chosen = std::getenv("OMNIATTN_SEED");
        const uint64_t base = chosen != nullptr ? std::stoull(chosen) : 0;
        const uint64_t first =
            hash(base, dim, v_dim, structure.types.compute, structure.mask ? 1 : 0) >> 32;
        const int count = on_gpu() ? 48 : 16;
        for (int i = 0; i < count && !HasFailure(); i++) {
            if (!check(draw(first + i, on_gpu() ? 400 : 200, structure))) {
                return;
            }
        }
    }
};
OA_INSTANTIATE(RandomProblems, all_kernels());

TEST_P(RandomProblems, F16) { check_many(64, 64, {}); }

TEST_P(RandomProblems, F16Masked) { check_many(64, 64, {.mask = Mask{}}); }

TEST_P(RandomProblems, F16Of128) { check_many(128, 128, {}); }

TEST_P(RandomProblems, F16Of128Masked) { check_many(128, 128, {.mask = Mask{}}); }

TEST_P(RandomProblems, F16Of256) { check_many(256, 256, {}); }

TEST_P(RandomProblems, Bf16CappedAndMasked) {
    check_many(128, 128, {.types = {OA_BF16}, .softcap = 1, .mask = Mask{}});
}

TEST_P(RandomProblems, F32QueriesCappedInSmallBlocks) {
    check_many(88, 56,
               {.types = {OA_F32, OA_F16, OA_F16, OA_F32, OA_F16},
                .softcap = 1,
                .mask = Mask{.block_q = 64}});
}

TEST_P(RandomProblems, F32OddAndMasked) {
    check_many(33, 19, {.types = {OA_F32}, .mask = Mask{.block_q = 32, .block_kv = 16}});
}

}  // namespace
}  // namespace oa_test
