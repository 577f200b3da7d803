/* The programs that a device has compiled. */
#ifndef OA_PROGRAM_H
#define OA_PROGRAM_H

#include "backend.h"

/* Both need the device's compile lock. The first gives NULL if the device has no such program. */
const oa_program *oa_program_find(const oa_device *device, const oa_program *wanted);
oa_status oa_program_find_or_compile(oa_device *device, const oa_program *wanted,
                                     const oa_program **found, oa_error *error);

/* The same for the utility that `settings` pick. Takes the lock itself. */
oa_status oa_program_of_utility(oa_device *device, oa_settings settings, const oa_program **found,
                                oa_error *error);

#endif
