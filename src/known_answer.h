/* Checks that a device computes a kernel correctly, for kernels that lean on what a driver says. */
#ifndef OA_KNOWN_ANSWER_H
#define OA_KNOWN_ANSWER_H

#include "backend.h"

/* The small problem to configure and compile the kernel for. */
oa_problem oa_known_answer_problem(oa_dtype compute_dtype);

/* Runs a program for that problem on the own queue. A wrong result is OA_ERROR_UNSUPPORTED. */
oa_status oa_known_answer_check(oa_device *device, const oa_program *program, oa_error *error);

typedef struct oa_known_shape {
    uint32_t rows;
    uint32_t keys; /* at least as many */
    uint32_t
        rising_key; /* 0, or from where some rows' scores are so much larger that they rescale */
} oa_known_shape;

/* The same for larger tiles. The program may also have other head sizes, and other types of Q and
 * the output. */
oa_status oa_known_answer_check_shape(oa_device *device, const oa_program *program,
                                      oa_known_shape shape, oa_error *error);

#endif
