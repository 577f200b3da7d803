// Host masks, read back through the layout that docs/masks.md gives.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "omniattn/omniattn.h"

namespace mask_test {
namespace {

using MaskPointer = std::unique_ptr<oa_mask, decltype(&oa_mask_destroy)>;
using PlanPointer = std::unique_ptr<oa_plan, decltype(&oa_plan_destroy)>;
using Bytes = std::vector<unsigned char>;

template <typename T>
oa_range range_of(const std::vector<T> &values) {
    return oa_host_range(values.data(), values.size() * sizeof(T));
}

template <typename T>
std::span<const T> entries(oa_range range) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<const T *>(range.address), range.bytes / sizeof(T)};
}

int64_t blocks(int64_t length, int64_t block) { return (length + block - 1) / block; }

oa_mask_desc square(int64_t length, int32_t block = 0) {
    return OA_MASK_DESC(.batch = 1, .heads = 1, .q_len = length, .kv_len = length, .block_q = block,
                        .block_kv = block);
}

// One mask, both as ranges and element by element.
struct Picture {
    oa_mask_desc desc;
    int64_t bounds_per_query;
    std::vector<int32_t> bounds;
    Bytes dense;
};

MaskPointer from_ranges(const oa_mask_desc &desc, const std::vector<int32_t> &bounds,
                        int64_t bounds_per_query = 2) {
    const oa_tensor tensor = oa_tensor_4d(range_of(bounds), OA_I32, desc.batch, desc.heads,
                                          desc.q_len, bounds_per_query);
    oa_mask *mask = nullptr;
    oa_error error{};
    EXPECT_EQ(oa_mask_from_ranges(&desc, &tensor, &mask, &error), OA_OK) << error.message;
    return {mask, oa_mask_destroy};
}

MaskPointer from_dense(const oa_mask_desc &desc, const oa_tensor &tensor) {
    oa_mask *mask = nullptr;
    oa_error error{};
    EXPECT_EQ(oa_mask_from_dense(&desc, &tensor, &mask, &error), OA_OK) << error.message;
    return {mask, oa_mask_destroy};
}

oa_tensor dense_tensor(const oa_mask_desc &desc, const Bytes &dense) {
    return oa_tensor_4d(range_of(dense), OA_BOOL, desc.batch, desc.heads, desc.q_len, desc.kv_len);
}

template <typename Visible>
MaskPointer from_callback(const oa_mask_desc &desc, Visible visible) {
    const oa_mask_fn call = [](void *user, int32_t b, int32_t h, int32_t q, int32_t kv) -> bool {
        return (*static_cast<Visible *>(user))(b, h, q, kv);
    };
    oa_mask *mask = nullptr;
    oa_error error{};
    EXPECT_EQ(oa_mask_from_callback(&desc, call, &visible, &mask, &error), OA_OK) << error.message;
    return {mask, oa_mask_destroy};
}

// Each query sees the `width` keys that end at its own position.
std::vector<int32_t> sliding_window(int32_t q_len, int32_t kv_len, int32_t width) {
    std::vector<int32_t> bounds;
    for (int32_t end = kv_len - q_len + 1; end <= kv_len; end++) {
        bounds.insert(bounds.end(), {end - width, end});
    }
    return bounds;
}

oa_mask_view lists_of(const MaskPointer &mask) {
    oa_mask_view view = OA_MASK_VIEW();
    EXPECT_EQ(oa_mask_get_lists(mask.get(), &view, nullptr), OA_OK);
    return view;
}

oa_mask_info info_of(const MaskPointer &mask) {
    oa_mask_info info = OA_MASK_INFO();
    EXPECT_EQ(oa_mask_get_info(mask.get(), &info, nullptr), OA_OK);
    return info;
}

int32_t pick(std::mt19937 &random, int64_t low, int64_t high) {
    return static_cast<int32_t>(low + static_cast<int64_t>(random() % (high - low + 1)));
}

// Bands, rectangles on block boundaries and noise, which overlap and pass both ends of the keys.
std::vector<int32_t> random_bounds(std::mt19937 &random, const oa_mask_desc &desc, int64_t width) {
    std::vector<int32_t> bounds;
    std::vector<int32_t> current(width);
    int32_t slope = 0;
    int32_t queries_left = 0;
    const int32_t longest = pick(random, 0, 3) == 0 ? 2 : 300;
    for (int64_t query = 0; query < desc.batch * desc.heads * desc.q_len; query++) {
        if (queries_left-- == 0) {
            queries_left = pick(random, 0, longest);
            slope = pick(random, -1, 1);
            const int32_t grid = pick(random, 0, 1) == 0 ? 1 : desc.block_kv;
            for (size_t i = 0; i < current.size(); i += 2) {
                current[i] = pick(random, -40, desc.kv_len) / grid * grid;
                current[i + 1] = current[i] + pick(random, -20, desc.kv_len + 40) / grid * grid;
            }
        }
        for (int32_t &bound : current) {
            bounds.push_back(bound);
            bound += slope;
        }
    }
    return bounds;
}

Picture random_picture(uint32_t seed) {
    std::mt19937 random(seed);
    const auto block = [&] {
        return std::array{1, 3, 16, 31, 32, 33, 64, 100, 128, 1024}[pick(random, 0, 9)];
    };
    const auto length = [&] {
        return pick(random, 0, 3) == 0 ? 64 * pick(random, 0, 3) : pick(random, 1, 200);
    };
    Picture picture{};
    picture.desc =
        OA_MASK_DESC(.batch = pick(random, 1, 2), .heads = pick(random, 1, 3), .q_len = length(),
                     .kv_len = length(), .block_q = block(), .block_kv = block());
    const oa_mask_desc &desc = picture.desc;
    picture.bounds_per_query = int64_t{2} * pick(random, 1, 3);
    picture.bounds = random_bounds(random, desc, picture.bounds_per_query);
    picture.dense.resize(desc.batch * desc.heads * desc.q_len * desc.kv_len);
    for (size_t i = 0; i < picture.bounds.size(); i += 2) {
        const size_t row = i / picture.bounds_per_query * desc.kv_len;
        const int64_t end = std::min<int64_t>(picture.bounds[i + 1], desc.kv_len);
        for (int64_t kv = std::max(picture.bounds[i], 0); kv < end; kv++) {
            picture.dense[row + kv] = 1U << (kv + i) % 8;  // any value but 0 is true
        }
    }
    return picture;
}

// The canonical lists of a dense mask, found the slow way.
struct Lists {
    std::vector<uint32_t> rows, runs, partials, tiles;
    bool operator==(const Lists &) const = default;
};

std::vector<uint32_t> tile_of(const oa_mask_desc &desc, const Bytes &dense, int64_t lane,
                              int64_t first_q, int64_t first_kv, int64_t &visible) {
    const int64_t words = blocks(desc.block_kv, 32);
    std::vector<uint32_t> tile(desc.block_q * words);
    for (int64_t i = 0; i < desc.block_q && first_q + i < desc.q_len; i++) {
        const unsigned char *row = &dense[(lane * desc.q_len + first_q + i) * desc.kv_len];
        for (int64_t j = 0; j < desc.block_kv && first_kv + j < desc.kv_len; j++) {
            if (row[first_kv + j] != 0) {
                tile[i * words + j / 32] |= 1U << j % 32;
                visible++;
            }
        }
    }
    return tile;
}

uint32_t store_tile(std::vector<uint32_t> &tiles, const std::vector<uint32_t> &tile) {
    for (size_t at = 0; at < tiles.size(); at += tile.size()) {
        if (std::equal(tile.begin(), tile.end(), &tiles[at])) {
            return at / tile.size();
        }
    }
    tiles.insert(tiles.end(), tile.begin(), tile.end());
    return tiles.size() / tile.size() - 1;
}

void append_row(Lists &lists, const oa_mask_desc &desc, const Bytes &dense, int64_t lane,
                int64_t first_q) {
    const uint32_t first_run = lists.runs.size() / 2;
    const uint32_t first_partial = lists.partials.size() / 2;
    bool in_run = false;
    for (uint32_t column = 0; column < blocks(desc.kv_len, desc.block_kv); column++) {
        int64_t visible = 0;
        const auto tile =
            tile_of(desc, dense, lane, first_q, int64_t{column} * desc.block_kv, visible);
        const bool is_full = visible == int64_t{desc.block_q} * desc.block_kv;
        if (is_full && in_run) {
            lists.runs.back()++;
        } else if (is_full) {
            lists.runs.insert(lists.runs.end(), {column, 1});
        } else if (visible > 0) {
            lists.partials.insert(lists.partials.end(), {column, store_tile(lists.tiles, tile)});
        }
        in_run = is_full;
    }
    const uint32_t runs = lists.runs.size() / 2 - first_run;
    const uint32_t partials = lists.partials.size() / 2 - first_partial;
    lists.rows.insert(lists.rows.end(), {first_run, runs, first_partial, partials});
}

Lists expected_lists(const oa_mask_desc &desc, const Bytes &dense) {
    Lists lists;
    for (int64_t lane = 0; lane < desc.batch * desc.heads; lane++) {
        for (int64_t first_q = 0; first_q < desc.q_len; first_q += desc.block_q) {
            append_row(lists, desc, dense, lane, first_q);
        }
    }
    return lists;
}

Lists read_lists(const oa_mask_view &view) {
    const auto words = [](oa_range range) {
        const auto all = entries<uint32_t>(range);
        return std::vector<uint32_t>(all.begin(), all.end());
    };
    return {words(view.rows), words(view.full_runs), words(view.partial_blocks), words(view.tiles)};
}

oa_mask_view view_in_place(const Bytes &packed) {
    oa_mask_view view = OA_MASK_VIEW();
    oa_error error{};
    EXPECT_EQ(
        oa_mask_view_packed(packed.data(), packed.size(), range_of(packed).address, &view, &error),
        OA_OK)
        << error.message;
    return view;
}

class HostMask : public testing::Test {
protected:
    void SetUp() override {
        const oa_device_desc desc = OA_DEVICE_DESC(.backend = OA_BACKEND_REFERENCE);
        ASSERT_EQ(oa_device_open(&desc, &device, &error), OA_OK) << error.message;
    }

    void TearDown() override { oa_device_close(device); }

    // A block size of 0 gives a plan without a mask.
    PlanPointer plan_for(int32_t block_q, int32_t block_kv) {
        const oa_plan_desc desc =
            OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 6, .qk_dim = 8, .mask = block_q != 0,
                         .mask_block_q = block_q, .mask_block_kv = block_kv);
        oa_plan *plan = nullptr;
        EXPECT_EQ(oa_plan_create(device, &desc, &plan, &error), OA_OK) << error.message;
        return {plan, oa_plan_destroy};
    }

    Bytes pack(const MaskPointer &mask, int32_t block_q, int32_t block_kv, unsigned char fill = 0) {
        const PlanPointer plan = plan_for(block_q, block_kv);
        size_t bytes = 0;
        EXPECT_EQ(oa_mask_pack(mask.get(), plan.get(), nullptr, 0, &bytes, &error), OA_OK);
        Bytes packed(bytes, fill);
        EXPECT_EQ(oa_mask_pack(mask.get(), plan.get(), packed.data(), bytes, &bytes, &error),
                  OA_OK);
        EXPECT_EQ(bytes, packed.size());
        return packed;
    }

    void expect_refusal(oa_status status, const std::string &cause) {
        EXPECT_EQ(status, OA_ERROR_INVALID_ARGUMENT) << cause;
        EXPECT_NE(std::string(error.message).find(cause), std::string::npos) << error.message;
    }

    oa_device *device = nullptr;
    oa_error error{};
};

TEST_F(HostMask, EveryBuilderGivesTheCanonicalLists) {
    for (uint32_t seed = 0; seed < 150; seed++) {
        SCOPED_TRACE(seed);
        const Picture picture = random_picture(seed);
        const oa_mask_desc &desc = picture.desc;
        const auto look_up = [&](int64_t b, int64_t h, int64_t q, int64_t kv) {
            return picture.dense.at(((b * desc.heads + h) * desc.q_len + q) * desc.kv_len + kv) !=
                   0;
        };
        const Lists expected = expected_lists(desc, picture.dense);
        ASSERT_TRUE(read_lists(lists_of(from_callback(desc, look_up))) == expected);
        ASSERT_TRUE(read_lists(lists_of(from_dense(desc, dense_tensor(desc, picture.dense)))) ==
                    expected);
        ASSERT_TRUE(read_lists(lists_of(
                        from_ranges(desc, picture.bounds, picture.bounds_per_query))) == expected);
    }
}

TEST_F(HostMask, QueriesAndTotalsMatchTheElements) {
    for (uint32_t seed = 200; seed < 240; seed++) {
        SCOPED_TRACE(seed);
        const Picture picture = random_picture(seed);
        const oa_mask_desc &desc = picture.desc;
        const MaskPointer mask = from_ranges(desc, picture.bounds, picture.bounds_per_query);
        uint64_t visible = 0;
        for (int64_t i = 0; i < std::ssize(picture.dense); i++) {
            const int64_t lane = i / desc.kv_len / desc.q_len;
            ASSERT_EQ(oa_mask_is_visible(mask.get(), lane / desc.heads, lane % desc.heads,
                                         i / desc.kv_len % desc.q_len, i % desc.kv_len),
                      picture.dense[i] != 0);
            visible += picture.dense[i] != 0;
        }
        uint64_t full_blocks = 0;
        for (const oa_mask_run &run : entries<oa_mask_run>(lists_of(mask).full_runs)) {
            full_blocks += run.column_count;
        }
        EXPECT_EQ(info_of(mask).visible, visible);
        EXPECT_EQ(info_of(mask).full_blocks, full_blocks);
    }
}

TEST_F(HostMask, PackingReblocksToThePlansSize) {
    for (uint32_t seed = 300; seed < 450; seed++) {
        SCOPED_TRACE(seed);
        const Picture picture = random_picture(seed);
        const MaskPointer mask =
            from_ranges(picture.desc, picture.bounds, picture.bounds_per_query);
        oa_mask_desc target = picture.desc;
        target.block_q = 16 << seed % 7;
        target.block_kv = 16 << seed / 7 % 7;
        const Bytes packed = pack(mask, target.block_q, target.block_kv);
        ASSERT_TRUE(read_lists(view_in_place(packed)) == expected_lists(target, picture.dense));
    }
}

TEST_F(HostMask, StridedInputsMatchContiguousOnes) {
    const oa_mask_desc desc = OA_MASK_DESC(.batch = 1, .heads = 2, .q_len = 70, .kv_len = 90,
                                           .block_q = 16, .block_kv = 32);
    std::mt19937 random(1);
    Bytes memory(20000);
    std::generate(memory.begin(), memory.end(), [&] { return random() % 2; });
    const std::array<std::array<int64_t, 3>, 5> layouts{
        {{6300, 1, 70}, {90, 0, 1}, {70, 1, 0}, {0, 131, 1}, {1, 200, 2}}};
    for (const std::array<int64_t, 3> &strides : layouts) {
        oa_tensor tensor = dense_tensor(desc, memory);
        std::copy(strides.begin(), strides.end(), tensor.strides + 1);
        const MaskPointer expected = from_callback(desc, [&](int, int h, int q, int kv) {
            return memory.at(h * strides[0] + q * strides[1] + kv * strides[2]) != 0;
        });
        EXPECT_TRUE(read_lists(lists_of(from_dense(desc, tensor))) ==
                    read_lists(lists_of(expected)));
    }

    const std::vector<int32_t> bounds = {5, 20, 77, INT32_MAX};
    oa_tensor ranges = oa_tensor_4d(range_of(bounds), OA_I32, 1, 2, 70, 2);
    std::copy_n(std::array<int64_t, 4>{0, 4, 0, 8}.begin(), 4, ranges.strides);
    oa_mask *made = nullptr;
    ASSERT_EQ(oa_mask_from_ranges(&desc, &ranges, &made, &error), OA_OK) << error.message;
    EXPECT_EQ(info_of({made, oa_mask_destroy}).visible, 70U * (72 + 70));
}

TEST_F(HostMask, NoBlockIsBothPartialAndFull) {
    const oa_mask_desc desc = OA_MASK_DESC(.batch = 1, .heads = 1, .q_len = 512, .kv_len = 1664);
    const MaskPointer mask = from_ranges(desc, sliding_window(512, 1664, 1664));
    const Lists lists = read_lists(lists_of(mask));
    EXPECT_EQ(lists.rows, (std::vector<uint32_t>{0, 1, 0, 1, 1, 1, 1, 1, 2, 1, 2, 1, 3, 1, 3, 1}));
    EXPECT_EQ(lists.runs, (std::vector<uint32_t>{0, 9, 0, 10, 0, 11, 0, 12}));
    EXPECT_EQ(lists.partials, (std::vector<uint32_t>{9, 0, 10, 0, 11, 0, 12, 0}));
    EXPECT_EQ(info_of(mask).tiles, 1U);
}

TEST_F(HostMask, BlocksThatCrossALengthAreNeverFull) {
    const MaskPointer mask = from_callback(square(300), [](int, int, int, int) { return true; });
    const oa_mask_info info = info_of(mask);
    EXPECT_EQ(info.full_blocks, 4U);
    EXPECT_EQ(info.partial_blocks, 5U);
    EXPECT_EQ(info.tiles, 3U);
    EXPECT_TRUE(oa_mask_is_visible(mask.get(), 0, 0, 299, 299));
    for (const int64_t outside : {-1, 300}) {
        EXPECT_FALSE(oa_mask_is_visible(mask.get(), outside, 0, 0, 0));
        EXPECT_FALSE(oa_mask_is_visible(mask.get(), 0, outside, 0, 0));
        EXPECT_FALSE(oa_mask_is_visible(mask.get(), 0, 0, outside, 0));
        EXPECT_FALSE(oa_mask_is_visible(mask.get(), 0, 0, 0, outside));
    }
}

TEST_F(HostMask, CallbackRunsOnceForEachElementAndNeverOutOfRange) {
    constexpr size_t length = 2046;
    Bytes calls(length * length);
    int64_t strays = 0;
    from_callback(square(length), [&](int b, int h, size_t q, size_t kv) {
        if (b != 0 || h != 0 || q >= length || kv >= length) {
            strays++;
        } else {
            calls[q * length + kv]++;
        }
        return q / 500 == kv / 500;
    });
    EXPECT_EQ(strays, 0);
    EXPECT_EQ(static_cast<size_t>(std::count(calls.begin(), calls.end(), 1)), calls.size());
}

// Visiting the 2^40 elements would not end within any test's time.
TEST_F(HostMask, CostFollowsTheEdges) {
    constexpr int32_t length = 1 << 20;
    constexpr uint64_t rows = length / 128;
    const MaskPointer causal = from_ranges(square(length), sliding_window(length, length, length));
    EXPECT_EQ(info_of(causal).visible, uint64_t{length} * (length + 1) / 2);
    EXPECT_EQ(info_of(causal).full_blocks, rows * (rows - 1) / 2);
    EXPECT_EQ(info_of(causal).tiles, 1U);
    EXPECT_LT(info_of(causal).bytes, 300000U);

    const auto window = sliding_window(length, length, 4096);
    const Bytes reblocked = pack(from_ranges(square(length), window), 64, 64);
    EXPECT_TRUE(reblocked == pack(from_ranges(square(length, 64), window), 64, 64));
    EXPECT_EQ(view_in_place(pack(causal, 256, 256)).full_runs.bytes,
              (rows / 2 - 1) * sizeof(oa_mask_run));
}

TEST_F(HostMask, LongestKeyAxisWorks) {
    const oa_mask_desc desc = OA_MASK_DESC(.batch = 1, .heads = 1, .q_len = 1,
                                           .kv_len = OA_MAX_LENGTH, .block_q = 1, .block_kv = 1);
    const MaskPointer mask = from_ranges(desc, {INT32_MIN, 3, OA_MAX_LENGTH - 2, INT32_MAX}, 4);
    EXPECT_EQ(read_lists(lists_of(mask)).runs, (std::vector<uint32_t>{0, 3, OA_MAX_LENGTH - 2, 2}));
    EXPECT_EQ(read_lists(view_in_place(pack(mask, 16, 16))).partials,
              (std::vector<uint32_t>{0, 0, OA_MAX_LENGTH / 16 - 1, 1}));
}

TEST_F(HostMask, PackedBytesWorkAtAnyAlignedAddress) {
    const MaskPointer mask = from_ranges(square(500), sliding_window(500, 500, 300));
    const Bytes packed = pack(mask, 128, 128);
    EXPECT_EQ(packed.size(), info_of(mask).bytes);
    EXPECT_TRUE(packed == pack(mask, 128, 128, 0xFF)) << "padding is left unwritten";

    const uint64_t address = 0xABCD00000010;
    oa_mask_view view = OA_MASK_VIEW();
    ASSERT_EQ(oa_mask_view_packed(packed.data(), packed.size(), address, &view, &error), OA_OK);
    for (oa_range *range : {&view.rows, &view.full_runs, &view.partial_blocks, &view.tiles}) {
        EXPECT_EQ(range->address % 16, 0U);
        ASSERT_LE(range->address - address + range->bytes, packed.size());
        range->address += range_of(packed).address - address;
    }
    EXPECT_TRUE(read_lists(view) == read_lists(lists_of(mask)));
}

TEST_F(HostMask, UploadHoldsThePackedLists) {
    const MaskPointer mask = from_ranges(square(500), sliding_window(500, 500, 300));
    oa_buffer *buffer = nullptr;
    oa_mask_view view = OA_MASK_VIEW();
    ASSERT_EQ(oa_mask_upload(mask.get(), plan_for(64, 32).get(), &buffer, &view, &error), OA_OK);
    EXPECT_EQ(view.block_q, 64);
    EXPECT_EQ(view.block_kv, 32);
    EXPECT_TRUE(read_lists(view) == read_lists(view_in_place(pack(mask, 64, 32))));
    oa_buffer_destroy(buffer);
}

TEST_F(HostMask, BadDescriptorsAreRefused) {
    const oa_mask_fn never = [](void *, int32_t, int32_t, int32_t, int32_t) { return false; };
    const std::vector<std::pair<oa_mask_desc, std::string>> cases = {
        {OA_MASK_DESC(.batch = -1), "batch is -1"},
        {OA_MASK_DESC(.heads = int64_t{1} << 31), "heads is 2147483648"},
        {OA_MASK_DESC(.q_len = -5), "q_len is -5"},
        {OA_MASK_DESC(.kv_len = OA_MAX_LENGTH + 1), "kv_len is 536870913"},
        {OA_MASK_DESC(.block_q = 1025), "block_q is 1025"},
        {OA_MASK_DESC(.block_kv = -1), "block_kv is -1"},
        {OA_MASK_DESC(.batch = INT32_MAX, .heads = INT32_MAX, .q_len = 4096), "block rows"},
        {oa_mask_desc{}, "size"},
    };
    const MaskPointer other = from_ranges(square(1), {0, 1});
    for (const auto &[desc, cause] : cases) {
        oa_mask *mask = other.get();
        expect_refusal(oa_mask_from_callback(&desc, never, nullptr, &mask, &error), cause);
        EXPECT_EQ(mask, nullptr);
    }
    oa_mask *mask = nullptr;
    const oa_mask_desc desc = square(4);
    expect_refusal(oa_mask_from_callback(nullptr, never, nullptr, &mask, &error), "desc");
    expect_refusal(oa_mask_from_callback(&desc, nullptr, nullptr, &mask, &error), "visible");
    expect_refusal(oa_mask_from_callback(&desc, never, nullptr, nullptr, &error), "mask");
}

TEST_F(HostMask, BadTensorsAreRefused) {
    const oa_mask_desc desc = square(8);
    const std::vector<int32_t> memory(15);
    const auto tensor = [&](oa_dtype dtype, int64_t q_len, int64_t width) {
        return oa_tensor_4d(range_of(memory), dtype, 1, 1, q_len, width);
    };
    oa_mask *mask = nullptr;
    const auto dense = [&](oa_tensor t) { return oa_mask_from_dense(&desc, &t, &mask, &error); };
    const auto ranges = [&](oa_tensor t) { return oa_mask_from_ranges(&desc, &t, &mask, &error); };
    expect_refusal(dense(tensor(OA_BOOL, 8, 7)), "kv_len");
    expect_refusal(dense(tensor(OA_BOOL, 7, 8)), "q_len");
    expect_refusal(dense(tensor(OA_BOOL, 8, 8)), "60");
    expect_refusal(dense(tensor(OA_F32, 8, 8)), "bool");
    expect_refusal(ranges(tensor(OA_I32, 8, 1)), "even");
    expect_refusal(ranges(tensor(OA_I32, 8, 2)), "60");

    oa_tensor endless = tensor(OA_I32, 8, 2);
    endless.shape[3] = int64_t{1} << 59;
    std::fill_n(endless.strides, 4, 0);
    EXPECT_NE(ranges(endless), OA_OK);
    EXPECT_EQ(mask, nullptr);
}

TEST_F(HostMask, BadPackingIsRefused) {
    const MaskPointer mask = from_ranges(square(500), sliding_window(500, 500, 300));
    Bytes packed = pack(mask, 128, 128);
    const size_t size = packed.size();
    size_t bytes = 0;
    oa_mask_view view = OA_MASK_VIEW();
    oa_buffer *buffer = nullptr;
    const PlanPointer maskless = plan_for(0, 0);
    expect_refusal(oa_mask_pack(mask.get(), maskless.get(), nullptr, 0, &bytes, &error),
                   "set mask");
    expect_refusal(oa_mask_upload(mask.get(), maskless.get(), &buffer, &view, &error), "set mask");

    Bytes small(size - 1, 7);
    expect_refusal(
        oa_mask_pack(mask.get(), plan_for(128, 128).get(), small.data(), size - 1, &bytes, &error),
        std::to_string(size));
    EXPECT_TRUE(small == Bytes(size - 1, 7));

    expect_refusal(oa_mask_view_packed(packed.data(), 8, 16, &view, &error), "header");
    expect_refusal(oa_mask_view_packed(packed.data(), size - 1, 16, &view, &error), "bytes is");
    expect_refusal(oa_mask_view_packed(packed.data(), size, 24, &view, &error), "multiple of 16");
    expect_refusal(oa_mask_view_packed(packed.data(), size, UINT64_MAX - 15, &view, &error),
                   "overflows");
    for (size_t top_byte = 3; top_byte < 40; top_byte += 4) {
        packed[top_byte] ^= 0x80;
        EXPECT_EQ(oa_mask_view_packed(packed.data(), size, 16, &view, &error),
                  OA_ERROR_INVALID_ARGUMENT);
        packed[top_byte] ^= 0x80;
    }
}

}  // namespace
}  // namespace mask_test
