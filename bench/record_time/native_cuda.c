/* A stream that runs its calls, and one that captures them in a graph. The driver is loaded by
 * name, so that this builds without a CUDA toolkit. */
#include <dlfcn.h>
#include <string.h>

#include "native.h"
#include "omniattn/cuda.h"

enum { STREAM_NON_BLOCKING = 1, CAPTURE_THREAD_LOCAL = 1 };

typedef struct cuda_stream {
    void *driver;
    int (*retain_context)(void **context, int ordinal);
    int (*release_context)(int ordinal);
    int (*set_context)(void *context);
    int (*create_stream)(void **stream, unsigned flags);
    int (*destroy_stream)(void *stream);
    int (*synchronize)(void *stream);
    int (*begin_capture)(void *stream, int mode);
    int (*end_capture)(void *stream, void **graph);
    int (*destroy_graph)(void *graph);
    int ordinal;
    void *context;
    void *stream;
} cuda_stream;

static oa_status check(int result, oa_error *error) {
    return result == 0 ? OA_OK : CLI_OTHER_FAILURE(error, "CUresult %d", result);
}

static oa_status load_driver(cuda_stream *own, oa_error *error) {
    const struct {
        const char *name;
        void *field;
    } imports[] = {{"cuDevicePrimaryCtxRetain", (void *)&own->retain_context},
                   {"cuDevicePrimaryCtxRelease_v2", (void *)&own->release_context},
                   {"cuCtxSetCurrent", (void *)&own->set_context},
                   {"cuStreamCreate", (void *)&own->create_stream},
                   {"cuStreamDestroy_v2", (void *)&own->destroy_stream},
                   {"cuStreamSynchronize", (void *)&own->synchronize},
                   {"cuStreamBeginCapture_v2", (void *)&own->begin_capture},
                   {"cuStreamEndCapture", (void *)&own->end_capture},
                   {"cuGraphDestroy", (void *)&own->destroy_graph}};
    own->driver = dlopen("libcuda.so.1", RTLD_NOW);
    for (size_t i = 0; i < CLI_COUNT(imports); i++) {
        void *function = own->driver ? dlsym(own->driver, imports[i].name) : NULL;
        if (!function) {
            return CLI_OTHER_FAILURE(error, "cannot load %s from libcuda.so.1", imports[i].name);
        }
        memcpy(imports[i].field, (const void *)&function, sizeof function);
    }
    return OA_OK;
}

static oa_status open_stream(void *state, const cli_device *device, oa_error *error) {
    cuda_stream *own = state;
    own->ordinal = device->info.index;
    CLI_TRY(load_driver(own, error));
    CLI_TRY(check(own->retain_context(&own->context, own->ordinal), error));
    CLI_TRY(check(own->set_context(own->context), error));
    return check(own->create_stream(&own->stream, STREAM_NON_BLOCKING), error);
}

static void close_stream(void *state) {
    const cuda_stream *own = state;
    if (own->stream) {
        own->destroy_stream(own->stream);
    }
    if (own->context) {
        own->set_context(NULL);
        own->release_context(own->ordinal);
    }
    if (own->driver) {
        dlclose(own->driver);
    }
}

static oa_status begin_running(void *state, oa_target *target, oa_error *error) {
    (void)error;
    const cuda_stream *own = state;
    *target = oa_cuda_target(own->stream);
    return OA_OK;
}

static oa_status end_running(void *state, oa_error *error) {
    const cuda_stream *own = state;
    return check(own->synchronize(own->stream), error);
}

static oa_status begin_capture(void *state, oa_target *target, oa_error *error) {
    const cuda_stream *own = state;
    *target = oa_cuda_target(own->stream);
    return check(own->begin_capture(own->stream, CAPTURE_THREAD_LOCAL), error);
}

static oa_status end_capture(void *state, oa_error *error) {
    const cuda_stream *own = state;
    void *graph = NULL;
    CLI_TRY(check(own->end_capture(own->stream, &graph), error));
    return check(own->destroy_graph(graph), error);
}

const bench_native bench_cuda_stream = {"stream",    OA_BACKEND_CUDA, sizeof(cuda_stream),
                                        open_stream, close_stream,    begin_running,
                                        end_running};
const bench_native bench_cuda_capture = {"graph capture", OA_BACKEND_CUDA, sizeof(cuda_stream),
                                         open_stream,     close_stream,    begin_capture,
                                         end_capture};
