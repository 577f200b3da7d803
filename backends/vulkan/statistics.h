/* What the driver's compiler says about a pipeline: registers, spills and the like. */
#ifndef OA_VULKAN_STATISTICS_H
#define OA_VULKAN_STATISTICS_H

#include "pipeline.h"

/* Logs "pipeline SHADER: name=value; ..." for each executable, in the driver's own names. */
void oa_vk_log_statistics(const oa_device *device, const char *shader, VkPipeline pipeline);

#endif
