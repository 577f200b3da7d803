// Plans that the rows of the built-in tables must serve.
#pragma once

#include "support/common.hpp"

extern "C" {
#include "tune/built_in.h"
}

namespace oa_test {

inline oa_plan_desc plan_of_class(const oa_built_in_row &row, oa_dtype dtype = OA_F16) {
    oa_plan_desc desc = OA_PLAN_DESC(.dtype = dtype, .q_heads = 8, .qk_dim = row.dim);
    desc.causal = row.pattern == OA_CAUSAL;
    desc.mask = row.pattern == OA_MASKED;
    desc.passes = OA_PASS_PREFILL;
    desc.typical_batch = row.extent == OA_SMALL ? 1 : 16;
    desc.typical_q_len = desc.typical_kv_len = row.extent == OA_LONG ? 5000 : 700;
    return desc;
}

inline std::vector<oa_built_in_row> built_in_rows(std::string_view kernel) {
    std::vector<oa_built_in_row> rows;
    for (const oa_built_in_table *table = oa_built_in_tables; table->chip != nullptr; table++) {
        for (const auto *row = table->rows; table->kernel == kernel && row->settings != nullptr;
             row++) {
            rows.push_back(*row);
        }
    }
    return rows;
}

}  // namespace oa_test
