#include "tune/results.h"

#include <math.h>
#include <string.h>

#include "error.h"
#include "expr/emit.h"
#include "settings.h"

enum { PARTIAL_SHARE_CLASSES = 8 };

int oa_size_class(double size) { return size >= 1 ? 1 + (int)lround(2 * log2(size)) : 0; }

static void describe_hints(const oa_problem *problem, char *text, size_t capacity) {
    const oa_mask_summary *mask = &problem->typical_mask;
    oa_append(text, capacity, "sizes %d %d %d\nmask %d %ld\n",
              oa_size_class((double)problem->typical_batch),
              oa_size_class((double)problem->typical_q_len),
              oa_size_class((double)problem->typical_kv_len), oa_size_class(mask->keys_of_a_row),
              lround(PARTIAL_SHARE_CLASSES * mask->partial_share));
}

static oa_status name_of(const oa_device *device, oa_tuned_pass pass, char **name,
                         oa_error *error) {
    const oa_problem *problem = pass.problem;
    char text[1024] = "";
    oa_append(text, sizeof text, "%s\ndriver %u\nlimits %u %d\nkernel %.32s\nstructure",
              device->name, device->driver_version, device->shared_bytes,
              device->desc.no_matrix_units, pass.forced_kernel != NULL ? pass.forced_kernel : "");
    int32_t fields[sizeof(oa_structure) / sizeof(int32_t)];
    memcpy(fields, &problem->structure, sizeof fields);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        oa_append(text, sizeof text, " %d", fields[i]);
    }
    oa_append(text, sizeof text, "\nheads %d %d\nflags %d %d %d %d %d\n", problem->q_heads,
              problem->kv_heads, problem->causal, problem->window, problem->batch_invariant,
              problem->atomics, problem->broadcast_atomics);
    if (!problem->batch_invariant) { /* whose bits must not follow the hints */
        describe_hints(problem, text, sizeof text);
    }
    return oa_score_emit(text, pass.score, &device->desc.allocator, name, error);
}

/* The value is "KERNEL:SETTINGS". */
oa_status oa_tuning_find(const oa_device *device, oa_tuned_pass pass, oa_tuning *tuning,
                         oa_error *error) {
    *tuning = (oa_tuning){0};
    char *name = NULL;
    OA_TRY(name_of(device, pass, &name, error));
    const oa_cache_entry *entry = oa_cache_find_tuning(device, name);
    oa_release(name);
    char value[sizeof *tuning] = "";
    if (entry != NULL && entry->value_bytes < sizeof value) {
        memcpy(value, entry->value, entry->value_bytes);
    }
    const size_t length = strcspn(value, ":");
    oa_append(tuning->kernel, sizeof tuning->kernel, "%.*s", (int)length, value);
    oa_append(tuning->settings, sizeof tuning->settings, "%s",
              value + length + (value[length] == ':'));
    return OA_OK;
}

oa_status oa_tuning_store(oa_device *device, oa_tuned_pass pass, const oa_program *winner,
                          oa_error *error) {
    oa_tuning tuning;
    oa_settings_format(winner->kernel, &winner->settings, tuning.settings, sizeof tuning.settings);
    char value[sizeof tuning] = "";
    oa_append(value, sizeof value, "%s:%s", winner->kernel->name, tuning.settings);
    char *name = NULL;
    OA_TRY(name_of(device, pass, &name, error));
    const oa_status status = oa_cache_store_tuning(device, name, value, error);
    oa_release(name);
    return status;
}
