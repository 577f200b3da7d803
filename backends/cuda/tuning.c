#include "tuning.h"

oa_status oa_cuda_tune(const oa_cuda_tuning_table *table, const oa_device *device,
                       const oa_problem *problem, oa_settings *settings, oa_error *reason) {
    const oa_structure *structure = &problem->structure;
    for (const oa_cuda_tuning *row = table->rows; row < table->rows + table->row_count; row++) {
        if (row->gradients != structure->backward || structure->qk_dim > row->most_qk_dim ||
            structure->v_dim > row->most_v_dim || !table->suits(row, problem)) {
            continue;
        }
        oa_settings candidate = *settings;
        for (int setting = 0; setting < table->setting_count; setting++) {
            oa_setting_default(&candidate, setting, row->settings.value[setting]);
        }
        if (table->check(device, structure, &candidate, reason) == OA_OK) {
            *settings = candidate;
            return OA_OK;
        }
    }
    return OA_ERROR_UNSUPPORTED;
}
