#include "launch.h"

#include "device.h"
#include "error.h"
#include "kernel.h"

/* Programmatic dependent launch came with sm_90, and with CUDA 12.3 for graphs. */
static bool can_start_early(const oa_cuda_device *cuda) {
    return cuda->architecture >= 90 && cuda->driver.version >= 12030;
}

static oa_cu_launch launch_shape(oa_cu_handle stream, uint32_t groups, oa_cuda_block block,
                                 bool is_early) {
    static const oa_cu_launch_attribute early = {OA_CU_LAUNCH_PROGRAMMATIC_SERIALIZATION, {1}};
    return (oa_cu_launch){
        .grid = {groups, 1, 1},
        .block = {block.threads, 1, 1},
        .shared_bytes = block.shared_bytes,
        .stream = stream,
        .attributes = &early,
        .attribute_count = is_early,
    };
}

static oa_status zero_counter(const oa_cuda_device *cuda, oa_cu_handle stream,
                              const oa_cuda_program *program, uint64_t counter, oa_error *error) {
    const oa_cu_driver *driver = &cuda->driver;
    if (program->zero_counter == NULL) {
        return OA_CU(driver, cuMemsetD32Async, counter, 0, 1, stream);
    }
    const oa_cu_launch shape =
        launch_shape(stream, 1, (oa_cuda_block){.threads = 1}, can_start_early(cuda));
    void *parameters[] = {&counter};
    return OA_CU(driver, cuLaunchKernelEx, &shape, program->zero_counter, parameters, NULL);
}

static oa_status launch(const oa_cuda_device *cuda, oa_cu_handle stream,
                        const oa_dispatch *dispatch, oa_error *error) {
    const oa_cu_driver *driver = &cuda->driver;
    const oa_cuda_kernel *kernel = oa_cuda_kernel_of(dispatch->program);
    const oa_cuda_program *program = dispatch->program->native;
    oa_arguments arguments = dispatch->arguments; /* a utility takes the start of these bytes */
    oa_cuda_tensor_maps maps = {0};
    if (kernel->map_tensors != NULL) {
        OA_TRY(kernel->map_tensors(driver, dispatch, &maps, error));
    }
    if (dispatch->utility_bytes == 0 && arguments.item_counter != 0) {
        OA_TRY(zero_counter(cuda, stream, program, arguments.item_counter, error));
    }
    const oa_cu_launch shape = launch_shape(stream, dispatch->groups, program->block,
                                            kernel->starts_early && can_start_early(cuda));
    void *parameters[] = {&arguments, &maps};
    return OA_CU(driver, cuLaunchKernelEx, &shape, program->function, parameters, NULL);
}

static oa_status launch_all(const oa_cuda_device *cuda, oa_cu_handle stream,
                            const oa_dispatch *dispatches, size_t count, oa_error *error) {
    for (size_t i = 0; i < count; i++) {
        OA_TRY(launch(cuda, stream, &dispatches[i], error));
    }
    return OA_OK;
}

oa_status oa_cuda_record(oa_device *device, void *stream, const oa_dispatch *dispatches,
                         size_t count, oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(device);
    OA_TRY(oa_cuda_enter(cuda, error));
    const oa_status status = launch_all(cuda, stream, dispatches, count, error);
    oa_cuda_leave(cuda);
    return status;
}

static oa_status build_graph(const oa_cuda_device *cuda, const oa_dispatch *dispatches,
                             size_t count, oa_cu_handle *executable, oa_error *error) {
    const oa_cu_driver *driver = &cuda->driver;
    OA_TRY(OA_CU(driver, cuStreamBeginCapture, cuda->private_stream, OA_CU_CAPTURE_RELAXED));
    oa_status status = launch_all(cuda, cuda->private_stream, dispatches, count, error);
    oa_cu_handle graph = NULL;
    const oa_cu_result ended = driver->cuStreamEndCapture(cuda->private_stream, &graph);
    if (status == OA_OK) {
        status = oa_cu_check(driver, ended, "cuStreamEndCapture", error);
    }
    if (status == OA_OK) {
        status = OA_CU(driver, cuGraphInstantiateWithFlags, executable, graph, 0);
    }
    if (graph != NULL) {
        driver->cuGraphDestroy(graph);
    }
    return status;
}

static oa_status time_graph(const oa_cuda_device *cuda, oa_cu_handle executable, double *seconds,
                            oa_error *error) {
    const oa_cu_driver *driver = &cuda->driver;
    OA_TRY(OA_CU(driver, cuGraphUpload, executable, cuda->stream));
    OA_TRY(OA_CU(driver, cuEventRecord, cuda->started, cuda->stream));
    OA_TRY(OA_CU(driver, cuGraphLaunch, executable, cuda->stream));
    OA_TRY(OA_CU(driver, cuEventRecord, cuda->finished, cuda->stream));
    OA_TRY(OA_CU(driver, cuStreamSynchronize, cuda->stream));
    float milliseconds = 0;
    OA_TRY(OA_CU(driver, cuEventElapsedTime, &milliseconds, cuda->started, cuda->finished));
    *seconds = 1e-3 * milliseconds;
    return OA_OK;
}

/* As a graph, so that the time leaves out the host's work between launches. */
static oa_status run_timed(const oa_cuda_device *cuda, const oa_dispatch *dispatches, size_t count,
                           double *seconds, oa_error *error) {
    oa_cu_handle executable = NULL;
    OA_TRY(build_graph(cuda, dispatches, count, &executable, error));
    const oa_status status = time_graph(cuda, executable, seconds, error);
    cuda->driver.cuGraphExecDestroy(executable);
    return status;
}

static oa_status run(const oa_cuda_device *cuda, const oa_dispatch *dispatches, size_t count,
                     oa_error *error) {
    const oa_cu_driver *driver = &cuda->driver;
    const oa_status status = launch_all(cuda, cuda->stream, dispatches, count, error);
    /* After a failure too, since the caller may then free what earlier launches use. */
    const oa_cu_result waited = driver->cuStreamSynchronize(cuda->stream);
    return status != OA_OK ? status : oa_cu_check(driver, waited, "cuStreamSynchronize", error);
}

oa_status oa_cuda_submit(oa_device *device, const oa_dispatch *dispatches, size_t count,
                         double *seconds, oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(device);
    OA_TRY(oa_cuda_enter(cuda, error));
    const oa_status status = seconds != NULL ? run_timed(cuda, dispatches, count, seconds, error)
                                             : run(cuda, dispatches, count, error);
    oa_cuda_leave(cuda);
    return status;
}
