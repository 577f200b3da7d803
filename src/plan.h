/* A problem and the programs chosen for it. */
#ifndef OA_PLAN_H
#define OA_PLAN_H

#include "backend.h"
#include "score_inputs.h"

/* The kernel of one pass. */
typedef struct oa_choice {
    const oa_program *program; /* NULL if the plan has none */
    char settings_text[256];
    char passed_over[1024];
} oa_choice;

struct oa_plan {
    oa_device *device;
    oa_problem problem;
    uint32_t passes;
    /* On a backend with no kernel that decodes, prefill serves both passes. */
    oa_choice prefill;
    oa_choice decode;
    oa_choice queries; /* the two kernels of backward */
    oa_choice keys;
    char backward_settings[1024];
    const oa_program *utilities[OA_UTILITY_COUNT]; /* those that the passes need */
    oa_score_names score_names;
};

/* Refuses a call unless the plan has one of `passes`, which `name` spells. */
oa_status oa_plan_require(const oa_plan *plan, uint32_t passes, const char *name, oa_error *error);

#endif
