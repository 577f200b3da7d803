/* omniattn devices */
#include <stdio.h>

#include "commands.h"
#include "device.h"

enum { JSON_FORMAT = 1, MAX_DEVICES_PER_BACKEND = 64, MAX_UNAVAILABLE = 16 };

typedef struct devices_options {
    bool json;
    bool verbose;
} devices_options;

static const cli_option option_table[] = {
    {"--json", NULL, cli_parse_switch, offsetof(devices_options, json), "print JSON"},
    {"--verbose", NULL, cli_parse_switch, offsetof(devices_options, verbose), CLI_VERBOSE_HELP},
    {0},
};

/* A backend with no device, or a device that exists and cannot be used. */
typedef struct unavailable_device {
    char id[32];
    oa_error reason;
} unavailable_device;

typedef struct device_listing {
    devices_options options;
    cli_json json;
    unavailable_device unavailable[MAX_UNAVAILABLE];
    size_t unavailable_count;
} device_listing;

static void note_unavailable(device_listing *listing, const cli_device_choice *choice,
                             const oa_error *reason) {
    if (listing->unavailable_count < MAX_UNAVAILABLE) {
        unavailable_device *entry = &listing->unavailable[listing->unavailable_count++];
        snprintf(entry->id, sizeof entry->id, "%s:%d", oa_backend_name(choice->backend),
                 choice->index);
        entry->reason = *reason;
    }
}

static void list_backend(device_listing *listing, oa_backend backend) {
    cli_device_choice choice = {.backend = backend, .verbose = listing->options.verbose};
    oa_status status = OA_OK;
    for (; status != OA_ERROR_NO_DEVICE && choice.index < MAX_DEVICES_PER_BACKEND; choice.index++) {
        cli_device device;
        oa_error reason = {0};
        status = cli_device_open(&choice, &device, &reason);
        if (status == OA_OK && listing->options.json) {
            cli_device_write_json(&device, &listing->json, NULL);
        } else if (status == OA_OK) {
            cli_device_print(&device);
        } else if (status != OA_ERROR_NO_DEVICE || choice.index == 0) {
            note_unavailable(listing, &choice, &reason);
        }
        oa_device_close(device.handle);
    }
}

static void list_backends(device_listing *listing) {
    list_backend(listing, OA_BACKEND_CUDA);
    list_backend(listing, OA_BACKEND_VULKAN);
    list_backend(listing, OA_BACKEND_REFERENCE);
}

static void list_as_text(device_listing *listing) {
    list_backends(listing);
    for (size_t i = 0; i < listing->unavailable_count; i++) {
        const unavailable_device *entry = &listing->unavailable[i];
        printf("%-10s unavailable: %s\n", entry->id, entry->reason.message);
    }
}

static void list_as_json(device_listing *listing) {
    cli_json *json = &listing->json;
    *json = cli_json_begin_report(JSON_FORMAT);
    cli_json_begin_array(json, "devices");
    list_backends(listing);
    cli_json_end_array(json);
    cli_json_begin_array(json, "unavailable");
    for (size_t i = 0; i < listing->unavailable_count; i++) {
        cli_json_begin_object(json, NULL);
        cli_json_text(json, "id", listing->unavailable[i].id);
        cli_json_text(json, "reason", listing->unavailable[i].reason.message);
        cli_json_end_object(json);
    }
    cli_json_end_array(json);
    cli_json_end_object(json);
}

static oa_status list_devices(char **arguments, oa_error *error) {
    device_listing listing = {0};
    CLI_TRY(cli_parse_options(option_table, arguments, &listing.options, error));
    if (listing.options.json) {
        list_as_json(&listing);
    } else {
        list_as_text(&listing);
    }
    return OA_OK;
}

const cli_command cli_devices_command = {
    "devices", "[OPTION]...", "List the devices and their kernels.", option_table, list_devices};
