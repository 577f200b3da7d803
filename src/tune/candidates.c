#include "tune/candidates.h"

#include <math.h>
#include <string.h>

#include "choice.h"
#include "error.h"
#include "settings.h"

static bool has(const oa_candidates *candidates, const oa_program *program) {
    for (size_t i = 0; i < candidates->count; i++) {
        const oa_program *known = &candidates->list[i].program;
        if (known->kernel == program->kernel &&
            memcmp(&known->settings, &program->settings, sizeof known->settings) == 0) {
            return true;
        }
    }
    return false;
}

oa_status oa_candidates_add(oa_candidates *candidates, oa_device *device, const oa_problem *problem,
                            oa_program wanted, oa_error *error) {
    oa_error reason = {0};
    oa_mutex_lock(&device->compile_lock);
    const oa_status status =
        oa_configure(device, problem, wanted.kernel, &wanted.settings, &reason);
    oa_mutex_unlock(&device->compile_lock);
    if (status != OA_OK) {
        return oa_is_decline(status) ? OA_OK : OA_FAIL(error, status, "%s", reason.message);
    }
    if (has(candidates, &wanted)) {
        return OA_OK;
    }
    if (candidates->count == candidates->capacity) {
        const size_t capacity = 2 * candidates->capacity + OA_MAX_KERNELS;
        oa_candidate *grown =
            oa_resize(&device->desc.allocator, candidates->list, capacity, sizeof *grown);
        if (grown == NULL) {
            return OA_NO_MEMORY(error, "the candidates of tuning");
        }
        candidates->list = grown;
        candidates->capacity = capacity;
    }
    candidates->list[candidates->count++] = (oa_candidate){.program = wanted};
    return OA_OK;
}

/* Writes combination number `index` of "a=1|2,b=3|4" as "a=1,b=3". False past the last. */
static bool write_combination(const char *choices, size_t index, char *text, size_t capacity) {
    text[0] = '\0';
    while (*choices != '\0') {
        const size_t length = strcspn(choices, ",");
        const size_t name_length = strcspn(choices, "=") + 1;
        size_t values = 1;
        for (size_t i = 0; i < length; i++) {
            values += choices[i] == '|';
        }
        const char *value = choices + name_length;
        for (size_t skipped = index % values; skipped > 0; skipped--) {
            value += strcspn(value, "|") + 1;
        }
        oa_append(text, capacity, "%.*s%.*s,", (int)name_length, choices, (int)strcspn(value, "|,"),
                  value);
        index /= values;
        choices += length + (choices[length] == ',');
    }
    return index == 0;
}

oa_status oa_candidates_add_all(oa_candidates *candidates, oa_device *device,
                                const oa_problem *problem, oa_program wanted, oa_error *error) {
    const oa_kernel *kernel = wanted.kernel;
    const char *narrow = kernel->narrow_tuning != NULL ? kernel->narrow_tuning(problem) : NULL;
    const char *choices = narrow != NULL ? narrow : kernel->tuned_settings;
    char text[256];
    for (size_t i = 0; choices != NULL && write_combination(choices, i, text, sizeof text); i++) {
        OA_TRY(oa_settings_parse(kernel, text, &wanted.settings, error));
        OA_TRY(oa_candidates_add(candidates, device, problem, wanted, error));
    }
    return OA_OK;
}

/* Each setting that differs counts for more than the size of its step. */
static double distance(const oa_settings *a, const oa_settings *b) {
    double sum = 0;
    for (int i = 0; i < OA_MAX_SETTINGS; i++) {
        if (a->value[i] != b->value[i]) {
            sum += 4 + fabs(log2((a->value[i] + 2.0) / (b->value[i] + 2.0)));
        }
    }
    return sum;
}

size_t oa_candidates_nearest(const oa_candidates *candidates, const oa_program *program) {
    size_t nearest = candidates->count;
    double least = INFINITY;
    for (size_t i = 0; i < candidates->count; i++) {
        const oa_candidate *candidate = &candidates->list[i];
        const double own = distance(&candidate->program.settings, &program->settings);
        if (!candidate->is_tried && candidate->program.kernel == program->kernel && own < least) {
            nearest = i;
            least = own;
        }
    }
    return nearest;
}
