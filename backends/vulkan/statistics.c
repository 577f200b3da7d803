#include "statistics.h"

#include <stdio.h>

enum { MAX_STATISTICS = 64 };

static double value_of(const VkPipelineExecutableStatisticKHR *statistic) {
    switch (statistic->format) {
        case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR:
            return statistic->value.b32;
        case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR:
            return (double)statistic->value.i64;
        case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR:
            return (double)statistic->value.u64;
        default:
            return statistic->value.f64;
    }
}

static void log_executable(const oa_device *device, const char *shader,
                           const VkPipelineExecutableInfoKHR *executable,
                           VkPipelineExecutableStatisticKHR *statistics) {
    const oa_vk_device *vk = oa_vk(device);
    uint32_t count = MAX_STATISTICS;
    for (uint32_t i = 0; i < count; i++) {
        statistics[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    }
    if (vk->call.GetPipelineExecutableStatisticsKHR(vk->handle, executable, &count, statistics) <
        0) {
        return;
    }
    char text[2048] = "";
    size_t used = 0;
    for (uint32_t i = 0; i < count && used < sizeof text; i++) {
        const int written =
            snprintf(text + used, sizeof text - used, "%s%s=%.15g", i > 0 ? "; " : "",
                     statistics[i].name, value_of(&statistics[i]));
        used += written > 0 ? (size_t)written : 0;
    }
    oa_log(device, OA_LOG_INFO, "pipeline %s: %s", shader, text);
}

void oa_vk_log_statistics(const oa_device *device, const char *shader, VkPipeline pipeline) {
    const oa_vk_device *vk = oa_vk(device);
    const VkPipelineInfoKHR info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR,
                                    .pipeline = pipeline};
    uint32_t count = 0;
    if (vk->call.GetPipelineExecutablePropertiesKHR(vk->handle, &info, &count, NULL) < 0) {
        return;
    }
    VkPipelineExecutableStatisticKHR *statistics =
        oa_allocate(&device->desc.allocator, MAX_STATISTICS, sizeof *statistics);
    for (uint32_t i = 0; i < count && statistics != NULL; i++) {
        const VkPipelineExecutableInfoKHR executable = {
            .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
            .pipeline = pipeline,
            .executableIndex = i};
        log_executable(device, shader, &executable, statistics);
    }
    oa_release(statistics);
}
