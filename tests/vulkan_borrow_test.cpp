// Devices that the application made, and lends to the library.
#include "support/refusal.hpp"
#include "support/scenarios.hpp"
#include "support/shim.hpp"

namespace oa_test {
namespace {

const Problem lent_problem{.shape = {2, 2, 1, 70, 150, 64}, .causal = true};

Plan prefill_plan(oa_device *device) {
    oa_plan_desc desc = plan_desc_of(lent_problem, nullptr);
    desc.passes = OA_PASS_PREFILL;
    return make_plan(device, desc);
}

Results run_lent_problem(oa_device *device) {
    const Plan plan = prefill_plan(device);
    return Call(device, plan.get(), lent_problem).run();
}

std::string why_passed_over(oa_device *device) {
    const Plan plan = prefill_plan(device);
    return query(plan.get(), lent_problem).passed_over;
}

void append_to_text(void *text, oa_log_level /*level*/, const char *message) {
    static_cast<std::string *>(text)->append(message).append("\n");
}

std::vector<std::string> optional_names(const Application &application) {
    const Requirements requirements = make_requirements(application.requirements_desc());
    oa_vulkan_requirements_info info = OA_VULKAN_REQUIREMENTS_INFO();
    MUST(oa_vulkan_requirements_get_info(requirements.get(), &info, &error));
    std::vector<std::string> names;
    for (size_t i = 0; i < info.extension_count + info.feature_count; i++) {
        const oa_vulkan_requirement &entry =
            i < info.extension_count ? info.extensions[i] : info.features[i - info.extension_count];
        if (!entry.required) {
            names.emplace_back(entry.name);
        }
    }
    return names;
}

class Borrowed : public KernelTest {
protected:
    Application &start(uint32_t api_version = VK_API_VERSION_1_3) {
        application.emplace(device(), api_version).merge();
        application->create_device();
        return *application;
    }

    [[nodiscard]] bool has_matrix_kernel() const {
        return open_device(kernel.device).offers("matrix");
    }

    std::optional<Application> application;
};
OA_INSTANTIATE(Borrowed, vulkan_devices());

TEST_P(Borrowed, FromVulkan12GivesTheMatrixBitsOfAnOpenedDevice) {
    const Results wanted = run_lent_problem(device());
    EXPECT_TRUE(within_bounds(lent_problem, wanted, expected(lent_problem)));
    const OwnedDevice borrowed = borrow(start(VK_API_VERSION_1_2).with_queue());
    EXPECT_EQ(why_passed_over(borrowed.get()), why_passed_over(device()));
    EXPECT_TRUE(same_bits(run_lent_problem(borrowed.get()), wanted));
    const oa_vulkan_handles handles = handles_of(borrowed.get());
    EXPECT_TRUE(handles.device == application->vk.device);
    EXPECT_TRUE(handles.queue == application->vk.queue);
    EXPECT_EQ(handles.api_version, VK_API_VERSION_1_2);
}

TEST_P(Borrowed, RunsEveryPassWithOnlyWhatIsRequired) {
    oa_vulkan_requirements_desc desc = application.emplace(device()).requirements_desc();
    desc.required_only = true;
    application->merge(desc);
    application->create_device();
    const OwnedDevice borrowed = borrow(application->with_queue());
    MUST(oa_vulkan_set_up(borrowed.get(), nullptr, &error));
    Trial trial;
    run_inference(trial, borrowed.get());
    record_training(trial, borrowed.get(), {}, on_gpu());

    const oa_plan_desc forced = plan_desc_of(lent_problem, "matrix");
    oa_plan *plan = nullptr;
    EXPECT_REFUSAL(oa_plan_create(borrowed.get(), &forced, &plan, &error), OA_ERROR_UNSUPPORTED,
                   "matrix", "does not enable VK_KHR_cooperative_matrix");
}

// At 1.2, where the list is longest.
TEST_P(Borrowed, KeepsOrNamesTheMatrixKernelWithoutEachOptionalPart) {
    application.emplace(device(), VK_API_VERSION_1_2);
    const Results wanted = expected(lent_problem);
    const std::set<std::string> needed = {"VK_KHR_cooperative_matrix",
                                          "cooperativeMatrix",
                                          "VK_EXT_subgroup_size_control",
                                          "computeFullSubgroups",
                                          "shaderFloat16",
                                          "shaderInt64",
                                          "vulkanMemoryModel",
                                          "vulkanMemoryModelDeviceScope"};
    for (const std::string &name : optional_names(*application)) {
        SCOPED_TRACE("without " + name);
        oa_vulkan_requirements_desc desc = application->requirements_desc();
        const char *excluded = name.c_str();
        desc.excluded = &excluded;
        desc.excluded_count = 1;
        application->destroy_device();
        application->merge(desc);
        application->create_device();
        std::string log;
        const oa_device_desc logging = OA_DEVICE_DESC(.log = append_to_text, .log_user = &log);
        const OwnedDevice borrowed = borrow(application->with_queue(), &logging);
        if (has_matrix_kernel() && needed.contains(name)) {
            const std::string words = "does not enable " + name + ";";
            const oa_plan_desc forced = plan_desc_of(lent_problem, "matrix");
            oa_plan *plan = nullptr;
            EXPECT_REFUSAL(oa_plan_create(borrowed.get(), &forced, &plan, &error),
                           OA_ERROR_UNSUPPORTED, words.c_str());
        } else if (has_matrix_kernel()) {
            // This runs the kernel, and says so only if its answer is right.
            const oa_vulkan_set_up_desc set_up = OA_VULKAN_SET_UP_DESC(.compute_dtype = OA_F16);
            MUST(oa_vulkan_set_up(borrowed.get(), &set_up, &error));
            EXPECT_NE(log.find("matrix: f16 uses"), std::string::npos) << log;
        }
        if (on_gpu()) {
            EXPECT_TRUE(within_bounds(lent_problem, run_lent_problem(borrowed.get()), wanted));
        }
    }
}

TEST_P(Borrowed, WithoutAQueueSubmitsOnlyInSetUpAndThenHasTheMatrixKernel) {
    const OwnedDevice loader =
        borrow(start(VK_API_VERSION_1_4).with_queue());  // only moves the test's tensors
    Shim shim(application->vk.get_instance_proc_addr);
    const OwnedDevice borrowed = borrow(Shim::through(application->without_queue()));
    const Plan early = prefill_plan(borrowed.get());
    Call early_call(loader.get(), early.get(), lent_problem);
    EXPECT_STREQ(early_call.info.kernel, "portable");
    if (has_matrix_kernel()) {
        EXPECT_NE(std::strstr(early_call.info.passed_over, "oa_vulkan_set_up"), nullptr);
    }
    const Buffer scratch = make_buffer(borrowed.get(), 1 << 20);
    uint32_t word = 0;
#define EXPECT_NO_QUEUE(call) EXPECT_REFUSAL(call, OA_ERROR_UNSUPPORTED, "no own queue")
    EXPECT_NO_QUEUE(oa_forward(early.get(), &early_call.args, nullptr, &error));
    EXPECT_NO_QUEUE(oa_buffer_upload(scratch.get(), 0, &word, sizeof word, &error));
    EXPECT_INVALID(oa_vulkan_set_up(borrowed.get(), nullptr, &error), "queue.handle");
    EXPECT_EQ(shim.calls["vkQueueSubmit"], 0);

    const int64_t objects = shim.live_objects;
    const oa_vulkan_set_up_desc set_up = OA_VULKAN_SET_UP_DESC(.queue = application->queue());
    MUST(oa_vulkan_set_up(borrowed.get(), &set_up, &error));
    EXPECT_EQ(shim.calls["vkQueueSubmit"] > 0, has_matrix_kernel());
    EXPECT_EQ(shim.live_objects, objects);
    shim.calls.clear();
    MUST(oa_vulkan_set_up(borrowed.get(), &set_up, &error));
    EXPECT_NO_QUEUE(oa_buffer_download(scratch.get(), 0, &word, sizeof word, &error));
#undef EXPECT_NO_QUEUE

    // Decode has tests of its own, and must take what it takes on an opened device.
    Problem decode{.shape = {1, 2, 1, 1, 150, 64}};
    for (const oa_dtype dtype : {OA_F16, OA_BF16}) {
        decode.types = {dtype};
        oa_plan_desc desc = plan_desc_of(decode, nullptr);
        desc.passes = OA_PASS_DECODE;
        const Plan here = make_plan(borrowed.get(), desc);
        const Plan opened = make_plan(device(), desc);
        EXPECT_STREQ(query(here.get(), decode).kernel_settings,
                     query(opened.get(), decode).kernel_settings);
    }
    const Plan plan = prefill_plan(borrowed.get());
    Call call(loader.get(), plan.get(), lent_problem);
    call.args.workspace = oa_buffer_workspace(scratch.get());
    Commands commands(application->vk);
    call.send(&commands.target);
    commands.run();
    EXPECT_TRUE(same_bits(call.collect(), run_lent_problem(device())));
    EXPECT_EQ(shim.calls["vkQueueSubmit"], 0);
}

TEST_P(Borrowed, TakesAnyNumberOfFramesInFlightOnOneWorkspace) {
    const oa_device_desc desc = OA_DEVICE_DESC(.no_matrix_units = true);
    const OwnedDevice borrowed = borrow(start().with_queue(), &desc);
    const Plan plan = prefill_plan(borrowed.get());
    const Buffer scratch = make_buffer(borrowed.get(), 1 << 20);
    const auto problem_of = [](size_t frame) {
        return Problem{.shape = {1, 2, 1, 20 + static_cast<int64_t>(frame), 60, 64},
                       .causal = true,
                       .seed = frame};
    };
    std::vector<std::unique_ptr<Call>> calls;
    std::vector<std::unique_ptr<Commands>> frames;
    for (size_t frame = 0; frame < 9; frame++) {
        calls.push_back(std::make_unique<Call>(borrowed.get(), plan.get(), problem_of(frame)));
        calls.back()->args.workspace = oa_buffer_workspace(scratch.get());
    }
    for (const auto &call : calls) {
        frames.push_back(std::make_unique<Commands>(application->vk));
        call->send(&frames.back()->target);
        frames.back()->submit();
    }
    for (size_t frame = 0; frame < calls.size(); frame++) {
        const Problem problem = problem_of(frame);
        EXPECT_TRUE(within_bounds(problem, calls[frame]->collect(), expected(problem)));
    }
}

// A software device takes 25 s to run them all, so it submits only some of what it records.
TEST_P(Borrowed, KeepsMemoryFlatOverAHundredThousandCalls) {
    application.emplace(device(), VK_API_VERSION_1_3, false).merge();
    application->create_device();
    WatchedAllocator allocator;
    const oa_device_desc desc =
        OA_DEVICE_DESC(.no_matrix_units = true, .allocator = allocator.handle);
    const OwnedDevice borrowed = borrow(application->with_queue(), &desc);
    Trial trial;
    const Averages averages(trial, borrowed.get());
    oa_plan_desc plan_desc = Averages::plan_desc();
    plan_desc.passes = OA_PASS_DECODE;
    const Buffer scratch = make_buffer(borrowed.get(), 1 << 20);
    oa_forward_args args = averages.args(1);
    args.workspace = oa_buffer_workspace(scratch.get());
    Commands commands(application->vk);
    expect_flat_memory(allocator, [&](int64_t frame) {
        const Plan plan = make_plan(borrowed.get(), plan_desc);
        commands.restart();
        for (int64_t call = 0; call < calls_in_a_frame; call++) {
            MUST(oa_forward(plan.get(), &args, &commands.target, &error));
        }
        if (!rationed || frame % 25 == 0) {
            commands.run();
            averages.check(trial, 1);
        }
    });
}

TEST_P(Borrowed, HoldsASharedQueuesLockOnlyToSubmit) {
    int depth = 0;
    oa_vulkan_borrow_desc handles = Shim::through(start().with_queue());
    handles.queue.lock = [](void *user) { ++*static_cast<int *>(user); };
    handles.queue.unlock = [](void *user) { --*static_cast<int *>(user); };
    handles.queue.user = &depth;
    Shim shim(application->vk.get_instance_proc_addr);
    shim.before_call = [&](const std::string &name) {
        EXPECT_EQ(depth, name == "vkQueueSubmit" ? 1 : 0) << name;
    };
    const OwnedDevice borrowed = borrow(handles);
    const Buffer buffer = make_buffer(borrowed.get(), 4);
    MUST(oa_buffer_upload(buffer.get(), 0, "abc", 4, &error));
    shim.always_failing = "vkQueueSubmit";
    EXPECT_REFUSAL(oa_buffer_upload(buffer.get(), 0, "abc", 4, &error), OA_ERROR_OUT_OF_HOST_MEMORY,
                   "vkQueueSubmit");
    EXPECT_EQ(shim.calls["vkQueueSubmit"], 2);
    EXPECT_EQ(depth, 0);
}

TEST_P(Borrowed, UsesThePipelineCacheAndLabelsOnlyWhenGivenThem) {
    const oa_vulkan_handles &vk = start().vk;
    const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    VkPipelineCache cache = VK_NULL_HANDLE;
    must(VK(CreatePipelineCache)(vk.device, &info, nullptr, &cache));
    Shim shim(vk.get_instance_proc_addr);
    shim.reuses_pipelines = true;
    Trial trial;
    const oa_device_desc desc = OA_DEVICE_DESC(.no_matrix_units = true);
    oa_vulkan_borrow_desc handles = Shim::through(application->with_queue());
    handles.pipeline_cache = cache;
    // The labelled submit fails, which saves compiling what it would run.
    shim.before_call = [&](const std::string &) {
        shim.always_failing = shim.labels.empty() ? "" : "vkQueueSubmit";
    };
    EXPECT_THROW(record_training(trial, borrow(handles, &desc).get(), {}, true),
                 std::runtime_error);
    EXPECT_TRUE(shim.pipeline_caches == std::set{cache});
    EXPECT_EQ(shim.labels, (std::vector<std::string>{"oa_forward", "end", "oa_mask_convert", "end",
                                                     "oa_backward", "end", "oa_merge", "end",
                                                     "oa_kv_append", "end"}));
    for (const char *name : {"omniattn portable", "omniattn buffer", "omniattn staging"}) {
        EXPECT_GT(std::count(shim.names.begin(), shim.names.end(), name), 0) << name;
    }

    shim.calls.clear();
    shim.labels.clear();
    handles.debug_utils = false;
    run_inference(trial, borrow(handles, &desc).get());
    for (const auto &[name, count] : shim.calls) {
        EXPECT_EQ(name.find("DebugUtils"), std::string::npos);
        EXPECT_TRUE(name != "vkDestroyDevice" && name != "vkDestroyInstance");
    }
    VK(DestroyPipelineCache)(vk.device, cache, nullptr);
}

TEST_P(Borrowed, RefusesBadDescriptorsByName) {
    const oa_vulkan_borrow_desc good = Shim::through(start().with_queue());
    Shim shim(application->vk.get_instance_proc_addr);
    oa_vulkan_borrow_desc handles = good;
    oa_device_desc desc = OA_DEVICE_DESC();
    const auto try_borrow = [&](oa_error *error) {
        auto *made = stale<oa_device *>();
        const oa_status status = oa_vulkan_borrow(&handles, &desc, &made, error);
        EXPECT_EQ(made, nullptr);
        handles = good;
        desc = OA_DEVICE_DESC();
        return status;
    };
    handles.instance = VK_NULL_HANDLE;
    EXPECT_INVALID(try_borrow(&error), "instance");
    handles.device = VK_NULL_HANDLE;
    EXPECT_INVALID(try_borrow(&error), "device");
    handles.create_info = nullptr;
    EXPECT_INVALID(try_borrow(&error), "create_info");
    handles.api_version = 0;
    EXPECT_INVALID(try_borrow(&error), "api_version");
    handles.queue.family = 77;
    EXPECT_INVALID(try_borrow(&error), "queue.family", "77");
    handles.queue = {.family = 1};
    EXPECT_INVALID(try_borrow(&error), "queue.handle");
    handles.queue.lock = [](void *) {};
    EXPECT_INVALID(try_borrow(&error), "queue.unlock");
    const VkAllocationCallbacks no_functions{};
    handles.allocation_callbacks = &no_functions;
    EXPECT_INVALID(try_borrow(&error), "allocation_callbacks");
    desc.validate = true;
    EXPECT_INVALID(try_borrow(&error), "validate");
    desc.backend = OA_BACKEND_CUDA;
    EXPECT_INVALID(try_borrow(&error), "backend");
    const VkDeviceCreateInfo bare{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
    handles.create_info = &bare;
    EXPECT_REFUSAL(try_borrow(&error), OA_ERROR_UNSUPPORTED, "bufferDeviceAddress");
    shim.missing_function = "vkCmdBeginDebugUtilsLabelEXT";
    EXPECT_INVALID(try_borrow(&error), "debug_utils");
    shim.missing_function = "vkDestroyFence";
    EXPECT_REFUSAL(try_borrow(&error), OA_ERROR_UNSUPPORTED, "vkDestroyFence");

    oa_vulkan_set_up_desc set_up = OA_VULKAN_SET_UP_DESC(.queue = application->queue());
    EXPECT_INVALID(oa_vulkan_set_up(device(), &set_up, &error), "own queue");
    EXPECT_INVALID(oa_vulkan_set_up(reference_device(), &set_up, &error), "reference");
    set_up.compute_dtype = OA_Q8_0;
    EXPECT_INVALID(oa_vulkan_set_up(device(), &set_up, &error), "compute_dtype", "q8_0");
}

// Like MoltenVK: hidden unless the instance asks for such drivers, and with a subset to enable.
OA_SUITE(PortabilityDriver, vulkan_devices());

TEST_P(PortabilityDriver, OpensAndRuns) {
    Shim shim(handles_of(device()).get_instance_proc_addr);
    shim.is_portability_driver = true;
    shim.device_version = VK_API_VERSION_1_2;
    oa_device *opened = nullptr;
    MUST(Shim::open(OA_DEVICE_DESC(.no_matrix_units = true), &opened, &error));
    EXPECT_EQ(shim.calls["vkCreateDevice"], 1);
    Trial trial;
    run_inference(trial, OwnedDevice(opened).get());
}

}  // namespace
}  // namespace oa_test
