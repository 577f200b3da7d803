/* Sends a lowered call to the own queue, a recording or the application's own handle. */
#ifndef OA_TARGET_H
#define OA_TARGET_H

#include "backend.h"
#include "tensor.h"

enum { OA_MAX_WORKSPACE_FIELDS = 16 };

/* A call as dispatches, before it has a workspace. */
typedef struct oa_call {
    oa_dispatch dispatches[OA_MAX_DISPATCHES];
    size_t count;
    uint64_t workspace_bytes;
    uint64_t *in_workspace[OA_MAX_WORKSPACE_FIELDS]; /* arguments that still hold only an offset */
    size_t in_workspace_count;
    uint64_t max_part_flops; /* these two are the caller's, and start as 0 */
    uint64_t part;
} oa_call;

void oa_call_start(oa_call *call, uint64_t workspace_bytes);

/* Gives a dispatch whose arguments are all zero. */
oa_dispatch *oa_call_add(oa_call *call, const oa_program *program, uint32_t groups,
                         uint32_t utility_bytes);

/* Makes `field`, in one of the call's dispatches, an address in the workspace. An offset of
 * OA_NOWHERE leaves it 0. */
#define OA_NOWHERE UINT64_MAX
void oa_call_place(oa_call *call, uint64_t *field, uint64_t offset);

/* Fills in what the dispatches tell: the workspace, their number, the parts and the work. */
void oa_call_describe(const oa_call *call, oa_call_info *info);

static inline oa_strided oa_strided_of(const oa_tensor *tensor) {
    return (oa_strided){tensor->address, oa_tensor_step(tensor, OA_BATCH),
                        oa_tensor_step(tensor, OA_HEAD), oa_tensor_step(tensor, OA_TOKEN)};
}

/* For utilities that divide the rows of a tensor of rank 4 among workgroups: see
 * utilities/rows.def. The counts need the tensor to fit. */
enum { OA_MOST_UTILITY_ROWS = 1 << 30 };

static inline bool oa_rows_fit(const oa_tensor *tensor) {
    const int64_t *shape = tensor->shape;
    return shape[OA_TOKEN] == 0 ||
           shape[OA_BATCH] <= OA_MOST_UTILITY_ROWS / shape[OA_TOKEN] / shape[OA_HEAD];
}

static inline uint32_t oa_row_count(const oa_tensor *tensor) {
    return (uint32_t)(tensor->shape[OA_BATCH] * tensor->shape[OA_TOKEN] * tensor->shape[OA_HEAD]);
}

static inline uint32_t oa_row_groups(const oa_tensor *tensor) {
    return (oa_row_count(tensor) + OA_UTILITY_ROWS - 1) / OA_UTILITY_ROWS;
}

/* `target` may be NULL. `workspace` is the caller's, and all zero if absent. */
oa_status oa_target_send(oa_device *device, const oa_target *target, oa_call *call,
                         const oa_workspace *workspace, oa_error *error);

#endif
