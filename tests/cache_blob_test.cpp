// Cache blobs, held to the format that docs/cache.md gives, and plans that are made from them.
#include "support/fixture.hpp"
#include "support/logged_device.hpp"
#include "support/refusal.hpp"
#include "support/stored.hpp"

namespace oa_test::blobs {
namespace {

using Blob = std::vector<uint8_t>;

struct Entry {
    uint32_t kind;
    uint32_t target;
    uint64_t revision;
    std::string name;
    std::string value;
};

Blob unsealed(const std::vector<Entry> &entries, uint32_t version = 1, int more_entries = 0) {
    Blob blob = {0x89, 'O', 'A', 'C', 'A', 'C', 'H', '\n'};
    append_word(blob, version);
    append_word(blob, entries.size() + more_entries);
    for (const Entry &e : entries) {
        for (const uint64_t word : {uint64_t{e.kind}, uint64_t{e.target}, e.revision,
                                    e.revision >> 32, e.name.size() + 0U, e.value.size() + 0U}) {
            append_word(blob, static_cast<uint32_t>(word));
        }
        blob.insert(blob.end(), e.name.begin(), e.name.end());
        blob.insert(blob.end(), e.value.begin(), e.value.end());
    }
    return blob;
}

Blob blob_of(const std::vector<Entry> &entries) { return with_checksum(unsealed(entries)); }

std::vector<Entry> entries_of(const Blob &blob) {
    auto at = blob.begin() + 12;
    const auto word = [&] {
        at += 4;
        return at[-4] | at[-3] << 8U | at[-2] << 16U | uint32_t{at[-1]} << 24U;
    };
    std::vector<Entry> entries(word());
    for (Entry &entry : entries) {
        const std::array<uint32_t, 6> f = {word(), word(), word(), word(), word(), word()};
        entry = {f[0], f[1], f[2] | uint64_t{f[3]} << 32U, std::string(at, at + f[4]),
                 std::string(at + f[4], at + f[4] + f[5])};
        at += f[4] + f[5];
    }
    return entries;
}

Blob exported(const LoggedDevice &device, oa_cache_contents contents = OA_CACHE_ALL) {
    size_t bytes = 0;
    MUST(oa_cache_export(device.get(), contents, nullptr, 0, &bytes, &error));
    Blob blob(bytes);
    MUST(oa_cache_export(device.get(), contents, blob.data(), blob.size(), &bytes, &error));
    return blob;
}

oa_cache_info import_into(const LoggedDevice &device, const Blob &blob) {
    oa_cache_info info = OA_CACHE_INFO();
    MUST(oa_cache_import(device.get(), blob.data(), blob.size(), &info, &error));
    return info;
}

// The last is of a kind that no release knows yet.
const std::vector<Entry> old_entries = {{1, 0, 0x0123456789abcdef, "b", "code"},
                                        {1, 0, 0x0123456789abcdef, "aa", ""},
                                        {2, 90, 7, "", "cubin"},
                                        {999, 1, 2, "later", "x"}};

TEST(CacheBlob, Version1OpensWhole) {
    const Blob stored = from_hex(VERSION1_CACHE_HEX);
    EXPECT_EQ(stored, blob_of(old_entries));
    const LoggedDevice device({});
    EXPECT_EQ(exported(device), blob_of({}));
    const oa_cache_info info = import_into(device, stored);
    EXPECT_EQ(info.usable_entries, 0U);
    EXPECT_EQ(info.foreign_entries, 4U);
    EXPECT_EQ(device.count("4 of the cache blob's 4 entries are for another"), 1);
    EXPECT_EQ(exported(device), stored);
    EXPECT_EQ(exported(device, OA_CACHE_CURRENT), blob_of({}));
}

TEST(CacheBlob, ImportsAddUpAndTheFirstOfAKeyStays) {
    const LoggedDevice device({});
    Entry rival = old_entries[2];
    rival.value = "another";
    import_into(device, blob_of({old_entries[0], old_entries[2]}));
    import_into(device, blob_of({old_entries[1], rival, old_entries[3]}));
    import_into(device, blob_of({}));
    EXPECT_EQ(exported(device), blob_of(old_entries));
}

TEST(CacheBlob, DamageIsReportedAndChangesNothing) {
    const LoggedDevice device({});
    const auto expect_damaged = [&](const Blob &blob, const char *cause) {
        const void *from = blob.empty() ? "" : static_cast<const void *>(blob.data());
        EXPECT_REFUSAL(oa_cache_import(device.get(), from, blob.size(), nullptr, &error),
                       OA_ERROR_DAMAGED_DATA, cause);
    };
    const Blob whole = blob_of(old_entries);
    for (size_t bit = 0; bit < 8 * whole.size(); bit++) {
        Blob flipped = whole;
        flipped[bit / 8] ^= 1U << bit % 8;
        expect_damaged(flipped, bit < 64 ? "not a cache blob" : "checksum");
    }
    for (auto end = whole.begin(); end != whole.end(); ++end) {
        expect_damaged({whole.begin(), end}, "cut short");
    }
    expect_damaged(from_hex(VERSION1_MASK_HEX), "not a cache blob");
    expect_damaged(with_checksum(unsealed(old_entries, 0)), "version is 0");
    expect_damaged(with_checksum(unsealed(old_entries, 1, 1 << 30)), "cannot hold");
    expect_damaged(with_checksum(unsealed(old_entries, 1, -1)), "30 bytes follow");
    expect_damaged(blob_of({old_entries[1], old_entries[0]}), "entry 1 is out of order");
    expect_damaged(blob_of({old_entries[0], old_entries[0]}), "entry 1 is out of order");
    Blob shorter = unsealed(old_entries);
    shorter.pop_back();
    expect_damaged(with_checksum(shorter), "entry 3 runs past");
    const Blob later = with_checksum(unsealed(old_entries, 2));
    EXPECT_REFUSAL(oa_cache_import(device.get(), later.data(), later.size(), nullptr, &error),
                   OA_ERROR_UNSUPPORTED, "version 2", "newer library");
    EXPECT_EQ(exported(device), blob_of({}));
}

TEST(CacheBlob, BadArgumentsAreRefused) {
    const LoggedDevice device({});
    Blob room = blob_of({});
    size_t bytes = 0;
    EXPECT_INVALID(oa_cache_export(device.get(), OA_CACHE_ALL, room.data(), 19, &bytes, &error),
                   "capacity is 19", "20");
    EXPECT_EQ(bytes, 20U);
    EXPECT_INVALID(oa_cache_export(nullptr, OA_CACHE_ALL, nullptr, 0, &bytes, &error), "device");
    EXPECT_INVALID(oa_cache_import(device.get(), nullptr, 0, nullptr, &error), "from");
    room = blob_of(old_entries);
    oa_cache_info unsized{};
    EXPECT_INVALID(oa_cache_import(device.get(), room.data(), room.size(), &unsized, &error),
                   "info");
    EXPECT_EQ(exported(device), blob_of({}));
}

class FromBlob : public KernelTest {
protected:
    void SetUp() override {
        KernelTest::SetUp();
        if (kernel.device.backend == OA_BACKEND_REFERENCE) {
            GTEST_SKIP() << "it compiles nothing";
        }
        // A software device takes seconds to check its matrices.
        kernel.device.no_matrix_units = !IsSkipped() && !on_gpu();
    }

    [[nodiscard]] Results run_on(const LoggedDevice &device, const Problem &what) const {
        const Plan plan = make_plan(device.get(), plan_desc_of(what, kernel));
        return Call(device.get(), plan.get(), what).run();
    }

    [[nodiscard]] Blob blob_with(const Problem &what) const {
        const LoggedDevice writer(kernel.device);
        make_plan(writer.get(), plan_desc_of(what, kernel));
        return exported(writer);
    }

    void expect_not_cached(const LoggedDevice &device, const Problem &what) const {
        const oa_plan_desc desc = plan_desc_of(what, kernel);
        oa_plan *plan = nullptr;
        EXPECT_REFUSAL(oa_plan_create(device.get(), &desc, &plan, &error), OA_ERROR_NOT_CACHED,
                       "cached_only");
    }

    const oa_device_desc cached_only = OA_DEVICE_DESC(.cached_only = true);
    const Problem problem{
        .shape = {1, 2, 1, 30, 70, 64},
        .score = Score{"score + kv / 8", [](double s, const Point &at) { return s + at.kv / 8.0; }},
        .passes = OA_PASS_PREFILL};
};
OA_INSTANTIATE(FromBlob, one_per_device());

TEST_P(FromBlob, ACachedOnlyDeviceRunsWhatWasExportedAndNothingElse) {
    const LoggedDevice writer(kernel.device);
    const Results compiled = run_on(writer, problem);
    EXPECT_TRUE(within_bounds(problem, compiled, expected(problem)));
    const Blob blob = exported(writer, OA_CACHE_CURRENT);

    const LoggedDevice reader(kernel.device, cached_only);
    expect_not_cached(reader, problem);
    const oa_cache_info info = import_into(reader, blob);
    EXPECT_EQ(info.usable_entries, 1U);
    EXPECT_EQ(info.foreign_entries, 0U);
    EXPECT_TRUE(same_bits(compiled, run_on(reader, problem)));
    EXPECT_EQ(exported(reader), blob);

    Problem other = problem;
    other.score = Score{"score + kv / 9", nullptr};
    expect_not_cached(reader, other);
}

TEST_P(FromBlob, ForeignCodeIsKeptButNeverUsed) {
    const Entry own = entries_of(blob_with(problem)).at(0);
    Entry older = own;
    older.revision++;
    Entry other_chip = own;
    other_chip.target++;
    const LoggedDevice reader(kernel.device, cached_only);
    EXPECT_EQ(import_into(reader, blob_of({older, other_chip})).foreign_entries, 2U);
    EXPECT_EQ(reader.count("will not be used"), 1);
    expect_not_cached(reader, problem);
    EXPECT_EQ(exported(reader), blob_of({older, other_chip}));
    EXPECT_EQ(exported(reader, OA_CACHE_CURRENT), blob_of({other_chip}));
}

TEST_P(FromBlob, WhatIsNotCodeIsReportedAndCompiledAgain) {
    const Blob good = blob_with(problem);
    Entry entry = entries_of(good).at(0);
    entry.value = std::string(4096, 'x') + '\0';
    const LoggedDevice reader(kernel.device);
    EXPECT_EQ(import_into(reader, blob_of({entry})).usable_entries, 1U);
    make_plan(reader.get(), plan_desc_of(problem, kernel));
    EXPECT_EQ(reader.count("the cached code of"), 1);
    EXPECT_EQ(exported(reader), good);
}

}  // namespace
}  // namespace oa_test::blobs
