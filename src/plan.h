/* A problem and the program chosen for it. */
#ifndef OA_PLAN_H
#define OA_PLAN_H

#include "backend.h"
#include "score_inputs.h"

struct oa_plan {
    oa_device *device;
    oa_problem problem;
    const oa_program *program;
    oa_score_names score_names;
    char settings_text[256];
    char passed_over[1024];
};

#endif
