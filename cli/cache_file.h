/* --cache: a file that holds a cache blob. */
#ifndef CLI_CACHE_FILE_H
#define CLI_CACHE_FILE_H

#include "device.h"
#include "output_files.h"

#define CLI_CACHE_OPTION "--cache"
#define CLI_CACHE_HELP "use the tunings and kernels that `omniattn tune` saved here"

/* Does nothing without a path. It notes on standard error if no entry suits the device. */
oa_status cli_cache_import(const cli_device *device, const char *path, oa_error *error);

/* Replaces a prepared output with all that the device's cache holds. */
oa_status cli_cache_export(const cli_device *device, cli_output_file *output, oa_error *error);

#endif
