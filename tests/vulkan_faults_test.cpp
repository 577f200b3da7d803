// Each Vulkan call fails in turn, and each allocation of a borrowed device and of its driver.
#include "support/refusal.hpp"
#include "support/scenarios.hpp"
#include "support/shim.hpp"

namespace oa_test {
namespace {

void discard_message(void * /*user*/, oa_log_level /*level*/, const char * /*message*/) {}

struct InjectedFailure {
    VkResult result;
    oa_status status;
};

constexpr InjectedFailure no_memory{VK_ERROR_OUT_OF_HOST_MEMORY, OA_ERROR_OUT_OF_HOST_MEMORY};
constexpr InjectedFailure no_device_memory{VK_ERROR_OUT_OF_DEVICE_MEMORY,
                                           OA_ERROR_OUT_OF_DEVICE_MEMORY};
constexpr InjectedFailure device_loss{VK_ERROR_DEVICE_LOST, OA_ERROR_DEVICE_LOST};

class VulkanFaults : public KernelTest {
protected:
    using Scenario = std::function<void(Trial &, const oa_allocator &)>;

    void SetUp() override {
        KernelTest::SetUp();
        if (IsSkipped() || HasFailure()) {
            return;
        }
        application.emplace(device());
        oa_vulkan_requirements_desc desc = application->requirements_desc();
        desc.statistics = true;
        application->merge(desc);
        application->create_device();
        shim.emplace(application->vk.get_instance_proc_addr);
        shim->reuses_pipelines = true;
    }

    static OwnedDevice borrowed(Trial &trial, const oa_vulkan_borrow_desc &handles,
                                const oa_device_desc &desc) {
        const oa_vulkan_borrow_desc shimmed = Shim::through(handles);
        OwnedDevice result;
        CREATE(result, oa_vulkan_borrow(&shimmed, &desc, &made, &error));
        return result;
    }

    // With a queue, and without the matrix kernel's tests.
    OwnedDevice portable(Trial &trial, const oa_allocator &allocator) const {
        return borrowed(trial, application->with_queue(),
                        OA_DEVICE_DESC(.no_matrix_units = true, .log = discard_message,
                                       .allocator = allocator));
    }

    void sweep_calls(InjectedFailure failure, const Scenario &scenario) {
        WatchedAllocator allocator;
        shim->failure = failure.result;
        const auto nothing_is_left = [&] {
            EXPECT_EQ(shim->live_objects, 0);
            EXPECT_EQ(allocator.live_bytes, 0U);
        };
        sweep(
            shim->fault, failure.status, [&](Trial &trial) { scenario(trial, allocator.handle); },
            nothing_is_left);
    }

    void sweep_everything(InjectedFailure lack_of_memory, const Scenario &scenario) {
        sweep_calls(lack_of_memory, scenario);
        sweep_calls(device_loss, scenario);
        sweep_allocations([&](Trial &trial, const oa_allocator &allocator) {
            EXPECT_EQ(shim->live_objects, 0);
            scenario(trial, allocator);
        });
    }

    std::optional<Application> application;
    std::optional<Shim> shim;
};
OA_INSTANTIATE(VulkanFaults, vulkan_devices());

TEST_P(VulkanFaults, InTheQuery) {
    const auto ask = [&](Trial &trial, const oa_allocator &allocator) {
        oa_vulkan_requirements_desc desc = Shim::through(application->requirements_desc());
        desc.statistics = true;
        desc.allocator = allocator;
        Requirements requirements;
        CREATE(requirements, oa_vulkan_requirements_create(&desc, &made, &error));
        VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
        STEP(oa_vulkan_requirements_merge(requirements.get(), &info, &error));
        EXPECT_EQ(info.enabledExtensionCount, application->create_info.enabledExtensionCount);
    };
    sweep_calls(no_memory, ask);
    sweep_allocations(ask);
}

TEST_P(VulkanFaults, InInference) {
    sweep_everything(no_device_memory, [&](Trial &trial, const oa_allocator &allocator) {
        run_inference(trial, portable(trial, allocator).get());
    });
}

TEST_P(VulkanFaults, InTraining) {
    sweep_everything(no_memory, [&](Trial &trial, const oa_allocator &allocator) {
        record_training(trial, portable(trial, allocator).get(), allocator, on_gpu());
    });
}

TEST_P(VulkanFaults, InAScoreExpressionAndItsCache) {
    Trial faultless;
    const OwnedDevice first = portable(faultless, {});
    try {
        plan_scored(faultless, first.get(), false);
    } catch (const std::runtime_error &failure) {
        if (std::strstr(failure.what(), "needs glslang") == nullptr || is_required(label(kernel))) {
            throw;
        }
        GTEST_SKIP() << failure.what();
    }
    const std::vector<uint8_t> blob = export_cache(faultless, first.get());
    sweep_allocations([&](Trial &trial, const oa_allocator &allocator) {
        trial.stops_at_failure = true;
        plan_scored(trial, portable(trial, allocator).get(), false);
    });
    sweep_allocations([&](Trial &trial, const oa_allocator &allocator) {
        const OwnedDevice device = borrowed(
            trial, application->with_queue(),
            OA_DEVICE_DESC(.no_matrix_units = true, .allocator = allocator, .cached_only = true));
        STEP(oa_cache_import(device.get(), blob.data(), blob.size(), nullptr, &error));
        plan_scored(trial, device.get(), false);
    });
}

// A failure that may pass must not be remembered as a verdict on the kernel.
TEST_P(VulkanFaults, InSettingUpTheMatrixKernel) {
    if (!open_device(kernel.device).offers("matrix")) {
        GTEST_SKIP() << "the device has no matrix kernel";
    }
    sweep_everything(no_memory, [&](Trial &trial, const oa_allocator &allocator) {
        const OwnedDevice device =
            borrowed(trial, application->without_queue(), OA_DEVICE_DESC(.allocator = allocator));
        const oa_vulkan_set_up_desc set_up =
            OA_VULKAN_SET_UP_DESC(.queue = application->queue(), .compute_dtype = OA_F16);
        STEP(oa_vulkan_set_up(device.get(), &set_up, &error));
        oa_plan_desc desc = Averages::plan_desc();
        desc.kernel = "matrix";
        Plan plan;
        CREATE(plan, oa_plan_create(device.get(), &desc, &made, &error));
    });
}

// What follows opening is the same as on a borrowed device.
TEST_P(VulkanFaults, InOpening) {
    if (kernel.device.index != 0) {
        GTEST_SKIP() << "the shim opens only the first device";
    }
    shim->reuses_pipelines = false;
    const auto open = [&](Trial &trial, const oa_allocator &allocator) {
        const oa_device_desc desc =
            OA_DEVICE_DESC(.validate = true, .log = discard_message, .allocator = allocator);
        OwnedDevice opened;
        trial.stops_at_failure = true;
        CREATE(opened, Shim::open(desc, &made, &error));
    };
    sweep_calls(no_memory, open);
    if (!on_gpu()) {  // whose driver takes a long time to open
        sweep_calls(device_loss, open);
    }
}

TEST_P(VulkanFaults, ALostDeviceRefusesEverything) {
    Trial trial;
    const OwnedDevice lost = portable(trial, {});
    oa_device *device = lost.get();
    const oa_plan_desc desc = Averages::plan_desc();
    const Plan plan = make_plan(device, desc);
    const Averages averages(trial, device);
    const Buffer scratch = make_buffer(device, 1 << 20);
    const Recording recording = make_recording(device);
    const oa_target recorded = oa_recording_target(recording.get());
    const Commands commands(application->vk);
    oa_forward_args args = averages.args();
    args.workspace = oa_buffer_workspace(scratch.get());

    shim->failure = VK_ERROR_DEVICE_LOST;
    shim->always_failing = "vkQueueSubmit";
#define EXPECT_LOST(call) EXPECT_REFUSAL(call, OA_ERROR_DEVICE_LOST, "lost")
    EXPECT_LOST(oa_forward(plan.get(), &args, nullptr, &error));
    shim->always_failing.clear();
    shim->calls.clear();

    uint32_t word = 0;
    oa_plan *no_plan = nullptr;
    oa_buffer *no_buffer = nullptr;
    oa_recording *no_recording = nullptr;
    oa_mask_converter *no_converter = nullptr;
    const oa_mask_converter_desc converter = OA_MASK_CONVERTER_DESC(.dtype = OA_BOOL);
    for (const oa_target *target : {&recorded, &commands.target, (const oa_target *)nullptr}) {
        EXPECT_LOST(oa_forward(plan.get(), &args, target, &error));
    }
    EXPECT_LOST(oa_plan_create(device, &desc, &no_plan, &error));
    EXPECT_LOST(oa_mask_converter_create(device, &converter, &no_converter, &error));
    EXPECT_LOST(oa_buffer_create(device, 0, &no_buffer, &error));
    EXPECT_LOST(oa_buffer_upload(scratch.get(), 0, &word, sizeof word, &error));
    EXPECT_LOST(oa_buffer_download(scratch.get(), 0, &word, sizeof word, &error));
    EXPECT_LOST(oa_recording_create(device, &no_recording, &error));
    EXPECT_LOST(oa_recording_run(recording.get(), nullptr, &error));
    EXPECT_LOST(oa_vulkan_set_up(device, nullptr, &error));
#undef EXPECT_LOST
    EXPECT_FALSE(export_cache(trial, device).empty());
    EXPECT_TRUE(shim->calls.empty()) << shim->calls.begin()->first << " reached the driver";
}

TEST_P(VulkanFaults, ADeviceThatCannotBeWaitedForIsLost) {
    Trial trial;
    const OwnedDevice device = portable(trial, {});
    const Buffer buffer = make_buffer(device.get(), 4);
    shim->always_failing = "vkWaitForFences";
    EXPECT_REFUSAL(oa_buffer_upload(buffer.get(), 0, "abc", 4, &error), OA_ERROR_DEVICE_LOST,
                   "vkWaitForFences");
}

TEST_P(VulkanFaults, APipelineThatTheDriverRejectsIsNamed) {
    Trial trial;
    const OwnedDevice device = portable(trial, {});
    shim->failure = VK_ERROR_UNKNOWN;
    shim->always_failing = "vkCreateComputePipelines";
    const oa_plan_desc desc = Averages::plan_desc();
    oa_plan *plan = nullptr;
    EXPECT_REFUSAL(oa_plan_create(device.get(), &desc, &plan, &error), OA_ERROR_COMPILE,
                   "rejected the shader portable");
}

// VkAllocationCallbacks that fail the driver's own allocations.
struct DriverMemory {
    Fault fault;
    std::map<void *, size_t> blocks;
    const VkAllocationCallbacks callbacks{this, allocate, reallocate, release};

    static VKAPI_ATTR void *VKAPI_CALL allocate(void *user, size_t bytes, size_t alignment,
                                                VkSystemAllocationScope /*scope*/) {
        auto &self = *static_cast<DriverMemory *>(user);
        if (self.fault.strikes()) {
            return nullptr;
        }
        EXPECT_LE(alignment, most_alignment);
        void *memory = operator new (bytes, std::align_val_t{most_alignment});
        self.blocks[memory] = bytes;
        return memory;
    }

    static VKAPI_ATTR void *VKAPI_CALL reallocate(void *user, void *old, size_t bytes,
                                                  size_t alignment, VkSystemAllocationScope scope) {
        void *memory = bytes != 0 ? allocate(user, bytes, alignment, scope) : nullptr;
        if (old != nullptr && memory != nullptr) {
            const size_t old_bytes = static_cast<DriverMemory *>(user)->blocks.at(old);
            std::memcpy(memory, old, std::min(bytes, old_bytes));
        }
        if (bytes == 0 || memory != nullptr) {
            release(user, old);
        }
        return memory;
    }

    static VKAPI_ATTR void VKAPI_CALL release(void *user, void *memory) {
        if (memory != nullptr) {
            EXPECT_EQ(static_cast<DriverMemory *>(user)->blocks.erase(memory), 1U);
            operator delete (memory, std::align_val_t{most_alignment});
        }
    }

    static constexpr size_t most_alignment = 4096;
};

TEST_P(VulkanFaults, InTheDriversOwnAllocations) {
    DriverMemory memory;
    oa_vulkan_borrow_desc handles = application->with_queue();
    handles.allocation_callbacks = &memory.callbacks;
    shim->reuses_pipelines = false;
    const auto scenario = [&](Trial &trial) {
        const OwnedDevice device = borrowed(trial, handles, OA_DEVICE_DESC());
        const Averages averages(trial, device.get());
        EXPECT_EQ(averages.download(trial, Averages::values).back(), Averages::tokens - 1);
    };
    const auto nothing_is_left = [&] {
        EXPECT_EQ(shim->live_objects, 0);
        EXPECT_EQ(memory.blocks.size(), 0U);
    };
    if (on_gpu()) {  // whose driver need not survive it, nor give back all before the device goes
        Trial faultless;
        scenario(faultless);
    } else {
        sweep(memory.fault, OA_ERROR_OUT_OF_HOST_MEMORY, scenario, nothing_is_left);
    }
    EXPECT_TRUE(shim->callback_users == std::set<const void *>{&memory});
    application->destroy_device();  // while the callbacks exist
}

}  // namespace
}  // namespace oa_test
