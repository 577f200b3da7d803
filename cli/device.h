/* Choosing, opening and describing the device of a subcommand. */
#ifndef CLI_DEVICE_H
#define CLI_DEVICE_H

#include "failure.h"
#include "json.h"

/* All zero means the best GPU. */
typedef struct cli_device_choice {
    oa_backend backend;
    int32_t index;
    uint32_t max_shared_bytes; /* 0 for all that the device has */
    bool verbose;              /* shows the whole device log, not only warnings and errors */
    oa_log_fn log;             /* gets the whole log, in place of standard error */
    void *log_user;
} cli_device_choice;

typedef struct cli_device {
    oa_device *handle; /* for oa_device_close(), even after a failure */
    oa_device_info info;
    char id[32]; /* as --device takes it */
} cli_device;

#define CLI_DEVICE_HELP "vulkan[:N], cuda[:N] or reference; by default the best GPU"
#define CLI_VERBOSE_HELP "print the device's log, with kernel statistics, on standard error"

/* A cli_parse_fn for a cli_device_choice. */
oa_status cli_parse_device(const char *text, void *field, oa_error *error);

oa_status cli_device_open(const cli_device_choice *choice, cli_device *device, oa_error *error);

/* Says on standard error if the device is not a GPU, unless it is the reference. */
void cli_device_note_software(const cli_device *device);

const char *cli_level_name(oa_log_level level);

void cli_device_print(const cli_device *device);
void cli_device_write_json(const cli_device *device, cli_json *json, const char *key);

#endif
