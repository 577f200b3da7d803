/* The instance of a device that the library opens itself. */
#ifndef OA_VULKAN_INSTANCE_H
#define OA_VULKAN_INSTANCE_H

#include "device.h"

/* Creates the instance, loads its functions and picks the physical device that desc.index names. */
oa_status oa_vk_instance_create(oa_device *device, oa_error *error);
void oa_vk_instance_destroy(oa_vk_device *vk);

#endif
