#include "scenarios.hpp"

namespace oa_test {
namespace {

constexpr size_t slot_elements = Averages::tokens * Averages::dim;
constexpr size_t slot_bytes = 2 * slot_elements;

bool is_at_or_before(void * /*user*/, int32_t /*batch*/, int32_t /*head*/, int32_t q, int32_t kv) {
    return kv <= q;
}

// With V as dO, key j gets the sum of i / (i + 1) over the rows from j.
void check_value_gradient(const std::vector<float> &dv) {
    double sum = 0;
    for (int64_t key = Averages::tokens - 1; key >= 0; key--) {
        sum += static_cast<double>(key) / static_cast<double>(key + 1);
        EXPECT_NEAR(dv[key * Averages::dim], sum, 0.02) << "key " << key;
    }
}

}  // namespace

Averages::Averages(Trial &trial, oa_device *device) {
    std::vector<float> rows(slot_elements);
    for (size_t i = 0; i < rows.size(); i++) {
        const size_t token = i / dim;
        rows[i] = static_cast<float>(token);
    }
    std::vector<uint8_t> bytes(slots * slot_bytes);
    STEP(oa_convert(&bytes[values * slot_bytes], OA_F16, rows.data(), OA_F32, rows.size(), &error));
    CREATE(buffer_, oa_buffer_create(device, bytes.size(), &made, &error));
    STEP(oa_buffer_upload(buffer_.get(), 0, bytes.data(), bytes.size(), &error));
}

oa_plan_desc Averages::plan_desc() {
    return OA_PLAN_DESC(.dtype = OA_F16, .q_heads = 1, .qk_dim = dim, .causal = true);
}

oa_range Averages::range(Slot slot) const {
    return {oa_buffer_range(buffer_.get()).address + slot * slot_bytes, slot_bytes};
}

oa_tensor Averages::tensor(Slot slot, int64_t rows) const {
    return oa_tensor_4d(range(slot), OA_F16, 1, 1, rows, dim);
}

oa_forward_args Averages::args(int64_t rows) const {
    return OA_FORWARD_ARGS(.q = tensor(zeros, rows), .k = tensor(zeros), .v = tensor(values),
                           .out = tensor(out, rows),
                           .lse = oa_tensor_3d(range(lse), OA_F32, 1, 1, rows));
}

oa_backward_args Averages::backward_args(const oa_forward_args *forward) const {
    return OA_BACKWARD_ARGS(.forward = forward, .dout = tensor(values), .dq = tensor(dq),
                            .dk = tensor(dk), .dv = tensor(dv));
}

std::vector<float> Averages::download(Trial &trial, Slot slot) const {
    std::vector<uint8_t> bytes(slot_bytes);
    std::vector<float> floats(slot_elements);
    STEP(oa_buffer_download(buffer_.get(), slot * slot_bytes, bytes.data(), slot_bytes, &error));
    STEP(oa_convert(floats.data(), OA_F32, bytes.data(), OA_F16, floats.size(), &error));
    return floats;
}

void Averages::check(Trial &trial, int64_t rows) const {
    const std::vector<float> output = download(trial, out);
    for (int64_t i = 0; i < rows * dim; i++) {
        const int64_t last_key = tokens - rows + i / dim;
        ASSERT_NEAR(output[i], 0.5 * static_cast<double>(last_key), 0.01) << "element " << i;
    }
    const std::vector<uint8_t> nans(slot_bytes, 0xFF);
    STEP(oa_buffer_upload(buffer_.get(), out * slot_bytes, nans.data(), slot_bytes, &error));
}

void run_inference(Trial &trial, oa_device *device) {
    const oa_plan_desc desc = Averages::plan_desc();
    Plan plan;
    CREATE(plan, oa_plan_create(device, &desc, &made, &error));
    const Averages averages(trial, device);
    oa_forward_args args = averages.args();
    STEP(oa_forward(plan.get(), &args, nullptr, &error));
    averages.check(trial);

    Recording recording;
    CREATE(recording, oa_recording_create(device, &made, &error));
    const oa_target target = oa_recording_target(recording.get());
    args = averages.args(1);
    for (const int32_t splits : {1, 3}) {  // the second outgrows the recording's workspace
        args.kv_splits = splits;
        STEP(oa_forward(plan.get(), &args, &target, &error));
    }
    double seconds = 0;
    STEP(oa_recording_run(recording.get(), &seconds, &error));
    averages.check(trial, 1);
}

void record_training(Trial &trial, oa_device *device, const oa_allocator &allocator, bool run) {
    constexpr int64_t tokens = Averages::tokens;
    oa_plan_desc desc = Averages::plan_desc();
    desc.mask = true;
    desc.passes = OA_PASS_PREFILL | OA_PASS_BACKWARD | OA_PASS_KV_APPEND | OA_PASS_MERGE;
    Plan plan;
    CREATE(plan, oa_plan_create(device, &desc, &made, &error));
    const Averages averages(trial, device);
    Recording recording;
    CREATE(recording, oa_recording_create(device, &made, &error));
    const oa_target target = oa_recording_target(recording.get());

    const oa_mask_desc mask_desc =
        OA_MASK_DESC(.q_len = tokens, .kv_len = tokens, .block_q = 8, .allocator = allocator);
    HostMask mask;
    Buffer uploaded;
    oa_mask_view view = OA_MASK_VIEW();
    CREATE(mask, oa_mask_from_callback(&mask_desc, is_at_or_before, nullptr, &made, &error));
    CREATE(uploaded, oa_mask_upload(mask.get(), plan.get(), &made, &view, &error));
    oa_forward_args forward = averages.args();
    forward.mask = &view;
    STEP(oa_forward(plan.get(), &forward, &target, &error));

    // An additive mask of zeros hides nothing.
    const oa_mask_converter_desc converter_desc =
        OA_MASK_CONVERTER_DESC(.dtype = OA_F16, .columns = true);
    std::unique_ptr<oa_mask_converter, Destroy<oa_mask_converter_destroy>> converter;
    CREATE(converter, oa_mask_converter_create(device, &converter_desc, &made, &error));
    oa_mask_convert_args convert =
        OA_MASK_CONVERT_ARGS(.q_len = tokens, .kv_len = tokens,
                             .source = oa_tensor_4d(averages.range(Averages::zeros), OA_F16, 1, 1,
                                                    tokens, tokens));
    uint64_t list_bytes = 0;
    Buffer lists;
    STEP(oa_mask_convert_query(converter.get(), &convert, &list_bytes, &error));
    CREATE(lists, oa_buffer_create(device, list_bytes, &made, &error));
    convert.memory = oa_buffer_range(lists.get());
    STEP(oa_mask_convert(converter.get(), &convert, &target, &view, &error));

    const oa_backward_args backward = averages.backward_args(&forward);
    STEP(oa_backward(plan.get(), &backward, &target, &error));
    const oa_partial part{forward.out, forward.lse};
    const oa_merge_args merge = OA_MERGE_ARGS(.parts = &part, .part_count = 1, .result = part);
    STEP(oa_merge(plan.get(), &merge, &target, &error));
    const oa_kv_append_args append =
        OA_KV_APPEND_ARGS(.new_k = forward.v, .k = averages.tensor(Averages::spare),
                          .kv_len = OA_GIVEN(tokens));
    STEP(oa_kv_append(plan.get(), &append, &target, &error));
    if (run) {
        STEP(oa_recording_run(recording.get(), nullptr, &error));
        averages.check(trial);
        check_value_gradient(averages.download(trial, Averages::dv));
        EXPECT_TRUE(averages.download(trial, Averages::spare) ==
                    averages.download(trial, Averages::values));
    }
}

std::vector<uint8_t> export_cache(Trial &trial, oa_device *device) {
    size_t bytes = 0;
    STEP(oa_cache_export(device, OA_CACHE_ALL, nullptr, 0, &bytes, &error));
    std::vector<uint8_t> blob(bytes);
    STEP(oa_cache_export(device, OA_CACHE_ALL, blob.data(), blob.size(), &bytes, &error));
    return blob;
}

void plan_scored(Trial &trial, oa_device *device, bool backward) {
    const Averages averages(trial, device);
    const auto table = [&](Averages::Slot slot) {
        return oa_tensor_1d(averages.range(slot), OA_F32, Averages::tokens);
    };
    const oa_expr_input input{.name = "table", .tensor = table(Averages::zeros)};
    oa_plan_desc desc = Averages::plan_desc();
    desc.score = "d = abs(q_pos - kv_pos); score + tanh(table[d]) * (d + 1)";
    desc.score_inputs = &input;
    desc.score_input_count = 1;
    desc.passes = OA_PASS_PREFILL;
    if (backward) {
        desc.passes |= OA_PASS_BACKWARD;
        desc.broadcast_atomics = true;
        desc.score_gradients = &input.name;
        desc.score_gradient_count = 1;
    }
    Plan plan;
    CREATE(plan, oa_plan_create(device, &desc, &made, &error));
    const std::vector<uint8_t> blob = export_cache(trial, device);
    STEP(oa_cache_import(device, blob.data(), blob.size(), nullptr, &error));
    EXPECT_TRUE(export_cache(trial, device) == blob);
    if (!backward) {
        return;
    }
    oa_forward_args forward = averages.args();
    forward.score_inputs = &input;
    forward.score_input_count = 1;
    STEP(oa_forward(plan.get(), &forward, nullptr, &error));
    const oa_score_gradient gradient{input.name, table(Averages::spare)};
    oa_backward_args args = averages.backward_args(&forward);
    args.score_gradients = &gradient;
    args.score_gradient_count = 1;
    STEP(oa_backward(plan.get(), &args, nullptr, &error));
    averages.check(trial);
    check_value_gradient(averages.download(trial, Averages::dv));
}

}  // namespace oa_test
