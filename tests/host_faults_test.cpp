// Each host allocation fails in turn: in masks, and on the devices that the library opens.
#include "support/fixture.hpp"
#include "support/owned_device.hpp"
#include "support/scenarios.hpp"

namespace oa_test {
namespace {

std::vector<uint8_t> saved_form_of(const oa_mask *mask) {
    size_t bytes = 0;
    MUST(oa_mask_save(mask, nullptr, 0, &bytes, &error));
    std::vector<uint8_t> saved(bytes);
    MUST(oa_mask_save(mask, saved.data(), saved.size(), &bytes, &error));
    return saved;
}

using MaskMaker = std::function<oa_status(const oa_allocator &, oa_mask **, oa_error *)>;

// At the second attempt, the mask must be the one that malloc gives.
void sweep_mask(const MaskMaker &make) {
    oa_mask *plain = nullptr;
    MUST(make({}, &plain, &error));
    const std::vector<uint8_t> wanted = saved_form_of(HostMask(plain).get());
    sweep_allocations([&](Trial &trial, const oa_allocator &allocator) {
        HostMask mask;
        CREATE(mask, make(allocator, &made, &error));
        std::vector<uint8_t> saved(wanted.size());
        size_t bytes = 0;
        STEP(oa_mask_save(mask.get(), saved.data(), saved.size(), &bytes, &error));
        EXPECT_TRUE(saved == wanted);
    });
}

// Enough blocks and distinct tiles for every array and table to grow.
constexpr int64_t fault_side = 150;

oa_mask_desc fault_desc(const oa_allocator &allocator) {
    return OA_MASK_DESC(.q_len = fault_side, .kv_len = fault_side, .block_q = 16, .block_kv = 16,
                        .allocator = allocator);
}

bool in_ragged_band(void * /*user*/, int32_t /*batch*/, int32_t /*head*/, int32_t q, int32_t kv) {
    return kv < 32 || (kv < q + 40 && (q * 31 + kv * 17 + q * kv) % 7 < 3);
}

HostMask ragged_band(int32_t block) {
    oa_mask_desc desc = fault_desc({});
    desc.block_q = block;
    oa_mask *mask = nullptr;
    MUST(oa_mask_from_callback(&desc, in_ragged_band, nullptr, &mask, &error));
    return HostMask(mask);
}

template <typename Element>
oa_range range_over(const std::vector<Element> &values) {
    return oa_host_range(values.data(), values.size() * sizeof(Element));
}

// `arguments` follow the descriptor or precede the options, which these supply.
template <typename Builder, typename... Arguments>
void sweep_builder(Builder build, Arguments... arguments) {
    sweep_mask([&](const oa_allocator &allocator, oa_mask **mask, oa_error *error) {
        const oa_mask_desc desc = fault_desc(allocator);
        return build(&desc, arguments..., mask, error);
    });
}

template <typename Operation, typename... Arguments>
void sweep_operation(Operation operate, Arguments... arguments) {
    sweep_mask([&](const oa_allocator &allocator, oa_mask **mask, oa_error *error) {
        const oa_mask_options options =
            OA_MASK_OPTIONS(.block_q = 32, .block_kv = 8, .allocator = allocator);
        return operate(arguments..., &options, mask, error);
    });
}

TEST(MaskFaults, InBuildersFromElements) {
    std::vector<uint8_t> elements(fault_side * fault_side);
    for (int32_t i = 0; i < fault_side * fault_side; i++) {
        elements[i] = in_ragged_band(nullptr, 0, 0, i / fault_side, i % fault_side);
    }
    const oa_tensor dense =
        oa_tensor_4d(range_over(elements), OA_BOOL, 1, 1, fault_side, fault_side);
    sweep_builder(oa_mask_from_dense, &dense);
    sweep_builder(oa_mask_from_callback, in_ragged_band, nullptr);

    const std::vector<int32_t> counts(10, 1);
    const std::vector<int32_t> diagonal = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    const std::vector<int32_t> next = {1, 2, 3, 4, 5, 6, 7, 8, 0, 0};
    const oa_mask_block_lists lists =
        OA_MASK_BLOCK_LISTS(.kv_num_blocks = oa_tensor_3d(range_over(counts), OA_I32, 1, 1, 10),
                            .kv_indices = oa_tensor_4d(range_over(diagonal), OA_I32, 1, 1, 10, 1),
                            .full_kv_num_blocks =
                                oa_tensor_3d(range_over(counts), OA_I32, 1, 1, 10),
                            .full_kv_indices = oa_tensor_4d(range_over(next), OA_I32, 1, 1, 10, 1),
                            .visible = in_ragged_band);
    sweep_builder(oa_mask_from_block_lists, &lists);
}

TEST(MaskFaults, InBuildersFromRanges) {
    std::vector<int32_t> ends;
    for (int32_t row = 0; row < fault_side; row++) {
        ends.insert(ends.end(), {0, row % 23, row / 2, row + 9});
    }
    const oa_tensor ranges = oa_tensor_4d(range_over(ends), OA_I32, 1, 1, fault_side, 4);
    sweep_builder(oa_mask_from_ranges, &ranges);

    const std::vector<int32_t> lengths = {50, 0, 13, 80};
    const oa_tensor documents = oa_tensor_1d(range_over(lengths), OA_I32, 4);
    const oa_tensor prefix = oa_tensor_1d(range_over(lengths), OA_I32, 1);
    sweep_builder(oa_mask_from_documents, &documents, true);
    sweep_builder(oa_mask_from_prefix_lm, &prefix);

    const oa_mask_neighborhood grid =
        OA_MASK_NEIGHBORHOOD(.rank = 2, .shape = {10, 15}, .window = {3, 5}, .dilation = {1, 2});
    sweep_builder(oa_mask_from_neighborhood, &grid);
}

TEST(MaskFaults, InBuildersFromExpressions) {
    std::vector<int32_t> ids(fault_side);
    for (size_t i = 0; i < ids.size(); i++) {
        ids[i] = static_cast<int32_t>(i / 37);
    }
    const oa_expr_input inputs[] = {
        {.name = "doc", .tensor = oa_tensor_1d(range_over(ids), OA_I32, fault_side)},
        {.name = "width", .scalar_dtype = OA_I32, .scalar = 40}};
    for (const char *text : {"d = q_pos - kv_pos; d >= 0 && d < width",
                             "doc[q] == doc[kv] && (kv <= q || sin(float(q * kv)) > 0.5)"}) {
        sweep_builder(oa_mask_from_expr, text, &inputs[0], size_t{2});
    }
}

TEST(MaskFaults, InOperations) {
    const HostMask first = ragged_band(16);
    const HostMask second = ragged_band(24);
    sweep_operation(oa_mask_and, first.get(), second.get());
    sweep_operation(oa_mask_or, first.get(), second.get());
    sweep_operation(oa_mask_not, first.get());
    sweep_operation(oa_mask_crop, first.get(), 5, 100, 21, 90);
    sweep_operation(oa_mask_reblock, first.get());
    const std::vector<uint8_t> saved = saved_form_of(first.get());
    sweep_operation(oa_mask_load, saved.data(), saved.size());
}

TEST(MaskFaults, InPacking) {
    oa_plan_desc plan_desc = Averages::plan_desc();
    plan_desc.mask = true;
    plan_desc.mask_block_q = 32;
    plan_desc.passes = OA_PASS_BACKWARD;
    const Plan plan = make_plan(reference_device(), plan_desc);
    size_t bytes = 0;
    std::vector<uint8_t> wanted(1 << 16);
    MUST(oa_mask_pack(ragged_band(16).get(), plan.get(), wanted.data(), wanted.size(), &bytes,
                      &error));
    sweep_allocations([&](Trial &trial, const oa_allocator &allocator) {
        const oa_mask_desc desc = fault_desc(allocator);
        HostMask mask;
        CREATE(mask, oa_mask_from_callback(&desc, in_ragged_band, nullptr, &made, &error));
        std::vector<uint8_t> packed(wanted.size());
        STEP(oa_mask_pack(mask.get(), plan.get(), nullptr, 0, &bytes, &error));
        STEP(oa_mask_pack(mask.get(), plan.get(), packed.data(), packed.size(), &bytes, &error));
        EXPECT_TRUE(packed == wanted);
    });
}

class HostFaults : public KernelTest {
protected:
    OwnedDevice open(Trial &trial, const oa_allocator &allocator) const {
        const oa_device_desc desc =
            OA_DEVICE_DESC(.backend = kernel.device.backend, .index = kernel.device.index,
                           .allocator = allocator);
        OwnedDevice opened;
        CREATE(opened, oa_device_open(&desc, &made, &error));
        return opened;
    }
};
OA_INSTANTIATE(HostFaults, one_per_device());

TEST_P(HostFaults, InOpening) {
    sweep_allocations([&](Trial &trial, const oa_allocator &allocator) {
        trial.stops_at_failure = true;
        open(trial, allocator);
    });
}

// Vulkan's are in vulkan_faults_test.cpp, where pipelines outlast their device.
std::vector<Kernel> devices_but_vulkan() {
    std::vector<Kernel> kernels = one_per_device();
    std::erase_if(kernels, [](const Kernel &k) { return k.device.backend == OA_BACKEND_VULKAN; });
    return kernels;
}

class HostFaultsInUse : public HostFaults {
protected:
    // Each run starts from the blob of one without faults, and so compiles nothing.
    void sweep_from_a_blob(
        const std::function<void(Trial &, oa_device *, const oa_allocator &)> &use) {
        Trial faultless;
        const OwnedDevice first = open(faultless, {});
        use(faultless, first.get(), {});
        const std::vector<uint8_t> blob = export_cache(faultless, first.get());
        sweep_allocations([&](Trial &trial, const oa_allocator &allocator) {
            const OwnedDevice opened = open(trial, allocator);
            STEP(oa_cache_import(opened.get(), blob.data(), blob.size(), nullptr, &error));
            use(trial, opened.get(), allocator);
        });
    }
};
OA_INSTANTIATE(HostFaultsInUse, devices_but_vulkan());

TEST_P(HostFaultsInUse, ForInference) {
    sweep_from_a_blob([](Trial &trial, oa_device *opened, const oa_allocator &) {
        run_inference(trial, opened);
    });
}

TEST_P(HostFaultsInUse, ForTraining) {
    sweep_from_a_blob([](Trial &trial, oa_device *opened, const oa_allocator &allocator) {
        record_training(trial, opened, allocator, true);
    });
}

TEST_P(HostFaultsInUse, OfAScoreExpression) {
    sweep_from_a_blob([](Trial &trial, oa_device *opened, const oa_allocator &) {
        plan_scored(trial, opened, true);
    });
}

TEST_P(HostFaultsInUse, OfTheCompiler) {
    sweep_allocations([&](Trial &trial, const oa_allocator &allocator) {
        trial.stops_at_failure = true;
        plan_scored(trial, open(trial, allocator).get(), false);
    });
}

}  // namespace
}  // namespace oa_test
