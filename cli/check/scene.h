/* A case's tensors in one block of host memory. Every byte that holds no input is NaN: results,
 * what lies past a length, padding, and a guard band round each tensor. */
#ifndef CHECK_SCENE_H
#define CHECK_SCENE_H

#include "cases.h"

enum { CHECK_GUARD_BYTES = 4096, CHECK_NAN_BYTE = 0xFF };

typedef struct check_scene {
    const check_case *test;
    oa_pass pass;
    oa_plan_desc plan;
    /* Each has four axes, and its offset as its address. One that is absent has no dtype. */
    oa_tensor tensors[CHECK_ROLES];
    unsigned char *bytes; /* for free() */
    size_t size;
} check_scene;

/* One for the reference has its results in f32, so that they are not rounded twice. */
oa_status check_scene_create(check_scene *scene, const check_case *test, oa_pass pass,
                             bool for_reference, oa_error *error);

bool check_has(const check_scene *scene, check_role role);
bool check_is_written(const check_scene *scene, check_role role);
const char *check_role_name(check_role role);

/* The tensor as calls take it, once the block lies at `address`. */
oa_tensor check_tensor_at(const check_scene *scene, check_role role, uint64_t address);

/* Walks the rows that are in use. Start with all but `at.role` zero. */
typedef struct check_row {
    check_element at;
    bool has_started;
    size_t offset;
    size_t bytes;
    size_t columns;
} check_row;

bool check_next_row(const check_scene *scene, check_row *row);

enum { CHECK_MAX_COLUMNS = 4096 };

/* Both are for rows of floats. `block` is laid out as the scene is. */
void check_read_row(const check_scene *scene, const unsigned char *block, const check_row *row,
                    double values[CHECK_MAX_COLUMNS]);
void check_write_row(const check_scene *scene, const check_row *row, const double *values);

#endif
