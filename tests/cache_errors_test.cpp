// Bad calls of oa_kv_append and oa_merge get a status and a message, and write nothing.
#include "support/append.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"

namespace oa_test {
namespace {

class AppendErrors : public KernelTest {
protected:
    // Lays out a valid call for the test to spoil.
    void start(Problem problem, const NewRows &rows = {}) {
        problem.passes = OA_PASS_KV_APPEND;
        plan = make_plan(device(), plan_desc_of(problem, nullptr));
        append = std::make_unique<Append>(device(), plan.get(), as_appended(problem, rows), rows);
        args = append->args;
    }

    oa_status send(oa_error *error) {
        const oa_status status = oa_kv_append(plan.get(), &args, nullptr, error);
        args = append->args;
        return status;
    }

    void TearDown() override {
        if (append) {
            append->expect_nothing_written();
        }
    }

    Plan plan;
    std::unique_ptr<Append> append;
    oa_kv_append_args args{};
};
OA_INSTANTIATE(AppendErrors, one_per_device());

#define EXPECT_BAD_CALL(change, ...) EXPECT_INVALID(((change), send(&error)), __VA_ARGS__)

constexpr Shape cache_shape{2, 4, 2, 3, 32, 64};

TEST_P(AppendErrors, NewRows) {
    start({.shape = cache_shape, .kv_len = 9});
    EXPECT_BAD_CALL(args.new_k = oa_tensor{}, "new_k is missing");
    EXPECT_BAD_CALL(args.new_v = oa_tensor{}, "new_v is missing");
    EXPECT_BAD_CALL(args.v = oa_tensor{}, "v is missing");
    EXPECT_BAD_CALL(args.new_k.dtype = OA_Q8_0, "new_k.dtype is q8_0", "f32, f16 or bf16");
    EXPECT_BAD_CALL(args.new_k.shape[1] = 4, "new_k.shape[1] is 4", "kv_heads is 2");
    EXPECT_BAD_CALL(args.new_v.shape[2] = 2, "new_v.shape[2] is 2", "new_k.shape[2] is 3");
    EXPECT_BAD_CALL(args.new_v.shape[3] = 32, "new_v.shape[3] is 32", "v_dim is 64");
    EXPECT_BAD_CALL(args.new_k.strides[3] = 0, "new_k.strides[3] is 0", "contiguous");
    EXPECT_BAD_CALL(args.new_v.bytes--, "new_v.bytes");
    EXPECT_BAD_CALL(args.new_k.shape[2] = args.new_v.shape[2] = OA_MAX_LENGTH, "new_k", "limit");
}

TEST_P(AppendErrors, TheCacheAndItsLength) {
    start({.shape = cache_shape, .kv_len = 9});
    EXPECT_BAD_CALL(args.kv_len = oa_optional_i32{}, "kv_len and kv_lens are missing");
    EXPECT_BAD_CALL(args.kv_len.given = 0, "OA_GIVEN");
    EXPECT_BAD_CALL(args.kv_len.value = 33, "kv_len is 33", "32");
    EXPECT_BAD_CALL(args.kv_len.value = -1, "kv_len is -1");
    const oa_tensor two = oa_tensor_1d({args.new_k.address, 8}, OA_I32, 2);
    EXPECT_BAD_CALL(args.kv_lens = two, "both kv_len and kv_lens");
    EXPECT_BAD_CALL(args.q_starts = two, "q_starts is given", "plan's packed");
    EXPECT_BAD_CALL(args.page_table = two, "page_table is given", "plan's page_size");
    EXPECT_BAD_CALL(args.k.dtype = OA_BF16, "k.dtype is bf16", "plan's k_dtype");
    EXPECT_BAD_CALL(args.k.shape[0] = 1, "k.shape[0] is 1", "new_k.shape[0]", "2");
    EXPECT_BAD_CALL(args.v.bytes--, "v.bytes");
    EXPECT_BAD_CALL(args.write_scales = true, "write_scales", "f8_e4m3");
}

TEST_P(AppendErrors, MemoryThatOverlaps) {
    start({.shape = cache_shape, .kv_lens = {9, 9}, .pages = Pages{16}});
    EXPECT_BAD_CALL(args.v = args.k, "k is written", "overlaps v");
    EXPECT_BAD_CALL(args.k.strides[1] = 0, "k is written", "overlaps itself");
    EXPECT_BAD_CALL(args.new_v.address = args.k.address, "k is written", "overlaps new_v");
    EXPECT_BAD_CALL(args.page_table.address = args.v.address, "v is written",
                    "overlaps page_table");
    EXPECT_BAD_CALL(args.kv_lens.address = args.workspace.address, "workspace", "overlaps kv_lens");
}

TEST_P(AppendErrors, ScalesToWrite) {
    start({.shape = cache_shape,
           .types = cache_of(OA_F8_E4M3, OA_F8_E4M3),
           .kv_len = 9,
           .alignment = 1},
          {.write_scales = true});
    EXPECT_BAD_CALL(args.v_scale = oa_tensor{}, "v_scale is missing");
    EXPECT_BAD_CALL(args.k_scale.shape[2] = 1, "k_scale.shape[2] is 1", "write_scales", "32");
    EXPECT_BAD_CALL(args.k_scale.strides[1] = 0, "k_scale is written", "overlaps itself");
    EXPECT_BAD_CALL(args.v_scale = args.k_scale, "k_scale is written", "overlaps v_scale");
    args.k.address++;
    EXPECT_REFUSAL(send(&error), OA_ERROR_UNSUPPORTED, "k is f8_e4m3", "even");
}

TEST_P(AppendErrors, PlansNullsAndDescriptorSizes) {
    start({.shape = cache_shape, .kv_len = 9});
    EXPECT_INVALID(oa_kv_append(nullptr, &args, nullptr, &error), "plan is NULL");
    EXPECT_INVALID(oa_kv_append(plan.get(), nullptr, nullptr, &error), "args is NULL");
    EXPECT_BAD_CALL(args.size = 0, "args.size is 0");
    EXPECT_BAD_CALL(args.workspace.address += 4, "workspace.address", "16");
    const Plan other =
        make_plan(device(), plan_desc_of({.shape = cache_shape, .passes = OA_PASS_MERGE}, nullptr));
    EXPECT_INVALID(oa_kv_append(other.get(), &args, nullptr, &error), "add OA_PASS_KV_APPEND");
}

class MergeErrors : public KernelTest {
protected:
    void start(uint32_t passes = OA_PASS_MERGE) {
        const Problem problem{.shape = cache_shape, .passes = passes};
        plan = make_plan(device(), plan_desc_of(problem, nullptr));
        memory.emplace(device());
        const oa_partial unplaced{tensor_of(problem, Role::out), tensor_of(problem, Role::lse)};
        for (size_t i = 0; i < valid_.size(); i++) {
            memory->add("out", unplaced.out.bytes);
            memory->add("lse", unplaced.lse.bytes);
        }
        memory->upload();
        for (size_t i = 0; i < valid_.size(); i++) {
            valid_[i] = unplaced;
            valid_[i].out.address = memory->range(2 * i).address;
            valid_[i].lse.address = memory->range(2 * i + 1).address;
        }
        restore();
    }

    oa_status send(oa_error *error) {
        const oa_status status = oa_merge(plan.get(), &args, nullptr, error);
        restore();
        return status;
    }

    void TearDown() override {
        if (memory) {
            memory->download();
            memory->expect_rest_unchanged();
        }
    }

    Plan plan;
    std::optional<Memory> memory;
    std::array<oa_partial, 2> parts{};
    oa_merge_args args{};

private:
    void restore() {
        parts = {valid_[0], valid_[1]};
        args = OA_MERGE_ARGS(.parts = parts.data(), .part_count = 2, .result = valid_[2]);
    }

    std::array<oa_partial, 3> valid_{};
};
OA_INSTANTIATE(MergeErrors, one_per_device());

TEST_P(MergeErrors, Shapes) {
    start();
    EXPECT_BAD_CALL(args.part_count = 0, "part_count is 0", "1 to 8");
    EXPECT_BAD_CALL(args.part_count = 9, "part_count is 9", "1 to 8");
    EXPECT_BAD_CALL(args.result.out = oa_tensor{}, "result.out is missing");
    EXPECT_BAD_CALL(args.result.out.shape[1] = 2, "result.out.shape[1] is 2", "q_heads is 4");
    EXPECT_BAD_CALL(args.result.lse.shape[2] = 2, "result.lse.shape[2] is 2", "3");
    EXPECT_BAD_CALL(parts[1].lse = oa_tensor{}, "parts[1].lse is missing");
    EXPECT_BAD_CALL(parts[1].lse.dtype = OA_F16, "parts[1].lse.dtype is f16", "f32");
    EXPECT_BAD_CALL(parts[0].out.dtype = OA_F64, "parts[0].out.dtype is f64", "f32, f16 or bf16");
    EXPECT_BAD_CALL(parts[1].out.shape[0] = 1, "parts[1].out.shape[0] is 1", "2");
    EXPECT_BAD_CALL(parts[0].out.shape[3] = 32, "parts[0].out.shape[3] is 32", "v_dim is 64");
}

TEST_P(MergeErrors, Memory) {
    start();
    EXPECT_BAD_CALL(parts[1].out.bytes--, "parts[1].out.bytes");
    EXPECT_BAD_CALL(args.result.lse.bytes--, "result.lse.bytes");
    EXPECT_BAD_CALL(parts[0].out.strides[3] = 0, "parts[0].out.strides[3] is 0", "contiguous");
    EXPECT_BAD_CALL(args.result.out.strides[2] = 0, "result.out is written", "overlaps itself");
    // Only exactly the same tensor is in place.
    EXPECT_BAD_CALL(parts[0].out.address = args.result.out.address + 128, "overlaps parts[0].out");
    EXPECT_BAD_CALL((parts[0].out = args.result.out, parts[0].out.dtype = OA_BF16),
                    "overlaps parts[0].out");
    EXPECT_BAD_CALL((parts[1].lse = args.result.lse, parts[1].lse.strides[0] = 0),
                    "overlaps parts[1].lse");
}

TEST_P(MergeErrors, PlansNullsAndDescriptorSizes) {
    start();
    EXPECT_INVALID(oa_merge(nullptr, &args, nullptr, &error), "plan is NULL");
    EXPECT_INVALID(oa_merge(plan.get(), nullptr, nullptr, &error), "args is NULL");
    EXPECT_BAD_CALL(args.parts = nullptr, "parts is NULL");
    EXPECT_BAD_CALL(args.size = 0, "args.size is 0");
    start(OA_PASS_KV_APPEND);
    EXPECT_INVALID(send(&error), "add OA_PASS_MERGE");
}

}  // namespace
}  // namespace oa_test
