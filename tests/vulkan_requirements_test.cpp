// The query before vkCreateDevice, and merging its answer into an application's chain.
#include "support/refusal.hpp"
#include "support/shim.hpp"

namespace oa_test {
namespace {

using NameSet = std::set<std::string>;

#define FEATURES(tag) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##tag

NameSet listed_by(const oa_vulkan_requirements *requirements, bool only_required = false) {
    oa_vulkan_requirements_info info = OA_VULKAN_REQUIREMENTS_INFO();
    MUST(oa_vulkan_requirements_get_info(requirements, &info, &error));
    std::vector<oa_vulkan_requirement> all(info.features, info.features + info.feature_count);
    all.insert(all.end(), info.extensions, info.extensions + info.extension_count);
    NameSet names;
    for (const oa_vulkan_requirement &entry : all) {
        EXPECT_STRNE(entry.purpose, "");
        if (entry.required || !only_required) {
            EXPECT_TRUE(names.insert(entry.name).second) << entry.name << " is listed twice";
        }
    }
    return names;
}

int64_t times_named(const VkDeviceCreateInfo &info, std::string_view extension) {
    const char *const *names = info.ppEnabledExtensionNames;
    return std::count(names, names + info.enabledExtensionCount, extension);
}

class VulkanRequirements : public KernelTest {
protected:
    // The validation layer judges the chain, and the kernels show that nothing was lost from it.
    void expect_a_complete_device(Application &application) const {
        application.create_device();
        const OwnedDevice borrowed = borrow(application.without_queue());
        oa_device_info info = OA_DEVICE_INFO();
        MUST(oa_device_get_info(borrowed.get(), &info, &error));
        EXPECT_EQ(info.kernel_count, open_device(kernel.device).info.kernel_count);
    }
};
OA_INSTANTIATE(VulkanRequirements, vulkan_devices());

TEST_P(VulkanRequirements, AreListedByName) {
    const Application application(device());
    oa_vulkan_requirements_desc desc = application.requirements_desc();
    const auto listed = [&] { return listed_by(make_requirements(desc).get()); };
    NameSet required = listed_by(make_requirements(desc).get(), true);
    const NameSet all = listed();
    if (open_device(kernel.device).offers("matrix")) {
        for (const char *name : {"VK_KHR_cooperative_matrix", "cooperativeMatrix", "shaderInt64"}) {
            EXPECT_TRUE(all.contains(name)) << name;
        }
    }
    EXPECT_FALSE(all.contains("pipelineExecutableInfo"));

    const char *const excluded[] = {"VK_KHR_swapchain", "VK_KHR_cooperative_matrix"};
    desc.excluded = excluded;
    desc.excluded_count = 2;
    const NameSet without_matrices = listed();
    EXPECT_FALSE(without_matrices.contains("cooperativeMatrix"));
    EXPECT_FALSE(without_matrices.contains("VK_NV_cooperative_matrix2"));
    desc.excluded_count = 0;
    desc.no_matrix_units = true;
    EXPECT_EQ(listed(), without_matrices);

    desc.required_only = true;
    EXPECT_EQ(listed(), required);
    required.erase("VK_KHR_portability_subset");
    EXPECT_EQ(required, (NameSet{"bufferDeviceAddress", "storageBuffer16BitAccess"}));
}

TEST_P(VulkanRequirements, FollowTheLowerOfTheTwoVersions) {
    const Application application(device());
    if (handles_of(device()).api_version < VK_API_VERSION_1_3) {
        GTEST_SKIP() << "the device has only Vulkan 1.2";
    }
    Shim shim(application.vk.get_instance_proc_addr);
    oa_vulkan_requirements_desc desc = Shim::through(application.requirements_desc());
    const auto expect_version = [&](uint32_t version) {
        const Requirements requirements = make_requirements(desc);
        oa_vulkan_requirements_info info = OA_VULKAN_REQUIREMENTS_INFO();
        MUST(oa_vulkan_requirements_get_info(requirements.get(), &info, &error));
        EXPECT_EQ(info.api_version, version);
        EXPECT_EQ(listed_by(requirements.get()).contains("VK_EXT_subgroup_size_control"),
                  version == VK_API_VERSION_1_2);
    };
    desc.api_version = VK_MAKE_API_VERSION(0, 1, 2, 198);
    expect_version(VK_API_VERSION_1_2);
    desc.api_version = VK_API_VERSION_1_4;
    expect_version(VK_API_VERSION_1_3);
    shim.device_version = VK_MAKE_API_VERSION(0, 1, 2, 283);
    expect_version(VK_API_VERSION_1_2);
}

TEST_P(VulkanRequirements, SayWhatIsWrongOrLacking) {
    const Application application(device());
    Shim shim(application.vk.get_instance_proc_addr);
    const oa_vulkan_requirements_desc good = Shim::through(application.requirements_desc());
    oa_vulkan_requirements_desc desc = good;
    const auto create = [&](oa_error *error) {
        auto *made = stale<oa_vulkan_requirements *>();
        const oa_status status = oa_vulkan_requirements_create(&desc, &made, error);
        EXPECT_EQ(made, nullptr);
        desc = good;
        return status;
    };
    desc.size = 0;
    EXPECT_INVALID(create(&error), "size");
    desc.get_instance_proc_addr = nullptr;
    EXPECT_INVALID(create(&error), "get_instance_proc_addr");
    desc.physical_device = VK_NULL_HANDLE;
    EXPECT_INVALID(create(&error), "physical_device");
    desc.api_version = VK_API_VERSION_1_1;
    EXPECT_INVALID(create(&error), "api_version", "1.1", "1.2");
    desc.excluded_count = 1;
    EXPECT_INVALID(create(&error), "excluded");
    const char *const required = "bufferDeviceAddress";
    desc.excluded = &required;
    desc.excluded_count = 1;
    EXPECT_INVALID(create(&error), "excluded", required);

    shim.lacks_16bit_storage = true;
    EXPECT_REFUSAL(create(&error), OA_ERROR_UNSUPPORTED, "storageBuffer16BitAccess");
    shim.device_version = VK_API_VERSION_1_1;
    EXPECT_REFUSAL(create(&error), OA_ERROR_UNSUPPORTED, "Vulkan 1.1");
    shim.missing_function = "vkGetPhysicalDeviceFeatures2";
    EXPECT_REFUSAL(create(&error), OA_ERROR_UNSUPPORTED, "vkGetPhysicalDeviceFeatures2");
}

TEST_P(VulkanRequirements, MergeIntoACopyOfEnabledFeatures) {
    // In read-only memory, so that a write would crash.
    static const VkPhysicalDeviceFeatures features{.robustBufferAccess = VK_TRUE};
    Application application(device());
    application.create_info.pEnabledFeatures = &features;
    application.merge();
    EXPECT_TRUE(application.create_info.pEnabledFeatures->robustBufferAccess);
    expect_a_complete_device(application);
}

TEST_P(VulkanRequirements, MergeIntoTheStructsOfCoreVersions) {
    const uint32_t version = handles_of(device()).api_version;
    Application application(device(), version);
    VkPhysicalDeviceVulkan13Features v13{FEATURES(VULKAN_1_3_FEATURES)};
    VkPhysicalDeviceVulkan12Features v12{FEATURES(VULKAN_1_2_FEATURES),
                                         version >= VK_API_VERSION_1_3 ? &v13 : nullptr};
    VkPhysicalDeviceVulkan11Features v11{FEATURES(VULKAN_1_1_FEATURES), &v12};
    VkPhysicalDeviceFeatures2 v10{FEATURES(FEATURES_2), &v11};
    v12.timelineSemaphore = VK_TRUE;
    application.create_info.pNext = &v10;
    const NameSet listed = listed_by(application.merge());
    EXPECT_EQ(application.create_info.pEnabledFeatures, nullptr);
    EXPECT_TRUE(v11.storageBuffer16BitAccess && v12.bufferDeviceAddress && v12.timelineSemaphore);
    EXPECT_EQ(v10.features.shaderInt64 != 0, listed.contains("shaderInt64"));
    EXPECT_FALSE(v10.features.robustBufferAccess || v12.shaderInt8);
    EXPECT_TRUE(v10.pNext == &v11 && v11.pNext == &v12);
    expect_a_complete_device(application);
}

// Beside these two, a struct of Vulkan 1.1's or 1.2's would break the rules.
TEST_P(VulkanRequirements, MergeAmongPromotedStructsAndOthers) {
    Application application(device());
    VkPhysicalDeviceBufferDeviceAddressFeatures address{FEATURES(BUFFER_DEVICE_ADDRESS_FEATURES)};
    VkPhysicalDeviceTimelineSemaphoreFeatures timeline{FEATURES(TIMELINE_SEMAPHORE_FEATURES),
                                                       &address, VK_TRUE};
    VkPhysicalDeviceMultiviewFeatures multiview{FEATURES(MULTIVIEW_FEATURES), &timeline, VK_TRUE};
    application.create_info.pNext = &multiview;
    application.merge();
    EXPECT_TRUE(address.bufferDeviceAddress && !address.bufferDeviceAddressCaptureReplay);
    EXPECT_TRUE(multiview.pNext == &timeline && timeline.pNext == &address && !address.pNext);
    expect_a_complete_device(application);
}

TEST_P(VulkanRequirements, MergeBesideVulkan14AndAStructOfTheFuture) {
    Application application(device());
    VkPhysicalDeviceVulkan12Features v12{FEATURES(VULKAN_1_2_FEATURES)};
    struct {
        int32_t type;
        void *next;
        VkBool32 feature;
    } future{1999999000, &v12};
    VkPhysicalDeviceVulkan14Features v14{FEATURES(VULKAN_1_4_FEATURES), &future};
    application.create_info.pNext = &v14;
    application.merge();
    EXPECT_TRUE(v12.bufferDeviceAddress);
    EXPECT_TRUE(v14.pNext == &future && future.next == &v12);
    EXPECT_FALSE(v14.globalPriorityQuery || future.feature);
}

TEST_P(VulkanRequirements, MergeNothingTwice) {
    Application application(device(), VK_API_VERSION_1_2);
    const char *const own[] = {"VK_KHR_storage_buffer_storage_class",
                               "VK_EXT_subgroup_size_control"};
    const bool has_both =
        listed_by(make_requirements(application.requirements_desc()).get()).contains(own[1]);
    application.create_info.ppEnabledExtensionNames = own;
    application.create_info.enabledExtensionCount = has_both ? 2 : 1;
    oa_vulkan_requirements *requirements = application.merge();
    const VkDeviceCreateInfo once = application.create_info;
    EXPECT_EQ(once.ppEnabledExtensionNames[0], own[0]);
    EXPECT_EQ(times_named(once, own[1]), has_both ? 1 : 0);

    // Another use of the same requirements leaves the first one's storage alone.
    VkDeviceCreateInfo other{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
    MUST(oa_vulkan_requirements_merge(requirements, &other, &error));
    MUST(oa_vulkan_requirements_merge(requirements, &application.create_info, &error));
    EXPECT_EQ(application.create_info.pNext, once.pNext);
    EXPECT_EQ(application.create_info.enabledExtensionCount, once.enabledExtensionCount);
    expect_a_complete_device(application);
}

TEST_P(VulkanRequirements, AddDeviceScopeToTheApplicationsMemoryModel) {
    Application application(device());
    oa_vulkan_requirements_desc desc = application.requirements_desc();
    if (!listed_by(make_requirements(desc).get()).contains("vulkanMemoryModel")) {
        GTEST_SKIP() << "the device has no memory model";
    }
    VkPhysicalDeviceVulkan12Features v12{FEATURES(VULKAN_1_2_FEATURES)};
    v12.vulkanMemoryModel = VK_TRUE;
    application.create_info.pNext = &v12;
    desc.required_only = true;
    application.merge(desc);
    EXPECT_TRUE(v12.vulkanMemoryModelDeviceScope && !v12.shaderFloat16);

    v12.vulkanMemoryModelDeviceScope = VK_FALSE;
    application.create_device();
    const oa_vulkan_borrow_desc borrowed = application.without_queue();
    oa_device *refused = nullptr;
    EXPECT_REFUSAL(oa_vulkan_borrow(&borrowed, nullptr, &refused, &error), OA_ERROR_UNSUPPORTED,
                   "vulkanMemoryModelDeviceScope");
}

TEST_P(VulkanRequirements, RefuseAChainThatCannotWorkAndLeaveItAlone) {
    const Application application(device(), VK_API_VERSION_1_2);
    const Requirements requirements = make_requirements(application.requirements_desc());
    VkPhysicalDeviceVulkan12Features v12{FEATURES(VULKAN_1_2_FEATURES)};
    const VkDeviceCreateInfo good{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .pNext = &v12};
    VkDeviceCreateInfo info = good;
    const auto merge = [&](oa_error *error) {
        const VkDeviceCreateInfo before = info;
        const oa_status status = oa_vulkan_requirements_merge(requirements.get(), &info, error);
        EXPECT_TRUE(info.pNext == before.pNext && !v12.bufferDeviceAddress);
        EXPECT_EQ(info.enabledExtensionCount, before.enabledExtensionCount);
        info = good;
        v12.pNext = nullptr;
        return status;
    };
    info.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO;
    EXPECT_INVALID(merge(&error), "sType");
    info.enabledExtensionCount = 1;
    EXPECT_INVALID(merge(&error), "ppEnabledExtensionNames");
    const char *const conflicting = VK_EXT_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME;
    info.ppEnabledExtensionNames = &conflicting;
    info.enabledExtensionCount = 1;
    EXPECT_INVALID(merge(&error), conflicting);

    VkPhysicalDeviceFeatures2 v10{FEATURES(FEATURES_2)};
    v12.pNext = &v10;
    info.pEnabledFeatures = &v10.features;
    EXPECT_INVALID(merge(&error), "pEnabledFeatures", "VkPhysicalDeviceFeatures2");
    VkPhysicalDeviceShaderFloat16Int8Features promoted{FEATURES(SHADER_FLOAT16_INT8_FEATURES)};
    v12.pNext = &promoted;
    EXPECT_INVALID(merge(&error), "shaderFloat16", "twice");
    VkPhysicalDeviceVulkan13Features v13{FEATURES(VULKAN_1_3_FEATURES)};
    v12.pNext = &v13;
    EXPECT_INVALID(merge(&error), "Vulkan13Features", "1.2");
    v12.pNext = &v12;
    EXPECT_INVALID(merge(&error), "pNext", "never ends");
    EXPECT_INVALID(oa_vulkan_requirements_merge(requirements.get(), nullptr, &error),
                   "create_info");
    EXPECT_INVALID(oa_vulkan_requirements_merge(nullptr, &info, &error), "requirements");
}

TEST_P(VulkanRequirements, IncludeThePortabilitySubsetOfADriverThatHasOne) {
    const char *const subset = "VK_KHR_portability_subset";
    Application application(device());
    Shim shim(application.vk.get_instance_proc_addr);
    shim.is_portability_driver = true;
    oa_vulkan_requirements_desc desc = Shim::through(application.requirements_desc());
    desc.required_only = true;
    EXPECT_TRUE(listed_by(application.merge(desc), true).contains(subset));
    EXPECT_EQ(times_named(application.create_info, subset), 1);
}

#undef FEATURES

}  // namespace
}  // namespace oa_test
