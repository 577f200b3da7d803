#include "target.h"

#include <inttypes.h>
#include <string.h>

#include "error.h"
#include "own_queue.h"
#include "portions.h"

/* A recording keeps the workspaces that it has outgrown, since its earlier calls name them. */
typedef struct kept_workspace {
    oa_buffer *buffer;
    struct kept_workspace *older;
} kept_workspace;

struct oa_recording {
    oa_device *device;
    oa_dispatch *dispatches;
    size_t count;
    size_t capacity;
    kept_workspace *workspace;
};

void oa_call_start(oa_call *call, uint64_t workspace_bytes) {
    call->count = 0;
    call->workspace_bytes = workspace_bytes;
    call->in_workspace_count = 0;
    call->max_part_flops = 0;
    call->part = 0;
}

oa_dispatch *oa_call_add(oa_call *call, const oa_program *program, uint32_t groups,
                         uint32_t utility_bytes) {
    oa_dispatch *dispatch = &call->dispatches[call->count];
    memset(dispatch, 0, sizeof *dispatch);
    dispatch->program = program;
    dispatch->groups = groups;
    dispatch->utility_bytes = utility_bytes;
    dispatch->continues_call = call->count++ != 0;
    return dispatch;
}

void oa_call_place(oa_call *call, uint64_t *field, uint64_t offset) {
    if (offset != OA_NOWHERE) {
        *field = offset;
        call->in_workspace[call->in_workspace_count++] = field;
    }
}

static uint64_t parts_of(const oa_call *call) {
    return oa_portion_count(call->dispatches, call->count, oa_budget_of_part(call->max_part_flops));
}

void oa_call_describe(const oa_call *call, oa_call_info *info) {
    const double flops = oa_work_of(call->dispatches, call->count, oa_budget_of_part(0));
    info->workspace_bytes = call->workspace_bytes;
    info->dispatches = call->count;
    info->parts = parts_of(call);
    info->flops = flops < (double)UINT64_MAX ? (uint64_t)flops : UINT64_MAX;
}

static void bind_workspace(oa_call *call, oa_workspace workspace) {
    for (size_t i = 0; i < call->count; i++) {
        call->dispatches[i].workspace = workspace;
    }
    for (size_t i = 0; i < call->in_workspace_count; i++) {
        *call->in_workspace[i] += workspace.address;
    }
}

static oa_status send_to_queue(oa_device *device, oa_call *call, bool lacks_workspace,
                               oa_error *error) {
    if (lacks_workspace) {
        if (oa_buffer_range(device->queue_workspace).bytes < call->workspace_bytes) {
            oa_buffer_destroy(device->queue_workspace);
            OA_TRY(
                oa_buffer_create(device, call->workspace_bytes, &device->queue_workspace, error));
        }
        bind_workspace(call, oa_buffer_workspace(device->queue_workspace));
    }
    return oa_own_queue_run(device, call->dispatches, call->count, NULL, error);
}

static oa_status grow_workspace(oa_recording *recording, uint64_t bytes, oa_error *error) {
    if (recording->workspace != NULL &&
        oa_buffer_range(recording->workspace->buffer).bytes >= bytes) {
        return OA_OK;
    }
    kept_workspace *larger = oa_allocate(&recording->device->desc.allocator, 1, sizeof *larger);
    if (larger == NULL) {
        return OA_NO_MEMORY(error, "a recording");
    }
    const oa_status status = oa_buffer_create(recording->device, bytes, &larger->buffer, error);
    if (status != OA_OK) {
        oa_release(larger);
        return status;
    }
    larger->older = recording->workspace;
    recording->workspace = larger;
    return OA_OK;
}

static oa_status send_to_recording(oa_recording *recording, oa_call *call, bool lacks_workspace,
                                   oa_error *error) {
    if (lacks_workspace && call->workspace_bytes != 0) {
        OA_TRY(grow_workspace(recording, call->workspace_bytes, error));
        bind_workspace(call, oa_buffer_workspace(recording->workspace->buffer));
    }
    if (recording->count + call->count > recording->capacity) {
        const size_t capacity = 2 * (recording->count + call->count);
        oa_dispatch *grown = oa_resize(&recording->device->desc.allocator, recording->dispatches,
                                       capacity, sizeof *grown);
        if (grown == NULL) {
            return OA_NO_MEMORY(error, "a recording");
        }
        recording->dispatches = grown;
        recording->capacity = capacity;
    }
    memcpy(recording->dispatches + recording->count, call->dispatches,
           call->count * sizeof(oa_dispatch));
    recording->count += call->count;
    return OA_OK;
}

static oa_status check_target(const oa_device *device, const oa_target *target, oa_error *error) {
    OA_TRY(oa_device_check(device, error));
    if (target->kind == OA_TARGET_OWN_QUEUE) {
        return OA_OK;
    }
    if (target->kind == OA_TARGET_RECORDING) {
        const oa_recording *recording = target->handle;
        OA_REQUIRE(recording);
        if (recording->device != device) {
            return OA_INVALID(error, "target is a recording of another device than the call's");
        }
        return OA_OK;
    }
    if (target->kind != device->backend->native_target) {
        return OA_INVALID(error, "target.kind is %d, which a %s device cannot record into",
                          (int)target->kind, oa_backend_name(device->backend->id));
    }
    return OA_OK;
}

static oa_status check_workspace(const oa_workspace *workspace, uint64_t needed, oa_error *error) {
    if (workspace->bytes < needed) {
        return OA_INVALID(error,
                          "workspace.bytes is %" PRIu64 ", but the call needs %" PRIu64
                          " (workspace_bytes of oa_forward_query, or else OA_MIN_WORKSPACE_BYTES)",
                          workspace->bytes, needed);
    }
    if (needed != 0 && (workspace->address == 0 || workspace->address % 16 != 0)) {
        return OA_INVALID(error,
                          "workspace.address is 0x%" PRIx64 "; it must be aligned to 16 and not 0",
                          workspace->address);
    }
    return OA_OK;
}

static oa_status check_part(const oa_call *call, bool lacks_workspace, oa_error *error) {
    if (call->part != 0 && call->part >= parts_of(call)) {
        return OA_INVALID(error,
                          "part is %" PRIu64 ", but with a max_part_flops of %" PRIu64
                          " the last is %" PRIu64,
                          call->part, call->max_part_flops, parts_of(call) - 1);
    }
    if (call->max_part_flops != 0 && lacks_workspace && call->workspace_bytes != 0) {
        return OA_INVALID(error,
                          "max_part_flops is given, but workspace is not: the parts keep "
                          "their state in it");
    }
    return OA_OK;
}

oa_status oa_target_send(oa_device *device, const oa_target *target, oa_call *call,
                         const oa_workspace *workspace, oa_error *error) {
    const oa_target to = target != NULL ? *target : (oa_target){OA_TARGET_OWN_QUEUE, NULL};
    OA_TRY(check_target(device, &to, error));
    const bool lacks_workspace = workspace->address == 0 && workspace->bytes == 0;
    OA_TRY(check_part(call, lacks_workspace, error));
    if (call->count == 0) {
        return OA_OK;
    }
    const bool is_native = to.kind != OA_TARGET_OWN_QUEUE && to.kind != OA_TARGET_RECORDING;
    if (is_native || !lacks_workspace) {
        OA_TRY(check_workspace(workspace, call->workspace_bytes, error));
        bind_workspace(call, *workspace);
    }
    if (call->max_part_flops != 0) {
        const oa_budget budget = oa_budget_of_part(call->max_part_flops);
        call->count =
            oa_portion(call->dispatches, call->count, budget, call->part, call->dispatches);
    }
    if (is_native) {
        return device->backend->record(device, to.handle, call->dispatches, call->count, error);
    }
    if (to.kind == OA_TARGET_RECORDING) {
        return send_to_recording(to.handle, call, lacks_workspace, error);
    }
    oa_mutex_lock(&device->queue_lock);
    const oa_status status = send_to_queue(device, call, lacks_workspace, error);
    oa_mutex_unlock(&device->queue_lock);
    return status;
}

oa_status oa_recording_create(oa_device *device, oa_recording **recording, oa_error *error) {
    OA_REQUIRE(recording);
    *recording = NULL;
    OA_REQUIRE(device);
    OA_TRY(oa_device_check(device, error));
    *recording = oa_allocate(&device->desc.allocator, 1, sizeof **recording);
    if (*recording == NULL) {
        return OA_NO_MEMORY(error, "a recording");
    }
    (*recording)->device = device;
    return OA_OK;
}

void oa_recording_destroy(oa_recording *recording) {
    if (recording == NULL) {
        return;
    }
    while (recording->workspace != NULL) {
        kept_workspace *newest = recording->workspace;
        recording->workspace = newest->older;
        oa_buffer_destroy(newest->buffer);
        oa_release(newest);
    }
    oa_release(recording->dispatches);
    oa_release(recording);
}

oa_target oa_recording_target(oa_recording *recording) {
    return (oa_target){OA_TARGET_RECORDING, recording};
}

oa_status oa_recording_run(oa_recording *recording, double *seconds, oa_error *error) {
    OA_REQUIRE(recording);
    OA_TRY(oa_device_check(recording->device, error));
    oa_device *device = recording->device;
    oa_mutex_lock(&device->queue_lock);
    const oa_status status =
        oa_own_queue_run(device, recording->dispatches, recording->count, seconds, error);
    oa_mutex_unlock(&device->queue_lock);
    return status;
}
