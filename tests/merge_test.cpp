// oa_merge, on made-up parts and on attention over divided keys.
#include "support/cache.hpp"
#include "support/fixture.hpp"
#include "support/random.hpp"

namespace oa_test {
namespace {

// A part or a result. Without values it is left as NaN.
struct Partial {
    oa_dtype dtype = OA_F32;
    Values out{};
    Values lse{};
    Layout layout{};
};

// Its tensors in a Memory, and their values as stored.
class PlacedPartial {
public:
    PlacedPartial(Memory &memory, const Shape &shape, const Partial &partial) : shape_(shape) {
        const Problem problem{.shape = shape,
                              .types = {partial.dtype},
                              .out_layout = partial.layout,
                              .summary_layout = {partial.layout.order}};
        tensors = {tensor_of(problem, Role::out), tensor_of(problem, Role::lse)};
        out_ = memory.add("out", tensors.out.bytes, partial.layout.shift);
        lse_ = memory.add("lse", tensors.lse.bytes, 4);
        if (partial.out) {
            write(memory.host(out_), tensors.out, partial.out, stored.out);
            write(memory.host(lse_), tensors.lse, partial.lse, stored.lse);
        }
    }

    void resolve(const Memory &memory) {
        tensors.out.address = memory.range(out_).address;
        tensors.lse.address = memory.range(lse_).address;
    }

    [[nodiscard]] Results take(Memory &memory, bool with_lse) const {
        return {take(memory, out_, tensors.out),
                with_lse ? take(memory, lse_, tensors.lse) : std::vector<float>{}};
    }

    oa_partial tensors;
    Results stored;

private:
    static int64_t width_of(const oa_tensor &tensor) {
        return tensor.rank == 4 ? tensor.shape[3] : 1;
    }

    void write(uint8_t *to, const oa_tensor &tensor, const Values &values,
               std::vector<float> &rounded) const {
        for (int64_t i = 0; i < row_count(shape_) * width_of(tensor); i++) {
            const RowIndex at = row_index(shape_, i / width_of(tensor));
            const int64_t d = i % width_of(tensor);
            const double value = values(at.batch, at.head, at.row, d);
            uint8_t *element = to + offset_of(tensor, at) + d * size_of(tensor.dtype);
            MUST(oa_convert(element, tensor.dtype, &value, OA_F64, 1, &error));
            MUST(oa_convert(&rounded.emplace_back(), OA_F32, element, tensor.dtype, 1, &error));
        }
    }

    std::vector<float> take(Memory &memory, Memory::Region region, const oa_tensor &tensor) const {
        const int64_t width = width_of(tensor);
        std::vector<float> values(row_count(shape_) * width);
        std::vector<uint8_t> bytes(width * size_of(tensor.dtype));
        for (int64_t row = 0; row < row_count(shape_); row++) {
            memory.take(region, offset_of(tensor, row_index(shape_, row)), bytes.data(),
                        bytes.size());
            MUST(oa_convert(&values[row * width], OA_F32, bytes.data(), tensor.dtype, width,
                            &error));
        }
        return values;
    }

    Shape shape_;
    Memory::Region out_;
    Memory::Region lse_;
};

// Its row maximum is the largest part's LSE, which gives within_bounds the largest weight.
Results merged(const Shape &shape, const std::vector<PlacedPartial> &parts) {
    Results results;
    for (int64_t row = 0; row < row_count(shape); row++) {
        double largest = -infinity;
        for (const PlacedPartial &part : parts) {
            largest = std::max<double>(largest, part.stored.lse[row]);
        }
        double total = 0;
        std::vector<double> sum(shape.v_dim);
        for (const PlacedPartial &part : parts) {
            if (part.stored.lse[row] == -infinity) {
                continue;
            }
            const double weight = std::exp2(part.stored.lse[row] - largest);
            total += weight;
            for (int64_t d = 0; d < shape.v_dim; d++) {
                sum[d] += weight * part.stored.out[row * shape.v_dim + d];
            }
        }
        for (const double value : sum) {
            results.out.push_back(total == 0 ? 0 : static_cast<float>(value / total));
        }
        results.lse.push_back(static_cast<float>(largest + std::log2(total)));
        results.row_max.push_back(static_cast<float>(largest));
    }
    return results;
}

Partial random_part(uint64_t seed, oa_dtype dtype = OA_F32, double spread = 3) {
    return {dtype, standard_normal(seed), standard_normal(seed + 100, spread)};
}

class Merge : public KernelTest {
protected:
    // The result is the part `in_place`, if that is given.
    Results check_merge(const Shape &shape, const std::vector<Partial> &parts,
                        const Partial &result, std::optional<size_t> in_place = {},
                        bool with_lse = true) {
        Memory memory(device());
        std::vector<PlacedPartial> placed;
        placed.reserve(parts.size());
        for (const Partial &part : parts) {
            placed.emplace_back(memory, shape, part);
        }
        PlacedPartial apart(memory, shape, result);
        const Memory::Region workspace = memory.add("the workspace", OA_MIN_WORKSPACE_BYTES);
        memory.upload();
        apart.resolve(memory);
        std::vector<oa_partial> tensors;
        for (PlacedPartial &part : placed) {
            part.resolve(memory);
            tensors.push_back(part.tensors);
        }
        const PlacedPartial &written = in_place ? placed[*in_place] : apart;
        const oa_merge_args args =
            OA_MERGE_ARGS(.parts = tensors.data(), .part_count = tensors.size(),
                          .result = {written.tensors.out,
                                     with_lse ? written.tensors.lse : oa_tensor{}},
                          .workspace = memory.workspace(workspace));
        const Problem problem{.shape = shape,
                              .types = {.q = OA_F32, .out = args.result.out.dtype},
                              .passes = OA_PASS_MERGE};
        MUST(oa_merge(make_plan(device(), plan_desc_of(problem, nullptr)).get(), &args, nullptr,
                      &error));

        memory.download();
        Results actual = written.take(memory, with_lse);
        memory.ignore(workspace);
        memory.expect_rest_unchanged();
        EXPECT_TRUE(within_bounds(problem, actual, merged(shape, placed)))
            << parts.size() << " parts on " << context(problem);
        return actual;
    }
};
OA_INSTANTIATE(Merge, one_per_device());

constexpr Shape small{2, 3, 3, 5, 0, 64};

TEST_P(Merge, WeighsPartsByTwoToTheirLse) {
    const Results results =
        check_merge({1, 1, 1, 1, 0, 1},
                    {{OA_F32, constant(1), constant(0)}, {OA_F32, constant(6), constant(2)}}, {});
    EXPECT_NEAR(results.out[0], 5, 1e-5);
    EXPECT_NEAR(results.lse[0], std::log2(5), 1e-5);
}

TEST_P(Merge, EveryNumberOfParts) {
    std::vector<Partial> parts;
    while (parts.size() < OA_MAX_MERGE_PARTS) {
        parts.push_back(random_part(parts.size()));
        check_merge(small, parts, {});
    }
    check_merge(small, parts, {}, std::nullopt, false);
}

TEST_P(Merge, EmptyPartsGiveAnEmptyRow) {
    const Partial empty{OA_F16, constant(0), constant(-infinity)};
    const Results results = check_merge(small, {empty, empty}, {OA_F16});
    EXPECT_EQ(results.out, std::vector<float>(results.out.size(), 0));
    EXPECT_EQ(results.lse, std::vector<float>(results.lse.size(), -INFINITY));
}

TEST_P(Merge, TheOutputOfAnEmptyPartIsIgnored) {
    const Partial empty{OA_F32, constant(std::nan("")), constant(-infinity)};
    const Results alone = check_merge(small, {random_part(1)}, {});
    EXPECT_TRUE(same_bits(alone, check_merge(small, {empty, random_part(1), empty}, {})));
    check_merge(small, {empty, empty}, {});
}

TEST_P(Merge, LseFarFromZero) {
    check_merge(small, {random_part(1, OA_F32, 300), random_part(2, OA_F32, 300)}, {});
    for (const double mean : {-1000.0, 1000.0}) {
        check_merge(small,
                    {{OA_F32, standard_normal(1), standard_normal(2, 1, mean)},
                     {OA_F32, standard_normal(3), standard_normal(4, 1, mean)}},
                    {});
    }
}

TEST_P(Merge, AnyTypesSizesAndLayouts) {
    std::vector parts{random_part(1, OA_F16), random_part(2, OA_BF16), random_part(3, OA_F32)};
    parts[0].layout = {.order = "bth", .row_gap = 2, .shift = 2};
    parts[1].layout = {.order = "thb", .spare_tokens = 1};
    for (const oa_dtype dtype : {OA_F32, OA_F16, OA_BF16}) {
        for (const int32_t dim : {5, 33, 128, 576}) {
            check_merge({2, 3, 3, 5, 0, dim}, parts,
                        {.dtype = dtype, .layout = {.order = "hbt", .row_gap = 4, .shift = 4}});
        }
    }
}

// Lanes of a wide row must all read a part's LSE before one of them replaces it.
TEST_P(Merge, InPlace) {
    for (const size_t index : {0, 1, 2}) {
        check_merge({3, 8, 8, 9, 0, 576},
                    {random_part(1, OA_F16), random_part(2, OA_BF16), random_part(3, OA_F32)}, {},
                    index);
    }
}

TEST_P(Merge, NoRowsAndMoreThanOneGridAxisHolds) {
    check_merge({0, 3, 3, 5, 0, 64}, {random_part(1)}, {});
    check_merge({2, 3, 3, 0, 0, 64}, {random_part(1)}, {});
    check_merge({70, 4, 4, 1000, 0, 1}, {random_part(1), random_part(2)}, {});
}

// Every sequence attends to one prefix, and then to its own keys. One of these has none.
TEST_P(Merge, ASharedPrefixAndTheRestEqualTheWhole) {
    constexpr int32_t shared = 300;
    const auto in_whole = [](uint64_t seed) -> Values {
        return [values = standard_normal(seed)](int64_t b, int64_t h, int64_t key, int64_t d) {
            return values(key < shared ? 0 : b, h, key, d);
        };
    };
    const auto past_prefix = [](const Values &values) -> Values {
        return [=](int64_t b, int64_t h, int64_t key, int64_t d) {
            return values(b, h, shared + key, d);
        };
    };
    const Problem whole{.shape = {3, 4, 2, 2, shared + 100, 64},
                        .causal = true,
                        .kv_lens = {shared + 100, shared + 1, shared},
                        .k = in_whole(1),
                        .v = in_whole(2),
                        .row_max = false,
                        .passes = OA_PASS_FORWARD | OA_PASS_MERGE};
    Problem prefix = whole;
    prefix.shape.kv_len = shared;
    prefix.kv_lens.clear();
    prefix.q_offsets = {shared + 98, shared - 1, shared - 2};
    prefix.k_layout = prefix.v_layout = {.repeat = "b"};
    Problem rest = whole;
    rest.shape.kv_len = 100;
    rest.kv_lens = {100, 1, 0};
    rest.k = past_prefix(whole.k);
    rest.v = past_prefix(whole.v);

    const Plan plan = plan_for(whole);
    ASSERT_TRUE(plan);
    const Call first(device(), plan.get(), prefix);
    Call second(device(), plan.get(), rest);
    const oa_partial parts[] = {{first.args.out, first.args.lse},
                                {second.args.out, second.args.lse}};
    const oa_merge_args args = OA_MERGE_ARGS(.parts = parts, .part_count = 2, .result = parts[1]);
    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    first.send(&target);
    second.send(&target);
    MUST(oa_merge(plan.get(), &args, &target, &error));
    MUST(oa_recording_run(recording.get(), nullptr, &error));
    EXPECT_TRUE(within_bounds(whole, second.collect(), expected(whole)));
}

}  // namespace
}  // namespace oa_test
