// Calls sent to an application's stream, through omniattn/cuda.h.
#include <omniattn/cuda.h>

#include "mask_conversion.hpp"
#include "support/fixture.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"
#include "support/replay.hpp"

extern "C" {
#include "platform.h"
}

namespace oa_test {
namespace {

std::vector<Kernel> cuda_kernels() {
    std::vector<Kernel> kernels = all_kernels();
    std::erase_if(kernels, [](const Kernel &k) { return k.device.backend != OA_BACKEND_CUDA; });
    return kernels;
}

// Calls the driver as an application would, but with no toolkit to link against.
template <typename... Arguments>
int call_driver(const char *name, Arguments... arguments) {
    static const std::array<const char *, 3> names = {"libcuda.so.1", "nvcuda.dll", nullptr};
    static void *const library = oa_library_open(names.data());
    return reinterpret_cast<int (*)(Arguments...)>(oa_library_function(library, name))(
        arguments...);
}

template <typename... Arguments>
void cu(const char *name, Arguments... arguments) {
    if (const int result = call_driver(name, arguments...); result != 0) {
        throw std::runtime_error(std::string(name) + " gave " + std::to_string(result));
    }
}

void *current_context() {
    void *context = nullptr;
    cu("cuCtxGetCurrent", &context);
    return context;
}

// The application's side: a stream in the primary context, which is current meanwhile.
class Stream {
public:
    explicit Stream(int index) {
        void *context = nullptr;
        cu("cuDeviceGet", &device_, index);
        cu("cuDevicePrimaryCtxRetain", &context, device_);
        cu("cuCtxPushCurrent_v2", context);
        cu("cuStreamCreate", &handle, 0U);
    }
    Stream(const Stream &) = delete;
    Stream &operator=(const Stream &) = delete;
    ~Stream() {
        void *context = nullptr;
        call_driver("cuStreamDestroy_v2", handle);
        call_driver("cuCtxPopCurrent_v2", &context);
        call_driver("cuDevicePrimaryCtxRelease_v2", device_);
    }

    CUstream_st *handle = nullptr;

private:
    int device_ = 0;
};

constexpr int strictest_capture = 0;  // fails if a call allocates or waits

OA_SUITE(CudaTarget, cuda_kernels());

TEST_P(CudaTarget, RunsOnTheGivenStreamOrTheDefaultOne) {
    const Problem problem{.shape = {2, 2, 1, 70, 150, 64}, .causal = true};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    const Stream stream(kernel.device.index);
    for (CUstream_st *handle : {stream.handle, static_cast<CUstream_st *>(nullptr)}) {
        Call call(device(), plan.get(), problem);
        const oa_target target = oa_cuda_target(handle);
        call.send(&target);
        cu("cuStreamSynchronize", handle);
        EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem)));
    }
}

// With more items than multiprocessors, so that each replay must reset the item counter.
TEST_P(CudaTarget, ACapturedGraphReadsTheLengthsAfresh) {
    Problem problem{.shape = {2, 200, 2, 3, 200, 64}, .kv_lens = {200, 200}};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Call call(device(), plan.get(), problem);
    const Stream stream(kernel.device.index);
    const oa_target target = oa_cuda_target(stream.handle);
    void *graph = nullptr;
    void *executable = nullptr;
    cu("cuStreamBeginCapture_v2", stream.handle, strictest_capture);
    call.send(&target);
    cu("cuStreamEndCapture", stream.handle, &graph);
    cu("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    call.expect_nothing_written();
    for (const std::vector<int32_t> &lengths : {std::vector{129, 0}, {1, 200}}) {
        problem.kv_lens = lengths;
        call.reset(lengths);
        cu("cuGraphLaunch", executable, stream.handle);
        cu("cuStreamSynchronize", stream.handle);
        EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem)));
    }
    cu("cuGraphExecDestroy", executable);
    cu("cuGraphDestroy", graph);
}

TEST_P(CudaTarget, ACapturedGraphConvertsTheMaskAfresh) {
    Problem problem{.shape = {1, 2, 1, 140, 400, 64}, .mask = patchwork(0)};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Source source = dense(OA_F16, {1, 1, 140, 400});
    Conversion conversion(device(), source);
    Call call(device(), plan.get(), problem);
    call.args.mask = &conversion.view;
    const Stream stream(kernel.device.index);
    const oa_target target = oa_cuda_target(stream.handle);
    void *graph = nullptr;
    void *executable = nullptr;
    cu("cuStreamBeginCapture_v2", stream.handle, strictest_capture);
    conversion.send(&target);
    call.send(&target);
    cu("cuStreamEndCapture", stream.handle, &graph);
    cu("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    conversion.expect_nothing_written();
    for (const uint64_t seed : {1, 2}) {
        problem.mask = patchwork(seed);
        draw(source, problem.mask->visible);
        conversion.load(source);
        call.reset();
        cu("cuGraphLaunch", executable, stream.handle);
        cu("cuStreamSynchronize", stream.handle);
        EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem)));
    }
    cu("cuGraphExecDestroy", executable);
    cu("cuGraphDestroy", graph);
}

TEST_P(CudaTarget, TheThreadsContextIsLeftAlone) {
    const void *before = current_context();
    check({.shape = {1, 1, 1, 8, 8, 64}});
    EXPECT_EQ(current_context(), before);
}

std::vector<Kernel> cuda_devices() {
    std::vector<Kernel> kernels = one_per_device();
    std::erase_if(kernels, [](const Kernel &k) { return k.device.backend != OA_BACKEND_CUDA; });
    return kernels;
}

class CudaReplay : public ReplayTest {
protected:
    void TearDown() override {
        if (executable_ != nullptr) {
            cu("cuGraphExecDestroy", executable_);
            cu("cuGraphDestroy", graph_);
        }
    }

private:
    oa_target begin() override {
        stream_.emplace(kernel.device.index);
        cu("cuStreamBeginCapture_v2", stream_->handle, strictest_capture);
        return oa_cuda_target(stream_->handle);
    }

    void end() override {
        cu("cuStreamEndCapture", stream_->handle, &graph_);
        cu("cuGraphInstantiateWithFlags", &executable_, graph_, 0ULL);
    }

    void run() override {
        cu("cuGraphLaunch", executable_, stream_->handle);
        cu("cuStreamSynchronize", stream_->handle);
    }

    std::optional<Stream> stream_;
    void *graph_ = nullptr;
    void *executable_ = nullptr;
};
OA_INSTANTIATE(CudaReplay, cuda_devices());

TEST_P(CudaReplay, OfDecodeAtAnyLength) { check_decode(); }
TEST_P(CudaReplay, OfAPackedBatchThatChanges) { check_packed_batch(); }
TEST_P(CudaReplay, OfAGenerationStep) { check_generation(); }
TEST_P(CudaReplay, IsRecordedWithoutAllocating) { check_no_allocation(); }

// A context that is not the primary one, with a stream. It is current only while `current` runs.
class OwnContext {
public:
    explicit OwnContext(int index) {
        int device = 0;
        void *popped = nullptr;
        cu("cuDeviceGet", &device, index);
        cu("cuCtxCreate_v2", &handle, 0U, device);
        cu("cuStreamCreate", &stream, 0U);
        cu("cuCtxPopCurrent_v2", &popped);
    }
    OwnContext(const OwnContext &) = delete;
    OwnContext &operator=(const OwnContext &) = delete;
    ~OwnContext() { call_driver("cuCtxDestroy_v2", handle); }

    void current(const std::function<void()> &work) const {
        void *popped = nullptr;
        cu("cuCtxPushCurrent_v2", handle);
        work();
        cu("cuCtxPopCurrent_v2", &popped);
    }

    CUctx_st *handle = nullptr;
    CUstream_st *stream = nullptr;
};

using BorrowedCuda = std::unique_ptr<oa_device, Destroy<oa_device_close>>;

BorrowedCuda borrow_cuda(const oa_cuda_borrow_desc &borrowed) {
    oa_device *device = nullptr;
    MUST(oa_cuda_borrow(&borrowed, nullptr, &device, &error));
    return BorrowedCuda(device);
}

void *context_of(const Buffer &buffer) {
    constexpr int context_attribute = 1;
    void *context = nullptr;
    cu("cuPointerGetAttribute", &context, context_attribute, oa_buffer_range(buffer.get()).address);
    return context;
}

OA_SUITE(CudaBorrow, cuda_devices());

TEST_P(CudaBorrow, WorksInTheApplicationsContextAndLeavesItAlive) {
    const Problem problem{
        .shape = {2, 2, 1, 70, 150, 64}, .causal = true, .passes = OA_PASS_PREFILL};
    const Results wanted = check(problem).value_or(Results{});
    const OwnContext context(kernel.device.index);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto *const legacy_stream = reinterpret_cast<CUstream_st *>(uintptr_t{1});
    for (CUstream_st *stream :
         {context.stream, legacy_stream, static_cast<CUstream_st *>(nullptr)}) {
        const BorrowedCuda device =
            borrow_cuda(OA_CUDA_BORROW_DESC(.context = context.handle, .stream = stream));
        EXPECT_EQ(context_of(make_buffer(device.get(), 16)), context.handle);
        const Plan plan = make_plan(device.get(), plan_desc_of(problem, kernel));
        Call call(device.get(), plan.get(), problem);
        EXPECT_TRUE(same_bits(wanted, call.run()));

        call.reset();
        const Recording recording = make_recording(device.get());
        oa_target target = oa_recording_target(recording.get());
        call.send(&target);
        double seconds = 0;
        MUST(oa_recording_run(recording.get(), &seconds, &error));
        EXPECT_GT(seconds, 0);
        EXPECT_TRUE(same_bits(wanted, call.collect()));

        call.reset();
        target = oa_cuda_target(context.stream);
        call.send(&target);
        cu("cuStreamSynchronize", context.stream);
        EXPECT_TRUE(same_bits(wanted, call.collect()));
        EXPECT_EQ(current_context(), nullptr);
    }
    cu("cuStreamSynchronize", context.stream);
}

TEST_P(CudaBorrow, TheOwnQueueFollowsTheStreamsEarlierWork) {
    const OwnContext context(kernel.device.index);
    context.current([&] {
        const BorrowedCuda device = borrow_cuda(OA_CUDA_BORROW_DESC(.stream = context.stream));
        const size_t words = size_t{1} << 28;
        const Buffer buffer = make_buffer(device.get(), 4 * words);
        EXPECT_EQ(context_of(buffer), context.handle);
        for (unsigned value = 1; value <= 50; value++) {
            cu("cuMemsetD32Async", oa_buffer_range(buffer.get()).address, value, words,
               context.stream);
        }
        unsigned last = 0;
        MUST(oa_buffer_download(buffer.get(), 4 * words - 4, &last, 4, &error));
        EXPECT_EQ(last, 50U);
        EXPECT_EQ(current_context(), context.handle);
    });
}

TEST_P(CudaBorrow, RefusesWhatDoesNotBelongTogether) {
    const OwnContext context(kernel.device.index);
    const OwnContext other(kernel.device.index);
    oa_device *device = nullptr;
    oa_cuda_borrow_desc borrowed = OA_CUDA_BORROW_DESC();
    EXPECT_INVALID(oa_cuda_borrow(&borrowed, nullptr, &device, &error), "context is NULL");
    borrowed = OA_CUDA_BORROW_DESC(.context = context.handle, .stream = other.stream);
    EXPECT_INVALID(oa_cuda_borrow(&borrowed, nullptr, &device, &error), "another context");
    const oa_device_desc vulkan = OA_DEVICE_DESC(.backend = OA_BACKEND_VULKAN);
    EXPECT_INVALID(oa_cuda_borrow(&borrowed, &vulkan, &device, &error), "backend is vulkan");
    EXPECT_EQ(device, nullptr);
}

}  // namespace
}  // namespace oa_test
