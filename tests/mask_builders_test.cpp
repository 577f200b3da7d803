// Documents, prefixes, neighbourhoods, block lists, operations on masks, and the memory budget.
#include <array>

#include "mask_support.hpp"

namespace oa_test::host_masks {
namespace {

constexpr int seeds = 150;
constexpr int32_t million = 1 << 20;

// Gives a descriptor offsets in one of the three ways, and knows the positions that follow.
struct Placement {
    Integers q_offsets;
    Integers kv_offsets;

    Placement(Random &random, oa_mask_desc &desc, bool place_keys) {
        const bool each = random.one_in(2);
        const auto place = [&](Integers &offsets, oa_optional_i32 &one, oa_tensor &all) {
            offsets.assign(desc.batch, random.between(-20, 30));
            if (each) {
                offsets.back() += 7;
                all = tensor_of(offsets);
            } else {
                one = OA_GIVEN(offsets[0]);
            }
        };
        kv_offsets.assign(desc.batch, 0);
        if (place_keys) {
            place(kv_offsets, desc.kv_offset, desc.kv_offsets);
        }
        for (const int32_t offset : kv_offsets) {
            q_offsets.push_back(static_cast<int32_t>(offset + desc.kv_len - desc.q_len));
        }
        if (random.one_in(3)) {
            place(q_offsets, desc.q_offset, desc.q_offsets);
        }
    }

    [[nodiscard]] Rule by_index(const Rule &by_position) const {
        return [=, this](int32_t b, int32_t h, int32_t q, int32_t kv) {
            return by_position(b, h, q + q_offsets[b], kv + kv_offsets[b]);
        };
    }
};

TEST(MaskBuilders, Documents) {
    for (int seed = 0; seed < seeds; seed++) {
        SCOPED_TRACE(seed);
        Random random(seed);
        oa_mask_desc desc = random_desc(random);
        const bool is_shard = random.one_in(3);
        const Placement placement(random, desc, is_shard);
        const bool causal = random.one_in(2);
        const bool shared = random.one_in(2);
        const int32_t count = random.between(0, 6);
        Integers lengths;
        std::vector<Integers> ids(desc.batch);
        for (Integers &sequence : ids) {
            for (int32_t id = 0; id < count; id++) {
                const int64_t room = is_shard ? 60 : desc.kv_len - std::ssize(sequence);
                lengths.push_back(random.one_in(5) ? 0 : random.between(0, room));
                sequence.insert(sequence.end(), lengths.back(), id);
            }
        }
        const oa_tensor tensor = shared
                                     ? oa_tensor_1d(range_of(lengths), OA_I32, count)
                                     : oa_tensor_2d(range_of(lengths), OA_I32, desc.batch, count);
        const Rule rule = [&](int32_t b, int32_t, int32_t q, int32_t kv) {
            const Integers &id = ids[shared ? 0 : b];
            return std::min(q, kv) >= 0 && std::max(q, kv) < std::ssize(id) && id[q] == id[kv] &&
                   (!causal || kv <= q);
        };
        expect_same(make(oa_mask_from_documents, &desc, &tensor, causal),
                    from_rule(desc, placement.by_index(rule)));
    }
}

TEST(MaskBuilders, PrefixLm) {
    for (int seed = 0; seed < seeds; seed++) {
        SCOPED_TRACE(seed);
        Random random(seed);
        oa_mask_desc desc = random_desc(random);
        const Placement placement(random, desc, random.one_in(3));
        const Integers lengths = {random.between(0, 120), random.between(0, 20)};
        const oa_tensor tensor = oa_tensor_1d(range_of(lengths), OA_I32, desc.batch);
        const Rule rule = [&](int32_t b, int32_t, int32_t q, int32_t kv) {
            return kv < lengths[b] || kv <= q;
        };
        expect_same(make(oa_mask_from_prefix_lm, &desc, &tensor),
                    from_rule(desc, placement.by_index(rule)));
    }
}

// Grows the window a key at a time: on alternate sides, or on the side that has room.
Integers neighbours(const oa_mask_neighborhood &grid, int axis, int32_t q) {
    Integers group;
    for (int32_t i = q % grid.dilation[axis]; i < grid.shape[axis]; i += grid.dilation[axis]) {
        group.push_back(i);
    }
    const int64_t end = std::ssize(group);
    const int64_t index = q / grid.dilation[axis];
    const int32_t stride = grid.stride[axis];
    const int64_t leader = index - index % stride + (grid.causal[axis] ? stride - 1 : stride / 2);
    int64_t low = std::min(leader, end - 1);
    int64_t high = low + 1;
    for (int32_t size = 1; size < grid.window[axis]; size++) {
        const bool leftward = grid.causal[axis] || size % 2 == 1 || high == end;
        leftward &&low > 0 ? low-- : high++;
    }
    return {group.begin() + low, group.begin() + (grid.causal[axis] ? index + 1 : high)};
}

TEST(MaskBuilders, Neighbourhoods) {
    for (int seed = 0; seed < 2 * seeds; seed++) {
        SCOPED_TRACE(seed);
        Random random(seed);
        oa_mask_neighborhood grid = OA_MASK_NEIGHBORHOOD(.rank = random.between(1, 3));
        std::array<std::vector<Integers>, 3> seen;
        int32_t tokens = 1;
        for (int axis = 0; axis < grid.rank; axis++) {
            grid.shape[axis] = random.between(1, std::array{90, 13, 6}[grid.rank - 1]);
            grid.dilation[axis] = random.between(1, std::min(grid.shape[axis], 3));
            grid.window[axis] = random.between(1, grid.shape[axis] / grid.dilation[axis]);
            grid.stride[axis] = random.one_in(2) ? 1 : random.between(1, grid.window[axis]);
            grid.causal[axis] = random.one_in(4);
            tokens *= grid.shape[axis];
            for (int32_t q = 0; q < grid.shape[axis]; q++) {
                seen[axis].push_back(neighbours(grid, axis, q));
            }
        }
        oa_mask_desc desc = random_desc(random);
        const bool is_shard = random.one_in(3);
        desc.kv_len = is_shard ? desc.kv_len : tokens;
        const Placement placement(random, desc, is_shard);
        const Rule rule = [&](int32_t, int32_t, int32_t q, int32_t kv) {
            bool visible = std::min(q, kv) >= 0 && std::max(q, kv) < tokens;
            for (int axis = grid.rank - 1; axis >= 0 && visible; axis--) {
                const int32_t size = grid.shape[axis];
                visible = std::ranges::binary_search(seen[axis][q % size], kv % size);
                q /= size;
                kv /= size;
            }
            return visible;
        };
        expect_same(make(oa_mask_from_neighborhood, &desc, &grid),
                    from_rule(desc, placement.by_index(rule)));
    }
}

TEST(MaskBuilders, NeighbourhoodsShiftInward) {
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = 7, .kv_len = 7);
    const oa_mask_neighborhood grid =
        OA_MASK_NEIGHBORHOOD(.rank = 1, .shape = {7}, .window = {3}, .dilation = {2});
    const std::array picture = {"#.#.#..", ".#.#.#.", "#.#.#..", ".#.#.#.",
                                "..#.#.#", ".#.#.#.", "..#.#.#"};
    const Rule rule = [&](int32_t, int32_t, int32_t q, int32_t kv) {
        return picture[q][kv] == '#';
    };
    expect_same(make(oa_mask_from_neighborhood, &desc, &grid), from_rule(desc, rule));
}

TEST(MaskBuilders, BlockLists) {
    enum Kind { PARTIAL, FULL, ABSENT };
    for (int seed = 0; seed < seeds; seed++) {
        SCOPED_TRACE(seed);
        Random random(seed);
        const oa_mask_desc desc = random_desc(random);
        const int64_t rows = round_up(desc.q_len, desc.block_q) / desc.block_q;
        const int64_t columns = round_up(desc.kv_len, desc.block_kv) / desc.block_kv;
        const int64_t all_rows = desc.batch * desc.heads * rows;
        const bool has_full = !random.one_in(3);
        const bool has_rule = !random.one_in(3);
        const auto kind_of = [&](int64_t row, int64_t column) {
            const uint64_t kind = hash(seed, row, column) % 3;
            return kind == FULL && !has_full ? PARTIAL : static_cast<Kind>(kind);
        };
        std::array counts = {Integers(all_rows), Integers(all_rows)};
        std::array indices = {Integers(all_rows * columns, -1), Integers(all_rows * columns, -1)};
        for (int64_t i = 0; i < all_rows * columns; i++) {
            const int64_t row = i / columns;
            const int64_t column = (i + row + seed) % columns;
            if (const Kind kind = kind_of(row, column); kind != ABSENT) {
                indices[kind][row * columns + counts[kind][row]++] = static_cast<int32_t>(column);
            }
        }
        const auto kind_at = [&](int32_t b, int32_t h, int32_t q, int32_t kv) {
            return kind_of((b * desc.heads + h) * rows + q / desc.block_q, kv / desc.block_kv);
        };
        const Rule elements = random_rule(random);
        int stray_calls = 0;
        Rule watched = [&](int32_t b, int32_t h, int32_t q, int32_t kv) {
            stray_calls += q >= desc.q_len || kv >= desc.kv_len || kind_at(b, h, q, kv) != PARTIAL;
            return elements(b, h, q, kv);
        };
        oa_mask_block_lists lists =
            OA_MASK_BLOCK_LISTS(.visible = has_rule ? ask : nullptr, .user = &watched);
        const auto give = [&](Kind kind, oa_tensor &number, oa_tensor &index) {
            number = oa_tensor_3d(range_of(counts[kind]), OA_I32, desc.batch, desc.heads, rows);
            index = oa_tensor_4d(range_of(indices[kind]), OA_I32, desc.batch, desc.heads, rows,
                                 columns);
        };
        give(PARTIAL, lists.kv_num_blocks, lists.kv_indices);
        if (has_full) {
            give(FULL, lists.full_kv_num_blocks, lists.full_kv_indices);
        }
        const Rule rule = [&](int32_t b, int32_t h, int32_t q, int32_t kv) {
            const Kind kind = kind_at(b, h, q, kv);
            return kind == FULL || (kind == PARTIAL && (!has_rule || elements(b, h, q, kv)));
        };
        expect_same(make(oa_mask_from_block_lists, &desc, &lists), from_rule(desc, rule));
        EXPECT_EQ(stray_calls, 0);
    }
}

TEST(MaskBuilders, BadBlockListsAreRefused) {
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = 100, .kv_len = 300);
    Integers count = {2};
    Integers columns = {2, 0, 1, 1};
    oa_mask_block_lists lists =
        OA_MASK_BLOCK_LISTS(.kv_num_blocks = oa_tensor_3d(range_of(count), OA_I32, 1, 1, 1),
                            .kv_indices = oa_tensor_4d(range_of(columns), OA_I32, 1, 1, 1, 4));
    oa_mask *mask = nullptr;
    const auto import = [&](oa_error *error) {
        return oa_mask_from_block_lists(&desc, &lists, &mask, error);
    };
    lists.full_kv_num_blocks = lists.kv_num_blocks;
    EXPECT_INVALID(import(&error), "full_kv_indices is missing");
    lists.full_kv_indices = lists.kv_indices;
    EXPECT_INVALID(import(&error), "column 0 twice");
    columns[1] = 3;
    EXPECT_INVALID(import(&error), "kv_indices[0, 0, 0, 1] is 3", "0 to 2");
    count[0] = 4;
    EXPECT_INVALID(import(&error), "kv_num_blocks[0, 0, 0] is 4", "0 to 3");
    lists.kv_num_blocks.shape[2] = 2;
    EXPECT_INVALID(import(&error), "kv_num_blocks.shape[2] is 2", "q_len / block_q");
}

TEST(MaskBuilders, BadLayoutsAreRefused) {
    oa_mask_desc desc = OA_MASK_DESC(.batch = 2, .q_len = 12, .kv_len = 12);
    Integers values = {7, 6};
    const oa_tensor lengths = tensor_of(values);
    oa_mask *mask = nullptr;
    EXPECT_INVALID(oa_mask_from_documents(&desc, &lengths, true, &mask, &error), "13", "is 12");
    values[1] = -1;
    EXPECT_INVALID(oa_mask_from_documents(&desc, &lengths, true, &mask, &error), "-1", "negative");
    EXPECT_INVALID(oa_mask_from_prefix_lm(&desc, &lengths, &mask, &error), "prefix_lens[1] is -1");
    const auto refuse = [&](const oa_mask_neighborhood &grid, const char *cause) {
        EXPECT_INVALID(oa_mask_from_neighborhood(&desc, &grid, &mask, &error), cause);
    };
    refuse(OA_MASK_NEIGHBORHOOD(.rank = 4), "rank is 4");
    refuse(OA_MASK_NEIGHBORHOOD(.rank = 2, .shape = {3, 4}, .window = {3, 5}), "window[1] is 5");
    refuse(OA_MASK_NEIGHBORHOOD(.rank = 2, .shape = {3, 3}, .window = {3, 3}), "has 9 tokens");
    refuse(OA_MASK_NEIGHBORHOOD(.rank = 1, .shape = {12}, .window = {5}, .dilation = {3}),
           "dilation[0] is 3; it must be 1 to 2");
    refuse(OA_MASK_NEIGHBORHOOD(.rank = 1, .shape = {12}, .window = {5}, .stride = {6}), "stride");
    refuse(OA_MASK_NEIGHBORHOOD(.rank = 2, .shape = {million, million}, .window = {1, 1}),
           "product");
    desc.q_offsets = lengths;
    EXPECT_INVALID(oa_mask_from_callback(&desc, ask, nullptr, &mask, &error), "uses no positions");
    desc.q_offset = OA_GIVEN(0);
    EXPECT_INVALID(oa_mask_from_prefix_lm(&desc, &lengths, &mask, &error), "q_offsets", "as well");
}

TEST(MaskOperations, MatchTheElements) {
    for (int seed = 0; seed < seeds / 2; seed++) {
        SCOPED_TRACE(seed);
        Random random(seed);
        const oa_mask_desc a_desc = random_desc(random);
        oa_mask_desc b_desc = random_desc(random);
        b_desc.heads = random.pick({1, 2, 4});
        b_desc.q_len = a_desc.q_len;
        b_desc.kv_len = a_desc.kv_len;
        const Rule a_rule = random_rule(random);
        const Rule b_rule = random_rule(random);
        const HostMask a = from_rule(a_desc, a_rule);
        const HostMask other = from_rule(b_desc, b_rule);

        const oa_mask_options given =
            OA_MASK_OPTIONS(.block_q = random_block(random), .block_kv = random_block(random));
        const oa_mask_options *options = random.one_in(2) ? &given : nullptr;
        oa_mask_desc desc = a_desc;
        desc.block_q = options != nullptr ? given.block_q : desc.block_q;
        desc.block_kv = options != nullptr ? given.block_kv : desc.block_kv;
        expect_same(make(oa_mask_reblock, a.get(), options), from_rule(desc, a_rule));
        expect_same(make(oa_mask_not, a.get(), options), from_rule(desc, std::not_fn(a_rule)));

        oa_mask_desc part = desc;
        const int32_t top = random.between(0, desc.q_len);
        const int32_t left = random.between(0, desc.kv_len);
        part.q_len = random.between(0, desc.q_len - top);
        part.kv_len = random.between(0, desc.kv_len - left);
        expect_same(make(oa_mask_crop, a.get(), top, part.q_len, left, part.kv_len, options),
                    from_rule(part, [&](int32_t b, int32_t h, int32_t q, int32_t kv) {
                        return a_rule(b, h, q + top, kv + left);
                    }));

        desc.batch = std::max(a_desc.batch, b_desc.batch);
        desc.heads = std::max(a_desc.heads, b_desc.heads);
        const auto at_least = [&](int wanted) -> Rule {
            return [&, wanted](int32_t b, int32_t h, int32_t q, int32_t kv) {
                const auto read = [&](const Rule &rule, const oa_mask_desc &own) {
                    const auto head = static_cast<int32_t>(h * own.heads / desc.heads);
                    return rule(own.batch == 1 ? 0 : b, head, q, kv) ? 1 : 0;
                };
                return read(a_rule, a_desc) + read(b_rule, b_desc) >= wanted;
            };
        };
        expect_same(make(oa_mask_and, a.get(), other.get(), options), from_rule(desc, at_least(2)));
        expect_same(make(oa_mask_or, a.get(), other.get(), options), from_rule(desc, at_least(1)));
    }
}

HostMask causal(const oa_mask_desc &desc) {
    const Integers none(std::max<int64_t>(desc.batch, 1));
    const oa_tensor prefix_lens = tensor_of(none);
    return make(oa_mask_from_prefix_lm, &desc, &prefix_lens);
}

TEST(MaskOperations, MismatchesAreRefused) {
    const HostMask a = causal(OA_MASK_DESC(.batch = 2, .heads = 2, .q_len = 5, .kv_len = 7));
    oa_mask *mask = nullptr;
    const auto refuse = [&](const oa_mask_desc &desc, const char *cause) {
        EXPECT_INVALID(oa_mask_or(a.get(), causal(desc).get(), nullptr, &mask, &error), cause);
    };
    refuse(OA_MASK_DESC(.q_len = 5, .kv_len = 8), "are 5 and 7, but b's are 5 and 8");
    refuse(OA_MASK_DESC(.batch = 4, .q_len = 5, .kv_len = 7), "batch is 2 and b's is 4");
    refuse(OA_MASK_DESC(.heads = 3, .q_len = 5, .kv_len = 7), "2 heads and b has 3");
    EXPECT_INVALID(oa_mask_and(a.get(), nullptr, nullptr, &mask, &error), "b is NULL");
    EXPECT_INVALID(oa_mask_crop(a.get(), 2, 4, 0, 7, nullptr, &mask, &error), "q_len is 4", "to 3");
    EXPECT_INVALID(oa_mask_crop(a.get(), 0, 5, -1, 7, nullptr, &mask, &error), "first_kv is -1");
    const oa_mask_options options = OA_MASK_OPTIONS(.block_q = 1025);
    EXPECT_INVALID(oa_mask_reblock(a.get(), &options, &mask, &error), "block_q is 1025");
}

// Visiting these 2^39 elements would take minutes.
TEST(MaskOperations, CostFollowsTheEdges) {
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = 1024, .kv_len = OA_MAX_LENGTH);
    const Integers lengths = {OA_MAX_LENGTH / 2 + 5, OA_MAX_LENGTH / 2 - 5};
    const oa_tensor tensor = tensor_of(lengths);
    const HostMask documents = make(oa_mask_from_documents, &desc, &tensor, false);
    const HostMask past = causal(desc);
    const HostMask both = make(oa_mask_and, documents.get(), past.get(), nullptr);
    expect_same(both, make(oa_mask_from_documents, &desc, &tensor, true));
    const HostMask rest = make(oa_mask_not, both.get(), nullptr);
    const HostMask all = make(oa_mask_or, both.get(), rest.get(), nullptr);
    EXPECT_EQ(info_of(make(oa_mask_crop, all.get(), 3, 512, 7, million, nullptr)).visible,
              512U * million);
    EXPECT_EQ(info_of(all).visible, uint64_t{1024} * OA_MAX_LENGTH);
}

TEST(MaskBudget, IsExactForEveryWayToMakeAMask) {
    oa_mask_desc desc = OA_MASK_DESC(.q_len = 60, .kv_len = 60, .block_q = 8, .block_kv = 8);
    oa_mask_options options = OA_MASK_OPTIONS();
    Rule rule = [](int32_t, int32_t, int32_t q, int32_t kv) { return kv <= q; };
    const HostMask a = from_rule(desc, rule);
    const Bytes file = saved(a);
    const Integers one = {1};
    const Integers bounds = {3, 50};
    const oa_tensor length = oa_tensor_1d(range_of(bounds), OA_I32, 1);
    const oa_range ones = range_of(one);
    const oa_tensor dense = {ones.address, ones.bytes, OA_BOOL, 4, {1, 1, 60, 60}, {}};
    oa_tensor ranges = oa_tensor_4d(range_of(bounds), OA_I32, 1, 1, 60, 2);
    ranges.strides[2] = 0;
    const oa_mask_neighborhood grid = OA_MASK_NEIGHBORHOOD(.rank = 1, .shape = {60}, .window = {9});
    const oa_mask_block_lists lists =
        OA_MASK_BLOCK_LISTS(.kv_num_blocks = {ones.address, ones.bytes, OA_I32, 3, {1, 1, 8}, {}},
                            .kv_indices = {ones.address, ones.bytes, OA_I32, 4, {1, 1, 8, 1}, {}});
    const auto check = [&](auto function, auto... arguments) {
        desc.max_bytes = options.max_bytes = 0;
        const uint64_t bytes = info_of(make(function, arguments...)).bytes;
        desc.max_bytes = options.max_bytes = bytes;
        EXPECT_EQ(info_of(make(function, arguments...)).bytes, bytes);
        desc.max_bytes = options.max_bytes = bytes - 1;
        oa_mask *mask = nullptr;
        EXPECT_REFUSAL(function(arguments..., &mask, &error), OA_ERROR_OVER_BUDGET, "max_bytes",
                       std::to_string(bytes).c_str(), std::to_string(bytes - 1).c_str());
        EXPECT_EQ(mask, nullptr);
    };
    check(oa_mask_from_callback, &desc, ask, &rule);
    check(oa_mask_from_dense, &desc, &dense);
    check(oa_mask_from_ranges, &desc, &ranges);
    check(oa_mask_from_documents, &desc, &length, true);
    check(oa_mask_from_prefix_lm, &desc, &length);
    check(oa_mask_from_neighborhood, &desc, &grid);
    check(oa_mask_from_block_lists, &desc, &lists);
    check(oa_mask_and, a.get(), a.get(), &options);
    check(oa_mask_or, a.get(), a.get(), &options);
    check(oa_mask_not, a.get(), &options);
    check(oa_mask_crop, a.get(), 1, 40, 2, 50, &options);
    check(oa_mask_reblock, a.get(), &options);
    check(oa_mask_load, file.data(), file.size(), &options);
}

TEST(MaskBudget, IsInherited) {
    const HostMask small = causal(OA_MASK_DESC(.q_len = 64, .kv_len = 64, .max_bytes = 4000));
    const oa_mask_options options = OA_MASK_OPTIONS(.block_q = 1024);
    oa_mask *mask = nullptr;
    EXPECT_REFUSAL(oa_mask_reblock(small.get(), &options, &mask, &error), OA_ERROR_OVER_BUDGET,
                   "budget is 4000");
    const HostMask large = causal(OA_MASK_DESC(.q_len = 64, .kv_len = 64));
    EXPECT_GT(info_of(make(oa_mask_and, small.get(), large.get(), &options)).bytes, 4000U);
}

TEST(MaskBudget, RefusesHopelessMasksEarly) {
    oa_mask *mask = nullptr;
    const auto refuse = [&](int32_t block, int32_t window, int32_t dilation, const char *cause) {
        const oa_mask_desc desc = OA_MASK_DESC(.q_len = OA_MAX_LENGTH, .kv_len = OA_MAX_LENGTH,
                                               .block_q = block, .block_kv = block);
        const oa_mask_neighborhood grid =
            OA_MASK_NEIGHBORHOOD(.rank = 1, .shape = {OA_MAX_LENGTH}, .window = {window},
                                 .dilation = {dilation});
        EXPECT_REFUSAL(oa_mask_from_neighborhood(&desc, &grid, &mask, &error), OA_ERROR_OVER_BUDGET,
                       cause, "1073741824");
    };
    refuse(1, 1, 1, "needs at least 8589934640");
    refuse(128, 1 << 28, 2, "one block row");
    const oa_mask_desc desc =
        OA_MASK_DESC(.q_len = million, .kv_len = million, .block_q = 16, .block_kv = 16);
    const oa_mask_neighborhood grid =
        OA_MASK_NEIGHBORHOOD(.rank = 1, .shape = {million}, .window = {1 << 14}, .dilation = {32});
    EXPECT_REFUSAL(oa_mask_from_neighborhood(&desc, &grid, &mask, &error), OA_ERROR_OVER_BUDGET,
                   "by a sample", "max_bytes");
}

// The first rows hold nearly all the bytes, so the forecast runs and must not object.
TEST(MaskBudget, AdmitsAMaskThatStartsDense) {
    oa_mask_desc desc = OA_MASK_DESC(.q_len = 256, .kv_len = 1024, .block_q = 2, .block_kv = 2);
    Bytes flags(desc.q_len * desc.kv_len);
    for (int64_t i = 0; i < 32 * desc.kv_len; i++) {
        flags[i] = scramble(i) % 2;
    }
    const oa_tensor dense = oa_tensor_4d(oa_host_range(flags.data(), flags.size()), OA_BOOL, 1, 1,
                                         desc.q_len, desc.kv_len);
    const HostMask unlimited = make(oa_mask_from_dense, &desc, &dense);
    desc.max_bytes = info_of(unlimited).bytes;
    expect_same(make(oa_mask_from_dense, &desc, &dense), unlimited);
    const oa_mask_options options = OA_MASK_OPTIONS(.max_bytes = desc.max_bytes);
    expect_same(make(oa_mask_reblock, unlimited.get(), &options), unlimited);
}

}  // namespace
}  // namespace oa_test::host_masks
