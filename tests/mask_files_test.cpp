// Saved masks, held to the format that docs/masks.md gives.
#include "mask_support.hpp"
#include "support/stored.hpp"

namespace oa_test::host_masks {
namespace {

using FileWords = std::vector<uint32_t>;

Bytes file_of(const FileWords &words) {
    Bytes bytes = {0x89, 'O', 'A', 'M', 'A', 'S', 'K', '\n'};
    for (const uint32_t word : words) {
        append_word(bytes, word);
    }
    return with_checksum(bytes);
}

HostMask load(const Bytes &file, const oa_mask_options *options = nullptr) {
    return make(oa_mask_load, file.data(), file.size(), options);
}

void expect_damaged(const Bytes &file, const char *cause) {
    oa_mask *mask = nullptr;
    EXPECT_REFUSAL(oa_mask_load(file.data(), file.size(), nullptr, &mask, &error),
                   OA_ERROR_DAMAGED_DATA, cause);
    EXPECT_EQ(mask, nullptr);
}

// Three queries and nine keys, in blocks of 2 x 2.
const std::vector<std::string> picture = {"###.##...", "##..##..#", "#........"};
const FileWords picture_words = {
    1, 1, 1, 3, 9, 2, 2, 2, 3, 2,  // 0: the header
    2, 2, 0, 1,                    // 10: rows
    0, 1, 2, 1,                    // 14: runs
    1, 0, 4, 1, 0, 0,              // 18: partial blocks
    1, 0, 0, 1,                    // 24: tiles
};

TEST(MaskFiles, HaveTheDocumentedBytes) {
    const HostMask mask =
        from_rule(OA_MASK_DESC(.q_len = 3, .kv_len = 9, .block_q = 2, .block_kv = 2),
                  [](int32_t, int32_t, int32_t q, int32_t kv) { return picture[q][kv] == '#'; });
    EXPECT_EQ(saved(mask), file_of(picture_words));
    expect_same(load(file_of(picture_words)), mask);
}

// The first release saved tests/fuzz/mask_seeds/version1.mask. Never make it again.
TEST(MaskFiles, VersionOneStillLoads) {
    const Bytes file = from_hex(VERSION1_MASK_HEX);
    const oa_mask_desc desc = OA_MASK_DESC(.batch = 2, .heads = 3, .q_len = 10, .kv_len = 170,
                                           .block_q = 4, .block_kv = 40);
    expect_same(load(file), from_rule(desc, [](int32_t b, int32_t h, int32_t q, int32_t kv) {
                    return kv <= 9 * q + 30 * b + h || kv >= 120;
                }));
}

TEST(MaskFiles, RoundTrip) {
    for (int seed = 0; seed < 100; seed++) {
        SCOPED_TRACE(seed);
        Random random(seed);
        oa_mask_desc desc = random_desc(random);
        const Rule rule = random_rule(random);
        const HostMask mask = from_rule(desc, rule);
        Bytes file = saved(mask);
        EXPECT_TRUE(file == with_checksum({file.begin(), file.end() - 4}));
        expect_same(load(file), mask);

        file.insert(file.begin(), 0);
        desc.block_kv = random_block(random);
        const oa_mask_options options = OA_MASK_OPTIONS(.block_kv = desc.block_kv);
        expect_same(make(oa_mask_load, &file[1], file.size() - 1, &options), from_rule(desc, rule));
    }
}

TEST(MaskFiles, EveryFlippedBitAndWrongLengthIsNoticed) {
    Bytes file = file_of(picture_words);
    for (size_t bit = 0; bit < 8 * file.size(); bit++) {
        Bytes altered = file;
        altered[bit / 8] ^= 1U << bit % 8;
        expect_damaged(altered, bit < 64 ? "not a saved mask" : "checksum");
    }
    file.push_back(0);
    expect_damaged(file, "extended");
    for (file.resize(file.size() - 2); !file.empty(); file.pop_back()) {
        expect_damaged(file, "cut short");
    }
}

TEST(MaskFiles, BrokenRulesAreNoticedUnderARightChecksum) {
    const auto refuse = [](size_t index, const FileWords &values, const char *cause) {
        FileWords words = picture_words;
        std::ranges::copy(values, &words[index]);
        expect_damaged(file_of(words), cause);
    };
    refuse(0, {0}, "version is 0");
    refuse(1, {0}, "is 0");
    refuse(4, {UINT32_MAX}, "kv_len is 4294967295");
    refuse(5, {1025}, "block_q is 1025");
    refuse(9, {UINT32_MAX}, "its header needs");
    refuse(10, {UINT32_MAX, 2, 3}, "its rows have 4294967298 runs");
    refuse(10, {1, 2, 1}, "a run passes the lengths");
    refuse(15, {0}, "a run is empty");
    refuse(16, {1}, "touches");
    refuse(17, {3}, "a run passes the lengths");
    refuse(17, {UINT32_MAX}, "a run passes the lengths");
    refuse(18, {2}, "both full and partial");
    refuse(19, {1}, "before an earlier one");
    refuse(20, {1}, "out of order");
    refuse(20, {5}, "a tile passes");
    refuse(21, {0}, "tile 1 is never used");
    refuse(23, {2}, "does not exist");
    refuse(23, {1}, "a tile passes");
    refuse(24, {0}, "tile 0 is empty");
    refuse(24, {3, 3}, "tile 0 is full");
    refuse(24, {4}, "a tile passes");
    refuse(26, {1, 0}, "stored twice");
    refuse(27, {2}, "a tile passes");
}

TEST(MaskFiles, LaterVersionsAndShortBuffersAreRefused) {
    FileWords words = picture_words;
    words[0] = 2;
    Bytes file = file_of(words);
    oa_mask *mask = nullptr;
    EXPECT_REFUSAL(oa_mask_load(file.data(), file.size(), nullptr, &mask, &error),
                   OA_ERROR_UNSUPPORTED, "version 2", "newer library");
    size_t bytes = 0;
    EXPECT_INVALID(oa_mask_save(load(file_of(picture_words)).get(), file.data(), 9, &bytes, &error),
                   "capacity is 9", "needs 124");
}

}  // namespace
}  // namespace oa_test::host_masks
