// Seeded random shapes, strides, positions and masks. Each test keeps to one structure, and so to
// one compiled kernel.
#include <cstdlib>

#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

uint64_t base_seed() {
    const char *chosen = std::getenv("OMNIATTN_SEED");
    return chosen != nullptr ? std::stoull(chosen) : 0;
}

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

Packing random_packing(Random &random, int64_t batch, int32_t most) {
    std::vector<int32_t> lengths(batch);
    for (int32_t &length : lengths) {
        length = random.pick({0, 1, 1, random.between(1, 18), random.between(1, most), most + 2});
    }
    const int32_t before = random.pick({0, 0, 3});
    return packed(lengths, before, random.pick({0, 0, 7}));
}

void draw_scales(Random &random, oa_dtype dtype, std::optional<Scales> &scales) {
    if (dtype == OA_F8_E4M3 && !random.one_in(5)) {
        scales = Scales{random.pick({"", "", "bht", "bt", "h", "t", "b"})};
    }
}

// Keeps whether the problem is packed, paged or a ring, and its modifiers.
void draw_cache(Random &random, Problem &problem) {
    Shape &shape = problem.shape;
    problem.k_layout.repeat = problem.v_layout.repeat = problem.q_layout.repeat = "";
    problem.k_layout.shift += is_block(problem.types.k) ? 2 * random.between(0, 7) : 0;
    if (random.one_in(2)) {
        shape.q_len = random.between(1, OA_MAX_DECODE_ROWS);
    }
    if (problem.q_packing) {
        problem.q_packing = random_packing(random, shape.batch, static_cast<int32_t>(shape.q_len));
        if (!problem.pages && !problem.ring && random.one_in(2)) {
            problem.kv_packing =
                random_packing(random, shape.batch, static_cast<int32_t>(shape.kv_len));
            problem.kv_len.reset();
        }
    }
    if (problem.ring) {
        problem.max_kv_len = 3 * shape.kv_len;
        problem.kv_len.reset();
        problem.kv_lens.resize(shape.batch);
        std::ranges::generate(problem.kv_lens,
                              [&] { return random.between(-1, 4 * shape.kv_len); });
    }
    if (problem.pages) {
        problem.pages->seed = random.bits();
        if (random.one_in(3)) {
            const int64_t entry = random.between(0, capacity_of(problem) / problem.pages->size - 1);
            problem.pages->lost = {{0, entry, random.pick({-1, 1 << 30})}};
        }
    }
    draw_scales(random, problem.types.k, problem.k_scales);
    draw_scales(random, problem.types.v, problem.v_scales);
    if (problem.mask && problem.mask->positions) {
        problem.mask->positions = {random.between(100, 700), random.between(100, 700)};
    }
    for (std::vector<float> *per_head : {&problem.alibi_slopes, &problem.sinks}) {
        per_head->resize(per_head->empty() ? 0 : shape.q_heads);
        std::ranges::generate(*per_head, [&] { return random.pick({0.0F, 0.01F, 0.3F}); });
    }
}

class RandomProblems : public KernelTest {
protected:
    void check_caches(int32_t dim, int32_t v_dim, Problem structure) {
        structure.shape = {1, 1, 1, 1, 1, dim, v_dim};
        const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
        const uint64_t first = hash(base_seed(), std::ssize(test), test[0], dim) >> 32;
        for (int i = 0; i < (on_gpu() ? 48 : 16) && !HasFailure(); i++) {
            Problem problem = draw(first + i, on_gpu() ? 400 : 200, structure);
            Random random(~problem.seed);
            draw_cache(random, problem);
            const bool splits = kernel.decode || kernel.name == nullptr;
            problem.kv_splits = splits ? random.pick({0, 0, 1, 2, 5}) : 0;
            if (!check(problem)) {
                return;
            }
        }
    }

    void check_many(int32_t dim, int32_t v_dim, Problem structure) {
        structure.shape = {1, 1, 1, 1, 1, dim, v_dim};
        const uint64_t first =
            hash(base_seed(), dim, v_dim, structure.types.compute, structure.mask ? 1 : 0) >> 32;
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

class RandomCaches : public RandomProblems {};
OA_INSTANTIATE(RandomCaches, kernels_and_devices());

TEST_P(RandomCaches, Packed) { check_caches(64, 64, {.q_packing = Packing{}}); }

TEST_P(RandomCaches, PackedInPages) {
    check_caches(64, 64, {.q_packing = Packing{}, .pages = Pages{16}});
}

TEST_P(RandomCaches, Ring) { check_caches(64, 64, {.ring = true}); }

TEST_P(RandomCaches, E4m3) { check_caches(64, 64, {.types = cache_of(OA_F8_E4M3, OA_F8_E4M3)}); }

TEST_P(RandomCaches, BlocksInPagesUnderAMask) {
    check_caches(128, 128,
                 {.types = cache_of(OA_Q4_0, OA_Q8_0), .mask = Mask{}, .pages = Pages{32}});
}

TEST_P(RandomCaches, EverythingAtOnce) {
    check_caches(80, 32,
                 {.types = cache_of(OA_F8_E4M3, OA_Q4_0),
                  .softcap = 1,
                  .mask = Mask{.block_q = 64, .positions = MaskLengths{}},
                  .alibi_slopes = {0},
                  .bias = Bias{standard_normal(1), OA_F16, "h"},
                  .sinks = {0},
                  .dropout = Dropout{0.1F, 5},
                  .q_packing = Packing{},
                  .pages = Pages{2},
                  .ring = true});
}

}  // namespace
}  // namespace oa_test
