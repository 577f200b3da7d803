// Bad calls get a status and a message that names the cause, and nothing is written or recorded.
#include "support/fixture.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"

namespace oa_test {
namespace {

class ForwardErrors : public KernelTest {
protected:
    // Lays out a valid call for the test to spoil.
    void start(Problem problem = {.shape = {2, 4, 2, 10, 20, 64}}) {
        if (problem.passes == 0) {
            problem.passes =
                OA_PASS_DECODE;  // which these calls would take, and it saves a compile
        }
        plan = make_plan(device(), plan_desc_of(problem, nullptr));
        call = std::make_unique<Call>(device(), plan.get(), problem);
        recording = make_recording(device());
        restore();
    }

    void restore() {
        args = call->args;
        if (args.mask != nullptr) {
            mask = *args.mask;
            args.mask = &mask;
        }
    }

    // Sends `args` both to the queue and to the recording, and restores it.
    oa_status send(oa_error *error) {
        const oa_target target = oa_recording_target(recording.get());
        const oa_status status = oa_forward(plan.get(), &args, nullptr, error);
        EXPECT_EQ(oa_forward(plan.get(), &args, &target, nullptr), status);
        restore();
        return status;
    }

    void TearDown() override {
        if (call) {
            MUST(oa_recording_run(recording.get(), nullptr, &error));
            call->expect_nothing_written();
        }
    }

    Plan plan;
    std::unique_ptr<Call> call;
    Recording recording;
    oa_forward_args args{};
    oa_mask_view mask{};
};
OA_INSTANTIATE(ForwardErrors, one_per_device());

#define EXPECT_BAD_CALL(change, ...) EXPECT_INVALID(((change), send(&error)), __VA_ARGS__)

TEST_P(ForwardErrors, MismatchedShapes) {
    start();
    EXPECT_BAD_CALL(args.k.shape[0] = 1, "k.shape[0] is 1", "q.shape[0], is 2");
    EXPECT_BAD_CALL(args.v.shape[2] = 19, "v.shape[2] is 19", "k.shape[2], is 20");
    EXPECT_BAD_CALL(args.out.shape[2] = 9, "out.shape[2] is 9", "q.shape[2], is 10");
    EXPECT_BAD_CALL(args.lse.shape[1] = 2, "lse.shape[1] is 2", "q_heads is 4");
    EXPECT_BAD_CALL(args.row_max.shape[2] = 1, "row_max.shape[2] is 1", "10");
    EXPECT_BAD_CALL(args.q.shape[2] = -1, "q.shape[2] is -1", "negative");
    EXPECT_BAD_CALL(args.q.rank = 3, "q.rank is 3", "4");
    EXPECT_BAD_CALL(args.lse.rank = 99, "lse.rank is 99", "3");
    EXPECT_BAD_CALL(args.v = oa_tensor{}, "v is missing");
    EXPECT_BAD_CALL(args.lse.dtype = OA_F16, "lse.dtype is f16", "f32");
}

TEST_P(ForwardErrors, Modifiers) {
    start({.shape = {2, 2, 1, 10, 20, 64},
           .alibi_slopes = {1, 2},
           .bias = Bias{constant(0)},
           .sinks = {1, 2},
           .dropout = Dropout{0.5F, 1, true}});
    EXPECT_BAD_CALL(args.alibi_slopes = oa_tensor{}, "alibi_slopes is missing", "plan's alibi");
    EXPECT_BAD_CALL(args.alibi_slopes.shape[0] = 1, "alibi_slopes.shape[0] is 1", "q_heads is 2");
    EXPECT_BAD_CALL(args.sinks.dtype = OA_F16, "sinks.dtype is f16", "f32");
    EXPECT_BAD_CALL(args.bias.shape[3] = 19, "bias.shape[3] is 19", "1 or the number of keys",
                    "20");
    EXPECT_BAD_CALL(args.bias.dtype = OA_F16, "bias.dtype is f16", "bias_dtype is f32");
    EXPECT_BAD_CALL(args.bias.bytes -= 1, "bias.bytes");
    EXPECT_BAD_CALL(args.bias.address = args.lse.address, "overlaps bias");
    EXPECT_BAD_CALL(args.dropout.value = 1, "dropout is 1", "less than 1");
    EXPECT_BAD_CALL(args.dropout.value = -0.5F, "dropout is -0.5");
    EXPECT_BAD_CALL(args.dropout.value = std::nanf(""), "dropout is nan");
    EXPECT_BAD_CALL(args.seed = 3, "both seed and device_seed");
    EXPECT_BAD_CALL(args.device_seed.dtype = OA_U32, "device_seed.dtype is u32", "u64");
}

TEST_P(ForwardErrors, ModifiersOutsideThePlan) {
    start();
    const oa_tensor four = oa_tensor_1d({args.q.address, args.q.bytes}, OA_F32, 4);
    EXPECT_BAD_CALL(args.alibi_slopes = four, "alibi_slopes is given", "set the plan's alibi");
    EXPECT_BAD_CALL(args.sinks = four, "sinks is given", "set the plan's sinks");
    EXPECT_BAD_CALL(args.bias = args.q, "bias is given", "set the plan's bias_dtype");
    EXPECT_BAD_CALL((args.dropout = {0.5F, 1}), "dropout is given", "set the plan's dropout");
    EXPECT_BAD_CALL(args.seed = 1, "seed is given, but dropout is not");
}

TEST_P(ForwardErrors, OutsideThePlan) {
    start();
    EXPECT_BAD_CALL(args.q.dtype = OA_BF16, "q.dtype is bf16", "plan's dtype is f16");
    EXPECT_BAD_CALL(args.k.dtype = OA_F32, "k.dtype is f32", "plan's k_dtype");
    EXPECT_BAD_CALL(args.out.dtype = OA_BF16, "out.dtype is bf16", "plan's out_dtype");
    EXPECT_BAD_CALL(args.q.shape[1] = 2, "q.shape[1] is 2", "plan's q_heads is 4");
    EXPECT_BAD_CALL(args.k.shape[1] = 1, "k.shape[1] is 1", "plan's kv_heads is 2");
    EXPECT_BAD_CALL(args.k.shape[3] = 32, "k.shape[3] is 32", "plan's qk_dim is 64");
    EXPECT_BAD_CALL(args.v.shape[3] = 32, "v.shape[3] is 32", "plan's v_dim is 64");
    EXPECT_BAD_CALL(args.softcap = (oa_optional_f32{30, 1}), "set the plan's softcap");
    EXPECT_BAD_CALL(args.window_left = (oa_optional_i32{3, 1}), "window_left", "plan's window");
    EXPECT_BAD_CALL(args.q.address += 2, "q.address", "plan's alignment, 16");
    EXPECT_BAD_CALL(args.k.strides[2] = 120, "k.strides[2] is 120", "plan's alignment, 16");
    mask = OA_MASK_VIEW();
    EXPECT_BAD_CALL(args.mask = &mask, "set the plan's mask");
}

TEST_P(ForwardErrors, TensorsLargerThanTheirMemory) {
    start();
    EXPECT_BAD_CALL(args.q.bytes--, "10240 bytes", "q.bytes is 10239");
    EXPECT_BAD_CALL(args.k.bytes = 0, "k.bytes is 0");
    EXPECT_BAD_CALL(args.v.strides[0] += 16, "10256 bytes", "v.bytes is 10240");
    EXPECT_BAD_CALL(args.out.bytes--, "out.bytes is 10239");
    EXPECT_BAD_CALL(args.lse.bytes--, "320 bytes", "lse.bytes is 319");
    EXPECT_BAD_CALL(args.row_max.bytes--, "row_max.bytes is 319");
}

TEST_P(ForwardErrors, AddressesAndStrides) {
    start();
    EXPECT_BAD_CALL(args.q.address = 0, "q.address is 0");
    EXPECT_BAD_CALL(args.lse.address += 2, "lse.address", "element size 4");
    EXPECT_BAD_CALL(args.k.strides[2] = -128, "k.strides[2] is -128", "negative");
    EXPECT_BAD_CALL(args.lse.strides[2] = 2, "lse.strides[2] is 2", "element size 4");
    EXPECT_BAD_CALL(args.q.strides[3] = 0, "q.strides[3] is 0", "contiguous");
}

TEST_P(ForwardErrors, SizesThatOverflow) {
    start();
    EXPECT_BAD_CALL(args.k.strides[2] = INT64_MAX - 15, "k's", "overflow");
    // Four steps of this stride wrap to 0 in 64 bits.
    EXPECT_BAD_CALL((args.k.shape[2] = args.v.shape[2] = 5, args.v.strides[2] = int64_t{1} << 62),
                    "v's", "overflow");
    EXPECT_BAD_CALL(args.q.address = UINT64_MAX - 15, "q.address", "overflow");
    EXPECT_BAD_CALL(args.k.shape[2] = args.v.shape[2] = OA_MAX_LENGTH + 1,
                    "k.shape[2] is 536870913", "OA_MAX_LENGTH");
    EXPECT_BAD_CALL(args.k.shape[2] = args.v.shape[2] = (int64_t{1} << 32) + 20, "OA_MAX_LENGTH");
    for (oa_tensor *tensor : {&args.q, &args.k, &args.v, &args.out, &args.lse, &args.row_max}) {
        tensor->shape[0] = int64_t{1} << 62;
        tensor->strides[0] = 0;
    }
    EXPECT_INVALID(send(&error), "4611686018427387904 sequences", "overflow");
}

TEST_P(ForwardErrors, ResultsThatOverlap) {
    start({.shape = {2, 4, 2, 10, 20, 64}, .kv_lens = {20, 20}});
    EXPECT_BAD_CALL(args.out = args.q, "out is written", "overlaps q");
    EXPECT_BAD_CALL(args.out.address = args.v.address + args.v.bytes - 16, "out", "overlaps v");
    EXPECT_BAD_CALL(args.lse.address = args.k.address, "lse is written", "overlaps k");
    EXPECT_BAD_CALL(args.row_max = args.lse, "lse", "overlaps row_max");
    EXPECT_BAD_CALL(args.kv_lens.address = args.out.address, "out", "overlaps kv_lens");
    EXPECT_BAD_CALL(args.out.strides[1] = 0, "out", "overlaps itself");
    EXPECT_BAD_CALL(args.out.strides[2] = 112, "out", "overlaps itself");
    EXPECT_BAD_CALL((args.workspace = oa_workspace{args.q.address, 4096}), "workspace",
                    "overlaps q");
}

TEST_P(ForwardErrors, Parameters) {
    start(
        {.shape = {2, 4, 2, 10, 20, 64}, .window_left = 1, .scale = 1, .softcap = 1, .kv_len = 1});
    EXPECT_BAD_CALL(args.scale.value = NAN, "scale is", "finite");
    EXPECT_BAD_CALL(args.scale.value = -INFINITY, "scale is -inf", "finite");
    EXPECT_BAD_CALL(args.scale.given = 0, "scale", "OA_GIVEN");
    EXPECT_BAD_CALL(args.softcap.value = 0, "softcap is 0", "positive");
    EXPECT_BAD_CALL(args.softcap.value = INFINITY, "softcap is inf", "finite");
    EXPECT_BAD_CALL(args.softcap = oa_optional_f32{}, "softcap is missing");
    EXPECT_BAD_CALL(args.window_left.value = -1, "window_left is -1");
    EXPECT_BAD_CALL(args.kv_len.value = 21, "kv_len is 21", "20");
    EXPECT_BAD_CALL(args.kv_len.value = -1, "kv_len is -1");
}

TEST_P(ForwardErrors, PerSequenceTensors) {
    start({.shape = {2, 4, 2, 10, 20, 64},
           .kv_lens = {1, 2},
           .q_offsets = {1, 2},
           .kv_offsets = {1, 2}});
    EXPECT_BAD_CALL(args.kv_len.given = 1, "both kv_len and kv_lens");
    EXPECT_BAD_CALL(args.q_offset.given = 1, "both q_offset and q_offsets");
    EXPECT_BAD_CALL(args.kv_offset.given = 1, "both kv_offset and kv_offsets");
    EXPECT_BAD_CALL(args.kv_lens.dtype = OA_I64, "kv_lens.dtype is i64", "i32");
    EXPECT_BAD_CALL(args.q_offsets.shape[0] = 1, "q_offsets.shape[0] is 1", "2");
    EXPECT_BAD_CALL(args.kv_offsets.bytes = 4, "kv_offsets.bytes is 4");
}

TEST_P(ForwardErrors, Masks) {
    start({.shape = {2, 4, 2, 1024, 1024, 64}, .mask = patchwork(1)});
    EXPECT_BAD_CALL(mask.q_len = mask.kv_len = 2048, "mask", "2048", "1024");
    EXPECT_BAD_CALL(mask.kv_len = 1023, "kv_len 1023", "1024 keys");
    EXPECT_BAD_CALL(mask.batch = 3, "mask.batch is 3", "2");
    EXPECT_BAD_CALL(mask.heads = 3, "mask.heads is 3", "kv_heads (2)", "q_heads (4)");
    EXPECT_BAD_CALL(mask.heads = 4, "mask.rows.bytes is 128", "512");
    EXPECT_BAD_CALL(mask.block_kv = 64, "64", "mask_block_kv", "128");
    EXPECT_BAD_CALL(mask.tiles.address += 4, "mask.tiles.address", "16");
    EXPECT_BAD_CALL(mask.rows.address = args.out.address, "out", "overlaps mask.rows");
    EXPECT_BAD_CALL(mask.size = 0, "mask.size is 0");
    EXPECT_BAD_CALL(args.mask = nullptr, "mask is missing");
}

TEST_P(ForwardErrors, CachesOutsideThePlan) {
    start({.shape = {2, 4, 2, 10, 20, 64}, .kv_lens = {1, 2}, .passes = OA_PASS_PREFILL});
    const oa_tensor scale = oa_tensor_3d({args.q.address, 4}, OA_F32, 1, 1, 1);
    EXPECT_BAD_CALL(args.q_starts = args.kv_lens, "q_starts is given", "set the plan's packed");
    EXPECT_BAD_CALL(args.kv_starts = args.kv_lens, "kv_starts is given", "set the plan's packed");
    EXPECT_BAD_CALL(args.page_table = args.kv_lens, "page_table is given", "plan's page_size");
    EXPECT_BAD_CALL(args.k_scale = scale, "k_scale is given", "k is not f8_e4m3");
    EXPECT_BAD_CALL(args.v_scale = scale, "v_scale is given", "v is not f8_e4m3");
    EXPECT_BAD_CALL((args.max_q_len = {9, 1}), "max_q_len is 9", "10 rows", "plan's packed");
    EXPECT_BAD_CALL(args.kv_splits = 2, "kv_splits is 2", "OA_PASS_DECODE");
    plan = make_plan(
        device(), plan_desc_of({.shape = {2, 4, 2, 10, 20, 64}, .passes = OA_PASS_MERGE}, nullptr));
    EXPECT_INVALID(send(&error), "add OA_PASS_PREFILL or OA_PASS_DECODE");
}

TEST_P(ForwardErrors, MaximaAndSplits) {
    start({.shape = {2, 4, 2, 10, 20, 64}, .kv_len = 15});
    EXPECT_BAD_CALL(args.kv_splits = -1, "kv_splits is -1", "1 to 1024");
    EXPECT_BAD_CALL(args.kv_splits = 1025, "kv_splits is 1025", "1 to 1024");
    EXPECT_BAD_CALL((args.max_q_len = {-1, 1}), "max_q_len is -1");
    EXPECT_BAD_CALL((args.max_kv_len = {-1, 1}), "max_kv_len is -1");
    EXPECT_BAD_CALL((args.max_kv_len = {OA_MAX_LENGTH + 1, 1}), "max_kv_len is 536870913");
    EXPECT_BAD_CALL(args.max_kv_len.value = 16, "max_kv_len", "OA_GIVEN");
    EXPECT_BAD_CALL((args.max_kv_len = {14, 1}), "kv_len is 15", "14");
}

TEST_P(ForwardErrors, PackedBatches) {
    start({.shape = {2, 4, 2, 10, 20, 64},
           .kv_lens = {20, 5},
           .q_packing = packed({10, 3}),
           .kv_packing = packed({20, 5})});
    EXPECT_BAD_CALL(args.q_starts = oa_tensor{}, "q_starts is missing", "plan's packed");
    EXPECT_BAD_CALL(args.q_starts.dtype = OA_I64, "q_starts.dtype is i64", "i32");
    EXPECT_BAD_CALL(args.q_starts.shape[0] = 0, "q_starts.shape[0] is 0", "batch + 1");
    EXPECT_BAD_CALL(args.q_starts.bytes--, "q_starts.bytes");
    EXPECT_BAD_CALL(args.kv_starts.shape[0] = 2, "kv_starts.shape[0] is 2",
                    "q_starts.shape[0] is 3");
    EXPECT_BAD_CALL(args.kv_starts.address += 2, "kv_starts.address");
    EXPECT_BAD_CALL(args.kv_starts = oa_tensor{}, "k.shape[0] is 1", "q_starts.shape[0] - 1, is 2");
    EXPECT_BAD_CALL(args.q.shape[0] = 2, "q.shape[0] is 2", "packed batch it is 1");
    EXPECT_BAD_CALL(args.k.shape[0] = 2, "k.shape[0] is 2", "kv_starts");
    EXPECT_BAD_CALL(args.kv_lens.shape[0] = 1, "kv_lens.shape[0] is 1", "2");
    EXPECT_BAD_CALL(args.q_starts.address = args.lse.address, "lse", "overlaps q_starts");
}

TEST_P(ForwardErrors, Pages) {
    start({.shape = {2, 4, 2, 10, 48, 64}, .q_packing = packed({10, 3}), .pages = Pages{16}});
    EXPECT_BAD_CALL(args.page_table = oa_tensor{}, "page_table is missing", "plan's page_size");
    EXPECT_BAD_CALL(args.page_table.dtype = OA_I64, "page_table.dtype is i64", "i32");
    EXPECT_BAD_CALL(args.page_table.rank = 1, "page_table.rank is 1", "2");
    EXPECT_BAD_CALL(args.page_table.shape[0] = 1, "page_table.shape[0] is 1", "2");
    EXPECT_BAD_CALL(args.page_table.shape[1] = 1 << 26, "page_table.shape[1]", "OA_MAX_LENGTH");
    EXPECT_BAD_CALL(args.page_table.strides[1] = 0, "page_table.strides[1] is 0", "contiguous");
    EXPECT_BAD_CALL(args.page_table.bytes--, "page_table.bytes");
    EXPECT_BAD_CALL(args.page_table.address = args.out.address, "out", "overlaps page_table");
    EXPECT_BAD_CALL(args.k.shape[2] = 8, "k.shape[2] is 8", "plan's page_size is 16");
    EXPECT_BAD_CALL(args.v.shape[0] = 8, "v.shape[0] is 8", "pages", "9");
    EXPECT_BAD_CALL(args.k.shape[0] = args.v.shape[0] = 0, "k.shape[0] is 0", "pool");
    EXPECT_BAD_CALL(args.k.shape[0] = args.v.shape[0] = 10, "k.bytes");
    EXPECT_BAD_CALL((args.kv_len = {49, 1}), "kv_len is 49", "48");
    EXPECT_BAD_CALL(args.kv_starts = args.q_starts, "kv_starts is given", "page_size", "kv_lens");
}

TEST_P(ForwardErrors, RingsAndQuantisedCaches) {
    start({.shape = {2, 4, 2, 10, 20, 64},
           .types = cache_of(OA_F8_E4M3, OA_Q8_0),
           .kv_len = 1000,
           .ring = true,
           .k_scales = Scales{}});
    EXPECT_BAD_CALL(args.kv_len = oa_optional_i32{}, "kv_len and kv_lens are missing", "ring");
    EXPECT_BAD_CALL(args.kv_len.value = OA_MAX_LENGTH + 1, "kv_len is 536870913");
    EXPECT_BAD_CALL(args.k_scale.dtype = OA_F16, "k_scale.dtype is f16", "f32");
    EXPECT_BAD_CALL(args.k_scale.rank = 1, "k_scale.rank is 1", "3");
    EXPECT_BAD_CALL(args.k_scale.shape[2] = 19, "k_scale.shape[2] is 19", "1 or", "20");
    EXPECT_BAD_CALL(args.k_scale.bytes--, "k_scale.bytes");
    EXPECT_BAD_CALL(args.k_scale.address = args.out.address, "out", "overlaps k_scale");
    EXPECT_BAD_CALL(args.v_scale = args.k_scale, "v_scale is given", "v is not f8_e4m3");
    EXPECT_BAD_CALL(args.k.address += 8, "k.address", "plan's alignment, 16");
    EXPECT_BAD_CALL(args.v.dtype = OA_Q4_0, "v.dtype is q4_0", "plan's v_dtype is q8_0");
    EXPECT_BAD_CALL(args.v.strides[3] = 1, "v.strides[3] is 1", "34");
    EXPECT_BAD_CALL(args.v.strides[2] = 67, "v.strides[2] is 67", "2");
    EXPECT_BAD_CALL(args.v.address++, "v.address", "2");
    EXPECT_BAD_CALL(args.v.bytes--, "5440 bytes", "v.bytes is 5439");
    EXPECT_BAD_CALL(args.lse.address = args.v.address + 5436, "lse", "overlaps v");
}

TEST_P(ForwardErrors, WorkspaceForParts) {
    start({.shape = {2, 4, 2, 10, 20, 64}, .kv_splits = 1});
    if (kernel.device.backend == OA_BACKEND_REFERENCE) {
        GTEST_SKIP() << "the reference does not divide keys";
    }
    EXPECT_BAD_CALL(args.kv_splits = 8, "workspace.bytes", "needs");
}

TEST_P(ForwardErrors, Workspace) {
    start();
    if (call->info.workspace_bytes == 0) {
        GTEST_SKIP() << "the call needs no workspace";
    }
    EXPECT_BAD_CALL(args.workspace.bytes--, "workspace.bytes", "needs");
    EXPECT_BAD_CALL(args.workspace.address += 4, "workspace.address", "16");
}

TEST_P(ForwardErrors, Targets) {
    start();
    const auto send_to = [&](oa_target target, oa_error *error) {
        return oa_forward(plan.get(), &args, &target, error);
    };
    const bool is_cuda = kernel.device.backend == OA_BACKEND_CUDA;
    const oa_target_kind foreign =
        is_cuda ? OA_TARGET_VULKAN_COMMAND_BUFFER : OA_TARGET_CUDA_STREAM;
    EXPECT_INVALID(send_to({foreign, nullptr}, &error), "target.kind");
    EXPECT_INVALID(send_to({OA_TARGET_RECORDING, nullptr}, &error), "recording is NULL");
    const Recording other = make_recording(require_device({.no_matrix_units = true}));
    EXPECT_INVALID(send_to(oa_recording_target(other.get()), &error), "another device");
}

TEST_P(ForwardErrors, NullsAndDescriptorSizes) {
    start();
    oa_call_info info = OA_CALL_INFO();
    EXPECT_INVALID(oa_forward(nullptr, &args, nullptr, &error), "plan is NULL");
    EXPECT_INVALID(oa_forward(plan.get(), nullptr, nullptr, &error), "args is NULL");
    EXPECT_INVALID(oa_forward_query(nullptr, &args, &info, &error), "plan is NULL");
    EXPECT_INVALID(oa_forward_query(plan.get(), &args, nullptr, &error), "info is NULL");
    EXPECT_BAD_CALL(args.size = 0, "args.size is 0");
    EXPECT_BAD_CALL(args.size = offsetof(oa_forward_args, out), "out is missing");
}

}  // namespace
}  // namespace oa_test
