#include "settings.h"

#include <stdlib.h>
#include <string.h>

#include "error.h"

/* Small enough that kernels can multiply two settings without overflow. */
enum { LARGEST_VALUE = 1 << 14 };

/* NULL just past the kernel's last setting. */
static const char *setting_name(const oa_kernel *kernel, int index) {
    if (index < OA_FIRST_OWN_SETTING) {
        return index == OA_TILE_Q ? "tile_q" : "tile_kv";
    }
    return kernel->own_settings != NULL ? kernel->own_settings[index - OA_FIRST_OWN_SETTING] : NULL;
}

static oa_status find_setting(const oa_kernel *kernel, const char *text, size_t length, int *index,
                              oa_error *error) {
    char known[256] = "";
    for (int i = 0; setting_name(kernel, i) != NULL; i++) {
        const char *name = setting_name(kernel, i);
        if (strlen(name) == length && strncmp(name, text, length) == 0) {
            *index = i;
            return OA_OK;
        }
        oa_append(known, sizeof known, "%s%s", i == 0 ? "" : ", ", name);
    }
    return OA_INVALID(error, "kernel_settings names \"%.*s\", but the settings of %s are: %s",
                      (int)length, text, kernel->name, known);
}

oa_status oa_settings_parse(const oa_kernel *kernel, const char *text, oa_settings *settings,
                            oa_error *error) {
    for (int i = 0; i < OA_MAX_SETTINGS; i++) {
        settings->value[i] = OA_UNSET;
    }
    while (text != NULL && *text != '\0') {
        const size_t length = strcspn(text, "=,");
        int index = 0;
        OA_TRY(find_setting(kernel, text, length, &index, error));
        const char *digits = text + length + (text[length] == '=');
        const size_t digit_count = strspn(digits, "0123456789");
        const char *end = digits + digit_count;
        const long value = strtol(digits, NULL, 10);
        if (digit_count == 0 || (*end != ',' && *end != '\0') || value > LARGEST_VALUE) {
            return OA_INVALID(error, "kernel_settings has \"%.*s\"; a value is 0 to %d",
                              (int)strcspn(text, ","), text, LARGEST_VALUE);
        }
        settings->value[index] = (int32_t)value;
        text = end + (*end == ',');
    }
    return OA_OK;
}

void oa_settings_format(const oa_kernel *kernel, const oa_settings *settings, char *text,
                        size_t capacity) {
    text[0] = '\0';
    for (int i = 0; setting_name(kernel, i) != NULL; i++) {
        if (settings->value[i] != OA_UNSET) {
            oa_append(text, capacity, "%s%s=%d", text[0] == '\0' ? "" : ",",
                      setting_name(kernel, i), settings->value[i]);
        }
    }
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

oa_status oa_settings_select(const char *text, const char *prefix, char *selected, size_t capacity,
                             oa_error *error) {
    selected[0] = '\0';
    if (text != NULL && strlen(text) + 1 >= capacity) {
        return OA_INVALID(error, "kernel_settings has %zu characters; the limit is %zu",
                          strlen(text), capacity - 2);
    }
    while (text != NULL && *text != '\0') {
        const size_t length = strcspn(text, ",");
        const bool is_backward = starts_with(text, "dq.") || starts_with(text, "dkv.");
        if (prefix == NULL || (prefix[0] == '\0' ? !is_backward : starts_with(text, prefix))) {
            const size_t skipped = prefix != NULL ? strlen(prefix) : 0;
            oa_append(selected, capacity, "%.*s,", (int)(length - skipped), text + skipped);
        }
        text += length + (text[length] == ',');
    }
    return OA_OK;
}
