// Masks made on the device. Their oracles are the host builders, and for bytes the reference
// device.
#include <bit>

#include "mask_conversion.hpp"
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

using host_masks::Integers;

SUITE_ON_EVERY_DEVICE(MaskConvert);

HostMask host_mask_of_ranges(const Source &source) {
    const oa_mask_desc desc = source.desc();
    oa_tensor ranges = source.tensor;
    ranges.address = oa_host_range(source.bytes.data(), 0).address;
    ranges.bytes = source.bytes.size();
    ranges.strides[2] *= source.own(2, 1);
    std::ranges::copy(std::array{desc.batch, desc.heads, desc.q_len}, ranges.shape);
    return host_masks::make(oa_mask_from_ranges, &desc, &ranges);
}

// A block row as the view's layout defines it.
struct BlockRow {
    std::vector<std::pair<uint32_t, uint32_t>> runs;
    std::vector<std::pair<uint32_t, std::vector<uint32_t>>> partials;

    bool operator==(const BlockRow &) const = default;
};

template <typename T>
T entry_of(oa_range range, uint64_t index) {
    if ((index + 1) * sizeof(T) > range.bytes) {
        throw std::runtime_error("an entry lies past its range");
    }
    T entry;
    std::memcpy(&entry, host_pointer(range.address) + index * sizeof(T), sizeof(T));
    return entry;
}

void add_full(BlockRow &row, uint32_t column) {
    if (!row.runs.empty() && row.runs.back().first + row.runs.back().second == column) {
        row.runs.back().second++;
    } else {
        row.runs.emplace_back(column, 1);
    }
}

// Tiles are cut to the queries that exist.
BlockRow read_row(const oa_mask_view &view, int64_t index, int64_t queries) {
    const auto lists = entry_of<oa_mask_row>(view.rows, index);
    const int64_t row_words = (view.block_kv + 31) / 32;
    BlockRow row;
    for (uint32_t i = 0; i < lists.run_count; i++) {
        const auto run = entry_of<oa_mask_run>(view.full_runs, lists.first_run + i);
        row.runs.emplace_back(run.first_column, run.column_count);
    }
    for (uint32_t i = 0; i < lists.partial_count; i++) {
        const auto partial =
            entry_of<oa_mask_partial>(view.partial_blocks, lists.first_partial + i);
        std::vector<uint32_t> words(queries * row_words);
        for (size_t word = 0; word < words.size(); word++) {
            words[word] =
                entry_of<uint32_t>(view.tiles, partial.tile * row_words * view.block_q + word);
        }
        row.partials.emplace_back(partial.column, words);
    }
    return row;
}

// The device also counts a block that crosses a length as full, if all within them is visible.
BlockRow with_ragged_blocks_full(const BlockRow &host, const oa_mask_view &view, int64_t queries) {
    BlockRow row;
    std::vector<uint32_t> full;
    for (const auto &[first, count] : host.runs) {
        for (uint32_t column = first; column < first + count; column++) {
            full.push_back(column);
        }
    }
    for (const auto &[column, words] : host.partials) {
        int64_t visible = 0;
        for (const uint32_t word : words) {
            visible += std::popcount(word);
        }
        const int64_t keys = view.kv_len - int64_t{column} * view.block_kv;
        if (visible == queries * std::min<int64_t>(keys, view.block_kv)) {
            full.push_back(column);
        } else {
            row.partials.emplace_back(column, words);
        }
    }
    std::ranges::sort(full);
    for (const uint32_t column : full) {
        add_full(row, column);
    }
    return row;
}

void expect_lists(const Conversion &conversion, const Bytes &lists, const HostMask &wanted) {
    oa_mask_view host = OA_MASK_VIEW();
    MUST(oa_mask_get_lists(wanted.get(), &host, &error));
    oa_mask_view view = conversion.view;
    ASSERT_EQ((Axes{view.batch, view.heads, view.q_len, view.kv_len}),
              (Axes{host.batch, host.heads, host.q_len, host.kv_len}));
    for (oa_range *range : {&view.rows, &view.full_runs, &view.partial_blocks, &view.tiles}) {
        const uint64_t offset = range->address - conversion.args.memory.address;
        ASSERT_LE(offset + range->bytes, lists.size());
        range->address = oa_host_range(lists.data(), 0).address + offset;
    }
    const int64_t per_head = round_up(view.q_len, view.block_q) / view.block_q;
    const int64_t most = conversion.args.max_partial_blocks;
    for (int64_t index = 0; index < view.batch * view.heads * per_head; index++) {
        const int64_t queries =
            std::min<int64_t>(view.q_len - index % per_head * view.block_q, view.block_q);
        BlockRow row = with_ragged_blocks_full(read_row(host, index, queries), host, queries);
        if (most != 0 && std::ssize(row.partials) > most) {
            row = {};
        }
        const BlockRow made = read_row(view, index, queries);
        ASSERT_EQ(made.runs, row.runs) << "in block row " << index;
        ASSERT_EQ(made.partials, row.partials) << "in block row " << index;
    }
}

void check_source(oa_device *device, const Source &source, const HostMask &wanted) {
    const oa_tensor &tensor = source.tensor;
    SCOPED_TRACE(testing::Message()
                 << oa_dtype_name(tensor.dtype) << " " << testing::PrintToString(tensor.shape)
                 << " strides " << testing::PrintToString(tensor.strides) << " shift "
                 << source.shift << " in blocks of " << source.block_q << 'x' << source.block_kv);
    Conversion conversion(device, source);
    conversion.send();
    const Bytes lists = conversion.collect();
    expect_lists(conversion, lists, wanted);
    if (device != reference_device()) {
        Conversion on_host(reference_device(), source);
        on_host.send();
        EXPECT_TRUE(lists == on_host.collect()) << "the reference device wrote other bytes";
    }
}

void check_dense(oa_device *device, Source source, const Visible &visible) {
    const HostMask wanted = draw(source, visible);
    check_source(device, source, wanted);
}

// For each query, one range of `width` keys that ends after the query's own, bottom-right.
Source windows(int64_t q_len, int64_t kv_len, int64_t width) {
    Source source{.q_len = q_len, .kv_len = kv_len};
    source.lay_out(OA_I32, {1, 1, q_len, 2});
    source.fill([&](int64_t, int64_t, int64_t q, int64_t bound) {
        return static_cast<uint32_t>(q + kv_len - q_len + 1 - (bound == 0 ? width : 0));
    });
    return source;
}

TEST_P(MaskConvert, DenseOfEveryTypeAndLayout) {
    for (const oa_dtype dtype : {OA_BOOL, OA_F32, OA_F16, OA_BF16}) {
        const Visible visible = patchwork(dtype).visible;
        check_dense(device(), dense(dtype, {2, 2, 260, 400}), visible);
        check_dense(device(), dense(dtype, {1, 2, 131, 299}, "bthk", 21), visible);
        check_dense(device(), dense(dtype, {2, 1, 130, 260}, "hkbt"), visible);
        Source odd = dense(dtype, {1, 1, 140, 387});
        odd.shift = size_of(dtype);
        check_dense(device(), odd, visible);
    }
}

TEST_P(MaskConvert, OneOddElementMakesABlockPartial) {
    for (const bool odd : {false, true}) {
        const auto visible = [odd](int64_t b, int64_t, int64_t q, int64_t kv) {
            return (q == b * 43 % 130 && kv == b * 67 % 272) == odd;
        };
        check_dense(device(), dense(OA_F16, {12, 1, 130, 272}), visible);
    }
}

TEST_P(MaskConvert, AxesOfSizeOneAndOfStrideZeroRepeat) {
    const Visible visible = patchwork(2).visible;
    for (const char *order : {"htk", "btk", "bhk", "bht", ""}) {
        check_dense(device(), dense(OA_F16, {2, 3, 300, 400}, order), visible);
    }
    for (const Axes &shape : {Axes{3, 1, 1, 400}, {2, 1, 300, 1}, {1, 1, 1, 1}}) {
        Source source = dense(OA_BOOL, shape);
        source.q_len = 300;
        source.kv_len = 400;
        check_dense(device(), source, visible);
    }
}

TEST_P(MaskConvert, RunsAcrossManyColumns) {
    Source source = dense(OA_BOOL, {6, 1, 3, 16 * 384}, "bhtk");
    source.block_q = source.block_kv = 16;
    check_dense(device(), source, [](int64_t b, int64_t, int64_t q, int64_t kv) {
        const int64_t column = kv / 16;
        const bool patterns[] = {true,
                                 column % 2 == 0,
                                 column % 32 != 0,
                                 column >= 31 && column <= 256,
                                 hash(3, column / 5) % 3 != 0 && hash(4, q, kv) % 200 != 0,
                                 kv % 3 == 0};
        return patterns[b];
    });
}

TEST_P(MaskConvert, OtherBlockSizes) {
    std::vector<std::tuple<oa_dtype, int32_t, int32_t>> cases{{OA_BOOL, 16, 16}, {OA_F32, 32, 512}};
    if (on_gpu()) {
        cases.insert(
            cases.end(),
            {{OA_F16, 16, 32}, {OA_F32, 256, 16}, {OA_BF16, 64, 64}, {OA_BOOL, 1024, 1024}});
    }
    for (const auto &[dtype, block_q, block_kv] : cases) {
        Source source = dense(dtype, {1, 2, 2 * block_q + 5, 2 * block_kv + 144});
        source.block_q = block_q;
        source.block_kv = block_kv;
        check_dense(device(), source, patchwork(5, std::max(block_q, block_kv)).visible);
    }
}

TEST_P(MaskConvert, RandomRanges) {
    for (uint64_t seed = 0; seed < (on_gpu() ? 200U : 40U); seed++) {
        Random random(seed);
        const int32_t block = random.pick({16, 128});
        Source source{.q_len = random.between(1, 3 * block),
                      .kv_len = random.between(1, 3000),
                      .shift = 4,
                      .block_q = block,
                      .block_kv = block,
                      .max_partial_blocks = random.pick({0, 0, 4})};
        source.lay_out(OA_I32,
                       {random.between(1, 2), random.between(1, 2),
                        random.one_in(5) ? 1 : source.q_len, int64_t{2} * random.between(0, 4)},
                       random.pick({"bhtk", "kthb", "htk"}), random.between(0, 1));
        const int32_t height = random.pick({1, 16, 400});
        const int32_t grain = random.pick({1, 16, 250});
        source.fill([&](int64_t b, int64_t h, int64_t q, int64_t bound) {
            Random own(hash(seed, source.own(0, b), h, q / height, bound));
            const int32_t usual = own.between(-200, source.kv_len + 200) / grain * grain;
            return static_cast<uint32_t>(own.one_in(30) ? own.pick({INT32_MIN, INT32_MAX}) : usual);
        });
        SCOPED_TRACE(seed);
        check_source(device(), source, host_mask_of_ranges(source));
    }
}

TEST_P(MaskConvert, RangesInAnyOrderJoinIntoFullBlocks) {
    const Integers bounds{300, 512, 200, 300, 130, 200, 100, 131, 640, 768, 700, 600};
    Source source{.q_len = 200, .kv_len = 900};
    source.lay_out(OA_I32, {1, 1, 1, std::ssize(bounds)});
    source.fill([&](int64_t, int64_t, int64_t, int64_t bound) { return bounds[bound]; });
    const HostMask wanted = host_mask_of_ranges(source);
    ASSERT_EQ(host_masks::info_of(wanted).full_blocks, 4);
    check_source(device(), source, wanted);
}

TEST_P(MaskConvert, MoreWorkgroupsThanAGridsAxisHolds) {
    if (!on_gpu()) {
        GTEST_SKIP() << "too large for a software device";
    }
    Source source = windows(16 * 66000, 16 * 66000, 40);
    source.block_q = source.block_kv = 16;
    source.max_partial_blocks = 3;
    Conversion conversion(device(), source);
    conversion.send();
    expect_lists(conversion, conversion.collect(), host_mask_of_ranges(source));
}

TEST_P(MaskConvert, EmptyShapes) {
    const Visible visible = patchwork(6).visible;
    check_dense(device(), dense(OA_F16, {1, 1, 0, 200}), visible);
    check_dense(device(), dense(OA_F16, {1, 1, 200, 0}), visible);
    const Source keyless = windows(130, 0, 5);
    check_source(device(), keyless, host_mask_of_ranges(keyless));
    Conversion no_batch(device(), dense(OA_F16, {0, 1, 5, 5}));
    no_batch.send();
    EXPECT_EQ(no_batch.args.memory.bytes, 0);
    EXPECT_EQ(no_batch.view.batch, 0);
}

TEST_P(MaskConvert, ReplayWithForwardFollowsTheSource) {
    Problem problem{.shape = {2, 2, 1, 140, 400, 64}, .mask = with_axes(patchwork(7), 2, 1)};
    const Plan plan = plan_for(problem);
    Source source = dense(OA_F16, {2, 1, 140, 400});
    Conversion conversion(device(), source);
    Call call(device(), plan.get(), problem);
    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    const int compiles = open_device(kernel.device).compiles;
    conversion.send(&target);
    call.args.mask = &conversion.view;
    call.send(&target);
    conversion.converter.reset();
    conversion.expect_nothing_written();
    EXPECT_EQ(open_device(kernel.device).compiles, compiles);

    for (const Mask &mask : {patchwork(8), documents({100, 117, 400}), patchwork(9, 512)}) {
        problem.mask = with_axes(mask, 2, 1);
        draw(source, mask.visible);
        conversion.load(source);
        call.reset();
        MUST(oa_recording_run(recording.get(), nullptr, &error));
        EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem))) << context(problem);
    }
}

TEST_P(MaskConvert, RangesThroughForwardByPosition) {
    Source source = windows(500, 500, 301);
    source.max_partial_blocks = 3;
    Conversion conversion(device(), source);
    conversion.send();
    Problem problem{.shape = {3, 1, 1, 70, 600, 64},
                    .kv_lens = {70, 333, 540},
                    .mask = Mask{"window", [](int64_t, int64_t, int64_t q, int64_t kv) {
                                     return kv <= q && kv >= q - 300;
                                 }}};
    problem.mask->positions = {500, 500};
    const Plan plan = plan_for(problem);
    Call call(device(), plan.get(), problem);
    call.args.mask = &conversion.view;
    EXPECT_TRUE(within_bounds(problem, call.run(), expected(problem)));
}

TEST(MaskConvertSizes, FollowTheSourceAndNotTheScores) {
    constexpr int64_t million = 1 << 20;
    Conversion ranges(reference_device(), windows(1, 1, 1));
    Conversion padding(reference_device(), dense(OA_BOOL, {1, 1, 1, 1}));
    uint64_t bytes = 0;
    oa_mask_convert_args args =
        OA_MASK_CONVERT_ARGS(.q_len = million, .kv_len = million,
                             .source = oa_tensor_4d({}, OA_BOOL, 1, 1, 1, million));
    MUST(oa_mask_convert_query(padding.converter.get(), &args, &bytes, &error));
    EXPECT_LT(bytes, 17 * million);
    args.source = oa_tensor_4d({}, OA_I32, 1, 1, million, 2);
    args.max_partial_blocks = 2;
    MUST(oa_mask_convert_query(ranges.converter.get(), &args, &bytes, &error));
    EXPECT_LT(bytes, 33 * million);

    args.q_len = args.kv_len = args.source.shape[2] = OA_MAX_LENGTH;
    args.max_partial_blocks = 0;
    EXPECT_INVALID(oa_mask_convert_query(ranges.converter.get(), &args, &bytes, &error),
                   "partial blocks", "limit", "max_partial_blocks");
}

TEST(MaskConvertErrors, OfTheDescriptor) {
    const auto refused = [](const oa_mask_converter_desc &desc, Words words) {
        oa_mask_converter *converter = nullptr;
        oa_error error{};
        const oa_status status =
            oa_mask_converter_create(reference_device(), &desc, &converter, &error);
        expect_refusal(__FILE__, __LINE__, status, error, OA_ERROR_INVALID_ARGUMENT, words);
        EXPECT_EQ(converter, nullptr);
    };
    refused(OA_MASK_CONVERTER_DESC(), {"dtype", "ranges"});
    refused(OA_MASK_CONVERTER_DESC(.dtype = OA_I32), {"dtype is i32", "bool"});
    refused(OA_MASK_CONVERTER_DESC(.dtype = OA_F16, .ranges = true), {"dtype is f16", "i32"});
    refused(OA_MASK_CONVERTER_DESC(.dtype = OA_F16, .block_q = 48), {"block_q is 48"});
    refused(OA_MASK_CONVERTER_DESC(.ranges = true, .block_kv = 2048), {"block_kv is 2048"});
}

TEST_P(MaskConvert, BadCallsRecordNothing) {
    using Args = oa_mask_convert_args;
    Conversion flat(device(), dense(OA_F16, {2, 1, 10, 24}));
    Conversion ranges(device(), windows(10, 24, 3));
    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    const auto refused = [&](Conversion &conversion, void (*edit)(Args &), Words words) {
        Args args = conversion.args;
        edit(args);
        oa_error error{};
        const oa_status status =
            oa_mask_convert(conversion.converter.get(), &args, &target, &conversion.view, &error);
        expect_refusal(__FILE__, __LINE__, status, error, OA_ERROR_INVALID_ARGUMENT, words);
        EXPECT_EQ(conversion.view.q_len, 0);
    };
    refused(flat, [](Args &a) { a.q_len = -1; }, {"q_len is -1"});
    refused(flat, [](Args &a) { a.q_len = 11; }, {"source.shape[2] is 10", "q_len", "11"});
    refused(flat, [](Args &a) { a.kv_len = 0; }, {"source.shape[3] is 24", "kv_len"});
    refused(flat, [](Args &a) { a.source = {}; }, {"source is missing"});
    refused(flat, [](Args &a) { a.source.dtype = OA_BF16; }, {"source.dtype is bf16", "f16"});
    refused(flat, [](Args &a) { a.source.rank = 2; }, {"source.rank"});
    refused(flat, [](Args &a) { a.source.shape[0] = INT64_MAX; }, {"source.shape[0]"});
    refused(flat, [](Args &a) { a.source.shape[1] = 0; }, {"source.shape[1]"});
    refused(flat, [](Args &a) { a.source.bytes--; }, {"source.bytes"});
    refused(flat, [](Args &a) { a.source.address++; }, {"source.address"});
    refused(flat, [](Args &a) { a.source.strides[2] = -48; }, {"source.strides[2]"});
    refused(flat, [](Args &a) { a.max_partial_blocks = 1; }, {"max_partial_blocks", "ranges"});
    refused(flat, [](Args &a) { a.memory.bytes--; }, {"memory.bytes", "oa_mask_convert_query"});
    refused(flat, [](Args &a) { a.memory.address = 0; }, {"memory.address is 0"});
    refused(flat, [](Args &a) { a.memory.address += 4; }, {"memory.address", "16"});
    refused(flat, [](Args &a) { a.memory.address = a.source.address; }, {"overlaps source"});
    refused(ranges, [](Args &a) { a.source.shape[3] = 1; }, {"source.shape[3] is 1", "even"});
    refused(ranges, [](Args &a) { a.kv_len = OA_MAX_LENGTH + 1; }, {"kv_len"});
    refused(ranges, [](Args &a) { a.max_partial_blocks = -1; }, {"max_partial_blocks is -1"});
    EXPECT_INVALID(oa_mask_convert(flat.converter.get(), &flat.args, &target, nullptr, &error),
                   "view");
    EXPECT_INVALID(oa_mask_convert(nullptr, &flat.args, &target, &flat.view, &error), "converter");
    MUST(oa_recording_run(recording.get(), nullptr, &error));
    flat.expect_nothing_written();
    ranges.expect_nothing_written();
}

}  // namespace
}  // namespace oa_test
