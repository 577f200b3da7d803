/* The start of the model's device memory, which the host reads after each submit. The state of the
 * running blocks follows it. */
#ifndef OA_TESTS_TCGEN05_REPORT_H
#define OA_TESTS_TCGEN05_REPORT_H

enum { MODEL_BLOCKS = 144, MODEL_BLOCK_BYTES = 320 << 10, MODEL_REPORT_BYTES = 1024 };

typedef struct model_report {
    unsigned long long operand; /* a descriptor or an address */
    unsigned faults;            /* the rest describes the first */
    unsigned block;
    unsigned warp;
    char instruction[48];
    char reason[128];
    unsigned is_held[MODEL_BLOCKS];
} model_report;

#endif
