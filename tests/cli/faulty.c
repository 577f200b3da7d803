/* Linked with the command's own objects, this makes the reference device a faulty one, in the way
 * that the variable FAULT names. Calls with f32 results, which give `check` its expected values,
 * are left alone. */
#include <math.h>
#include <omniattn/omniattn.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

static oa_device_desc first_device;

static bool is_fault(const char *name) {
    const char *fault = getenv("FAULT");
    return fault != NULL && strcmp(fault, name) == 0;
}

/* NOLINTNEXTLINE(performance-no-int-to-ptr): the reference's addresses are pointers */
static unsigned char *bytes_at(uint64_t address) { return (unsigned char *)(uintptr_t)address; }

/* Multiplies `count` adjacent elements from `first`. */
static void scale(const oa_tensor *tensor, uint64_t first, uint64_t count, double factor) {
    for (uint64_t i = first; i < first + count; i++) {
        unsigned char *element = bytes_at(tensor->address + oa_dtype_bytes(tensor->dtype, i));
        double value = 0;
        oa_convert(&value, OA_F64, element, tensor->dtype, 1, NULL);
        value *= factor;
        oa_convert(element, tensor->dtype, &value, OA_F64, 1, NULL);
    }
}

static uint64_t elements_of(const oa_tensor *tensor) {
    return tensor->bytes / oa_dtype_bytes(tensor->dtype, 1);
}

static void damage(const oa_forward_args *args) {
    static int calls = 0;
    const oa_tensor *out = &args->out;
    if (is_fault("imprecise")) {
        scale(out, 0, elements_of(out), 1.002);
    } else if (is_fault("element")) {
        scale(out, elements_of(out) - 1, 1, -1);
    } else if (is_fault("nan")) {
        scale(out, 3, 1, NAN);
    } else if (is_fault("lse")) {
        scale(&args->lse, 0, elements_of(&args->lse), log(2));
    } else if (is_fault("overrun")) {
        *bytes_at(out->address + out->bytes) = 0;
    } else if (is_fault("input")) {
        *bytes_at(args->k.address + 6) ^= 1;
    } else if (is_fault("workspace")) {
        *bytes_at(args->workspace.address + args->workspace.bytes) = 0;
    } else if (is_fault("unrepeatable") && ++calls == 2) {
        *bytes_at(out->address) ^= 1;
    } else if (is_fault("warning")) {
        first_device.log(first_device.log_user, OA_LOG_WARNING, "the kernel is off");
    } else if (is_fault("slow")) {
        thrd_sleep(&(struct timespec){.tv_nsec = 500000000}, NULL);
    } else if (is_fault("crash")) {
        _Exit(9); /* which flushes nothing */
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage): the linker's names */
#define WRAPPED(name, ...)                \
    oa_status __real_##name(__VA_ARGS__); \
    oa_status __wrap_##name(__VA_ARGS__); \
    oa_status __wrap_##name(__VA_ARGS__)

WRAPPED(oa_device_open, const oa_device_desc *desc, oa_device **device, oa_error *error) {
    if (first_device.size == 0) {
        first_device = *desc;
    }
    return __real_oa_device_open(desc, device, error);
}

WRAPPED(oa_forward, const oa_plan *plan, const oa_forward_args *args, const oa_target *target,
        oa_error *error) {
    const bool is_tested = args->out.dtype != OA_F32;
    if (is_tested && is_fault("lost")) {
        *error = (oa_error){OA_ERROR_DEVICE_LOST, "the driver gave up"};
        return error->status;
    }
    const bool is_skipped = is_tested && is_fault("parts") && args->part == 1;
    const oa_status status = is_skipped ? OA_OK : __real_oa_forward(plan, args, target, error);
    if (is_tested) {
        damage(args);
    }
    return status;
}

WRAPPED(oa_backward, const oa_plan *plan, const oa_backward_args *args, const oa_target *target,
        oa_error *error) {
    const oa_status status = __real_oa_backward(plan, args, target, error);
    if (args->dk.dtype != OA_F32 && is_fault("gradient")) {
        scale(&args->dk, 0, elements_of(&args->dk), 1.006);
    }
    return status;
}

WRAPPED(oa_kv_append, const oa_plan *plan, const oa_kv_append_args *args, const oa_target *target,
        oa_error *error) {
    static int calls = 0; /* the first gives the expected values */
    const oa_status status = __real_oa_kv_append(plan, args, target, error);
    if (++calls > 1 && is_fault("append")) {
        *bytes_at(args->v.address + (uint64_t)args->v.strides[1] - 1) ^= 1;
    }
    return status;
}
/* NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage) */
