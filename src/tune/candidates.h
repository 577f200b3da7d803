/* The configurations that could run a pass. */
#ifndef OA_TUNE_CANDIDATES_H
#define OA_TUNE_CANDIDATES_H

#include "backend.h"

typedef struct oa_candidate {
    oa_program program; /* its score is borrowed */
    double seconds;     /* 0 unless it was timed */
    bool is_tried;
    bool is_compiled; /* for the search alone, which must release it */
} oa_candidate;

typedef struct oa_candidates {
    oa_candidate *list; /* for oa_release; adding moves it */
    size_t count;
    size_t capacity;
} oa_candidates;

/* Completes the settings of `wanted`, and adds it unless it is there already or its kernel
 * declines. Both functions take the compile lock. */
oa_status oa_candidates_add(oa_candidates *candidates, oa_device *device, const oa_problem *problem,
                            oa_program wanted, oa_error *error);

/* Adds every combination of the tuned_settings of its kernel. */
oa_status oa_candidates_add_all(oa_candidates *candidates, oa_device *device,
                                const oa_problem *problem, oa_program wanted, oa_error *error);

/* Of those of its kernel that are not yet tried, the one that is most like `program`. The count if
 * there is none. */
size_t oa_candidates_nearest(const oa_candidates *candidates, const oa_program *program);

#endif
