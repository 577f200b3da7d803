// Backward under block masks, and the lists by column that it reads.
#include "mask_conversion.hpp"
#include "support/backward.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_BACKWARD(BackwardMasks);

Mask by_position(Mask mask, int64_t q_len, int64_t kv_len) {
    mask.positions = {q_len, kv_len};
    return mask;
}

TEST_P(BackwardMasks, FullPartialAndAbsentBlocks) {
    check_backward({.shape = {1, 1, 1, 256, 256, 64},
                    .mask = keys_where("all", [](int64_t) { return true; })});
    check_backward({.shape = {1, 1, 1, 131, 150, 64},
                    .mask = keys_where("none", [](int64_t) { return false; })});
    check_backward({.shape = {1, 1, 1, 450, 450, 64}, .mask = documents({30, 333, 400})});
    check_backward(
        {.shape = {1, 1, 1, 520, 400, 64}, .mask = patchwork(1), .separate_buffers = true});
}

// Each row sees a few keys, so a bit that is read from the wrong place gives a wrong row.
Mask diagonals() {
    return {"diagonals",
            [](int64_t, int64_t, int64_t q, int64_t kv) { return (q * 37 + kv) % 61 == 0; }};
}

TEST_P(BackwardMasks, TilesAreNotTransposed) {
    check_backward({.shape = {1, 1, 1, 257, 200, 64}, .mask = diagonals()});
}

TEST_P(BackwardMasks, EveryBroadcastWithCausalWindowAndLengths) {
    for (const auto &[batch, heads] : {std::pair{1, 4}, {2, 1}, {2, 2}}) {
        check_backward({.shape = {2, 4, 2, 140, 260, 64},
                        .causal = heads == 2,
                        .window_left = 200,
                        .kv_lens = {260, 131},
                        .mask = with_axes(patchwork(8), batch, heads)});
    }
}

TEST_P(BackwardMasks, SmallBlocks) {
    check_backward(
        {.shape = {1, 2, 1, 150, 200, 64}, .mask = with_blocks(patchwork(2, 32), 16, 32)});
}

TEST_P(BackwardMasks, OblongBlocksOverWideHeads) {
    check_backward(
        {.shape = {1, 2, 1, 300, 200, 128}, .mask = with_blocks(patchwork(3, 64), 256, 64)});
}

TEST_P(BackwardMasks, ByPositionAtEveryKindOfShift) {
    for (const Mask &mask : {diagonals(), patchwork(4)}) {
        check_backward({.shape = {9, 1, 1, 140, 200, 64},
                        .q_offsets = {0, 1, 63, 128, 300, -5, 17, INT32_MAX, 0},
                        .kv_offsets = {1, 31, 33, 127, 300, -7, -130, 0, INT32_MIN},
                        .mask = by_position(mask, 400, 400),
                        .separate_buffers = true});
    }
    check_backward({.shape = {2, 2, 1, 70, 300, 64},
                    .causal = true,
                    .kv_lens = {300, 141},
                    .mask = by_position(patchwork(5, 64), 280, 280)});
}

TEST_P(BackwardMasks, ByPositionInAPackedBatch) {
    check_backward({.shape = {4, 2, 1, 140, 200, 64},
                    .kv_offsets = {0, 127, 60, 127},
                    .mask = with_axes(by_position(patchwork(6, 64), 400, 400), 4, 1),
                    .q_packing = packed({140, 2, 0, 30}, 1),
                    .kv_packing = packed({200, 2, 70, 130}, 0, 3)});
}

TEST_P(BackwardMasks, ColumnEntriesOutOfRangeAreSkipped) {
    constexpr uint32_t most = UINT32_MAX;
    Mask mask = keys_where("the first block", [](int64_t kv) { return kv < 128; });
    mask.edit = [](MaskLists &lists) {
        lists.columns = {{0, 4, 0, 3}, {4, most, most, 2}};
        lists.column_runs = {{2, 1}, {most, 2}, {1U << 25, 1}, {0, most}};
        lists.column_partials = {{2, 0}, {most, 0}, {0, most}};
    };
    check_backward({.shape = {1, 1, 1, 140, 200, 64}, .mask = mask, .separate_buffers = true});
}

TEST_P(BackwardMasks, MadeOnTheDevice) {
    const Problem problem{.shape = {2, 2, 1, 300, 270, 64},
                          .mask = with_axes(patchwork(7), 2, 1),
                          .backward = Backward{}};
    const Plan plan = plan_for(problem);
    if (!plan) {
        return;
    }
    Source source = dense(OA_BOOL, {2, 1, 300, 270});
    source.columns = true;
    draw(source, problem.mask->visible);
    Conversion conversion(device(), source);
    conversion.send();
    const Results forward = expected(problem);
    BackwardCall call(device(), plan.get(), problem, forward);
    call.forward.args.mask = &conversion.view;
    EXPECT_TRUE(within_bounds(problem, forward, call.run(), reference_gradients(problem, forward)));
}

// ---- The lists themselves ----

constexpr int64_t absent = -1;
constexpr int64_t full = -2;

// [line][block]: absent, full or a tile.
using Grid = std::vector<std::vector<int64_t>>;

Grid grid_of(const std::vector<oa_mask_row> &lines, const std::vector<oa_mask_run> &runs,
             const std::vector<oa_mask_partial> &partials, int64_t blocks) {
    Grid grid;
    for (const oa_mask_row &line : lines) {
        std::vector<int64_t> &kinds = grid.emplace_back(blocks, absent);
        const auto set = [&](uint32_t block, int64_t kind) {
            EXPECT_EQ(kinds.at(block), absent) << "a block is listed twice";
            kinds[block] = kind;
        };
        for (uint32_t i = 0; i < line.run_count; i++) {
            const oa_mask_run &run = runs.at(line.first_run + i);
            for (uint32_t step = 0; step < run.column_count; step++) {
                set(run.first_column + step, full);
            }
        }
        for (uint32_t i = 0; i < line.partial_count; i++) {
            const oa_mask_partial &partial = partials.at(line.first_partial + i);
            set(partial.column, partial.tile);
        }
    }
    return grid;
}

void expect_transposed(const MaskLists &lists, int64_t lanes, int64_t rows, int64_t columns) {
    const Grid by_row = grid_of(lists.rows, lists.runs, lists.partials, columns);
    Grid transposed(lanes * columns, std::vector<int64_t>(rows));
    for (int64_t line = 0; line < lanes * rows; line++) {
        for (int64_t column = 0; column < columns; column++) {
            transposed[line / rows * columns + column][line % rows] = by_row.at(line)[column];
        }
    }
    EXPECT_EQ(grid_of(lists.columns, lists.column_runs, lists.column_partials, rows), transposed);
}

TEST(MaskColumns, PackedOnTheHostAreTheTranspose) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        Random random(seed);
        Mask mask = with_axes(patchwork(seed, random.pick({16, 48, 200})), 2, 3);
        mask.block_q = random.pick({16, 64});
        mask.block_kv = random.pick({16, 32});
        const Problem problem{.shape = {2, 3, 3, random.between(1, 300), random.between(1, 300), 8},
                              .mask = mask,
                              .backward = Backward{}};
        SCOPED_TRACE(describe(problem));
        const Plan plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
        expect_transposed(packed_lists(problem.shape, mask, plan.get()), 6,
                          (problem.shape.q_len - 1) / mask.block_q + 1,
                          (problem.shape.kv_len - 1) / mask.block_kv + 1);
    }
}

SUITE_ON_EVERY_DEVICE(MaskColumnsOnDevice);

template <typename T>
void read_list(std::vector<T> &to, oa_range range, const Conversion &conversion,
               const Bytes &bytes) {
    const uint64_t offset = range.address - conversion.args.memory.address;
    ASSERT_LE(offset + range.bytes, bytes.size());
    to.resize(range.bytes / sizeof(T));
    std::copy_n(&bytes[offset], to.size() * sizeof(T), reinterpret_cast<uint8_t *>(to.data()));
}

void check_columns(oa_device *device, Source source) {
    source.columns = true;
    Conversion conversion(device, source);
    conversion.send();
    const Bytes bytes = conversion.collect();
    const oa_mask_view &view = conversion.view;
    MaskLists lists;
    read_list(lists.rows, view.rows, conversion, bytes);
    read_list(lists.runs, view.full_runs, conversion, bytes);
    read_list(lists.partials, view.partial_blocks, conversion, bytes);
    read_list(lists.columns, view.columns, conversion, bytes);
    read_list(lists.column_runs, view.column_runs, conversion, bytes);
    read_list(lists.column_partials, view.column_partials, conversion, bytes);
    expect_transposed(lists, view.batch * view.heads, (view.q_len - 1) / view.block_q + 1,
                      (view.kv_len - 1) / view.block_kv + 1);
}

TEST_P(MaskColumnsOnDevice, OfADenseSourceAreTheTranspose) {
    // The last has more block rows than a workgroup has threads.
    for (const Axes &shape : {Axes{1, 1, 1, 1}, {2, 3, 300, 170}, {1, 1, 4500, 40}}) {
        Source source = dense(OA_BOOL, shape);
        source.block_q = source.block_kv = 16;
        draw(source, patchwork(1, 48).visible);
        check_columns(device(), source);
    }
}

TEST_P(MaskColumnsOnDevice, OfRangesAreTheTranspose) {
    for (const int64_t most_partial : {0, 2}) {
        Source source{.q_len = 900, .kv_len = 1000, .max_partial_blocks = most_partial};
        source.lay_out(OA_I32, {2, 1, 900, 2});
        source.fill([](int64_t batch, int64_t, int64_t q, int64_t bound) {
            return static_cast<uint32_t>(q + 101 - (bound == 0 ? 300 + 200 * batch : 0));
        });
        check_columns(device(), source);
    }
}

}  // namespace
}  // namespace oa_test
