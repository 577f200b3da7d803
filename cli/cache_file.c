#include "cache_file.h"

oa_status cli_cache_import(const cli_device *device, const char *path, oa_error *error) {
    cli_input_file file;
    oa_cache_info info = OA_CACHE_INFO();
    oa_status status = cli_input_read_cache(&file, CLI_CACHE_OPTION, path, error);
    if (status == OA_OK && path &&
        oa_cache_import(device->handle, file.bytes, file.size, &info, error) != OA_OK) {
        status = cli_add_context(error, "%s %s", CLI_CACHE_OPTION, path);
    }
    cli_input_release(&file);
    if (status == OA_OK && info.usable_entries == 0 && info.foreign_entries > 0) {
        fprintf(stderr, "omniattn: note: all of %s is for other devices or versions than %s's\n",
                path, device->id);
    }
    return status;
}

oa_status cli_cache_export(const cli_device *device, cli_output_file *output, oa_error *error) {
    size_t capacity = 0;
    CLI_TRY(oa_cache_export(device->handle, OA_CACHE_ALL, NULL, 0, &capacity, error));
    output->bytes = cli_allocate(capacity, 1, error);
    if (!output->bytes) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    CLI_TRY(oa_cache_export(device->handle, OA_CACHE_ALL, output->bytes, capacity, &output->size,
                            error));
    return cli_outputs_write(output, 1, error);
}
