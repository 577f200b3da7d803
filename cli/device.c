#include "device.h"

#include <stdio.h>
#include <string.h>

#include "options.h"

oa_status cli_parse_device(const char *text, void *field, oa_error *error) {
    static const oa_backend backends[] = {OA_BACKEND_VULKAN, OA_BACKEND_CUDA, OA_BACKEND_REFERENCE};
    cli_device_choice *choice = field;
    const size_t length = strcspn(text, ":");
    for (size_t i = 0; i < CLI_COUNT(backends); i++) {
        const char *name = oa_backend_name(backends[i]);
        if (strlen(name) == length && strncmp(text, name, length) == 0) {
            choice->backend = backends[i];
            if (text[length] == '\0') {
                return OA_OK;
            }
            const int32_t last = backends[i] == OA_BACKEND_REFERENCE ? 0 : INT32_MAX;
            return cli_read_integers(text + length + 1, 1, 0, last, &choice->index, NULL, error);
        }
    }
    return CLI_BAD_INPUT(error, "expected vulkan[:N], cuda[:N] or reference");
}

const char *cli_level_name(oa_log_level level) {
    static const char *const names[] = {"info", "warning", "error"};
    return names[level];
}

static void log_everything(void *user, oa_log_level level, const char *message) {
    (void)user;
    if (level == OA_LOG_INFO) {
        fprintf(stderr, "omniattn: %s\n", message);
    } else {
        fprintf(stderr, "omniattn: %s: %s\n", cli_level_name(level), message);
    }
}

static void log_trouble(void *user, oa_log_level level, const char *message) {
    if (level != OA_LOG_INFO) {
        log_everything(user, level, message);
    }
}

oa_status cli_device_open(const cli_device_choice *choice, cli_device *device, oa_error *error) {
    const oa_log_fn to_stderr = choice->verbose ? log_everything : log_trouble;
    const oa_device_desc desc =
        OA_DEVICE_DESC(.backend = choice->backend, .index = choice->index,
                       .max_shared_bytes = choice->max_shared_bytes,
                       .log = choice->log ? choice->log : to_stderr, .log_user = choice->log_user);
    *device = (cli_device){.info = OA_DEVICE_INFO()};
    CLI_TRY(oa_device_open(&desc, &device->handle, error));
    CLI_TRY(oa_device_get_info(device->handle, &device->info, error));
    const char *backend = oa_backend_name(device->info.backend);
    if (device->info.backend == OA_BACKEND_REFERENCE) {
        snprintf(device->id, sizeof device->id, "%s", backend);
    } else {
        snprintf(device->id, sizeof device->id, "%s:%d", backend, device->info.index);
    }
    return OA_OK;
}

void cli_device_note_software(const cli_device *device) {
    if (device->info.is_software && device->info.backend != OA_BACKEND_REFERENCE) {
        fprintf(stderr, "omniattn: note: %s, %s, is a software device: it runs on the processor\n",
                device->id, device->info.name);
    }
}

void cli_device_print(const cli_device *device) {
    const oa_device_info *info = &device->info;
    printf("%-10s %s%s\n", device->id, info->name, info->is_software ? " (software)" : "");
    printf("%-10s driver:  %s\n", "", info->driver);
    if (info->memory_bytes > 0) {
        printf("%-10s memory:  %.1f GiB, and %u KiB shared by a workgroup\n", "",
               (double)info->memory_bytes / (1 << 30), info->shared_bytes / 1024);
    }
    printf("%-10s kernels:", "");
    for (int32_t i = 0; i < info->kernel_count; i++) {
        printf("%s %s", i > 0 ? "," : "", info->kernels[i]);
    }
    putchar('\n');
}

void cli_device_write_json(const cli_device *device, cli_json *json, const char *key) {
    const oa_device_info *info = &device->info;
    cli_json_begin_object(json, key);
    cli_json_text(json, "id", device->id);
    cli_json_text(json, "backend", oa_backend_name(info->backend));
    cli_json_integer(json, "index", info->index);
    cli_json_text(json, "name", info->name);
    cli_json_text(json, "driver", info->driver);
    cli_json_bool(json, "software", info->is_software);
    cli_json_integer(json, "memory_bytes", (int64_t)info->memory_bytes);
    cli_json_integer(json, "shared_bytes", info->shared_bytes);
    cli_json_begin_array(json, "kernels");
    for (int32_t i = 0; i < info->kernel_count; i++) {
        cli_json_text(json, NULL, info->kernels[i]);
    }
    cli_json_end_array(json);
    cli_json_end_object(json);
}
