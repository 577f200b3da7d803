// Opening devices, their limits and their buffers.
#include "support/fixture.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"

namespace oa_test {
namespace {

class Devices : public KernelTest {
protected:
    void check_with_shared_bytes(uint32_t bytes) {
        if (kernel.device.backend == OA_BACKEND_REFERENCE) {
            GTEST_SKIP() << "the reference has no shared memory";
        }
        const uint32_t own = open_device(kernel.device).info.shared_bytes;
        kernel.device.max_shared_bytes = bytes;
        EXPECT_EQ(open_device(kernel.device).info.shared_bytes, std::min(own, bytes));
        check({.shape = {1, 2, 1, 131, 270, 128},
               .causal = true,
               .mask = patchwork(1, 32),
               .passes = OA_PASS_PREFILL});
        check({.shape = {1, 1, 1, 40, 70, 576},
               .types = {OA_F32},
               .causal = true,
               .passes = OA_PASS_PREFILL});
        if (!rationed) {
            check_split({.shape = {1, 2, 1, 3, 270, 128},
                         .causal = true,
                         .mask = patchwork(1, 32),
                         .passes = OA_PASS_DECODE});
        }
        check({.shape = {1, 16, 1, 1, 70, 576, 512},
               .types = cache_of(OA_Q8_0, OA_Q8_0),
               .v_in_k = true,
               .passes = OA_PASS_DECODE});
    }
};
OA_INSTANTIATE(Devices, one_per_device());

TEST_P(Devices, DescribeThemselves) {
    const oa_device_info &info = open_device(kernel.device).info;
    EXPECT_EQ(info.backend, kernel.device.backend);
    EXPECT_EQ(info.index, kernel.device.index);
    EXPECT_STRNE(info.name, "");
    EXPECT_STRNE(info.driver, "");
    ASSERT_GT(info.kernel_count, 0);
    const Device &opened = open_device(kernel.device);
    const bool is_reference = info.backend == OA_BACKEND_REFERENCE;
    EXPECT_EQ(opened.prefill_kernels().back(), is_reference ? "reference" : "portable");
    EXPECT_EQ(opened.offers("decode"), !is_reference);
}

TEST_P(Devices, HaveNoKernelThatTheSuiteLeavesOut) {
    const oa_device_info &info = open_device(kernel.device).info;
    for (int32_t i = 0; i < info.kernel_count; i++) {
        const std::vector<Kernel> known = kernels_named(info.kernels[i]);
        EXPECT_TRUE(std::any_of(known.begin(), known.end(), [&](const Kernel &one) {
            return one.device == kernel.device;
        })) << info.kernels[i];
    }
}

TEST_P(Devices, WorkWith16KiBOfSharedMemory) { check_with_shared_bytes(16 << 10); }
TEST_P(Devices, WorkWith32KiBOfSharedMemory) { check_with_shared_bytes(32 << 10); }
TEST_P(Devices, WorkWith48KiBOfSharedMemory) { check_with_shared_bytes(48 << 10); }

TEST_P(Devices, WorkWithoutMatrixUnits) {
    kernel.device.no_matrix_units = true;
    check({.shape = {1, 2, 1, 70, 150, 64}, .causal = true});
    EXPECT_EQ(open_device(kernel.device).prefill_kernels().size(), 1U);
    for (const Kernel &tuned : all_kernels()) {
        if (tuned.device == GetParam().device && !open_device(kernel.device).offers(tuned.name)) {
            const oa_plan_desc desc =
                OA_PLAN_DESC(.dtype = OA_F16, .q_heads = 1, .qk_dim = 64, .kernel = tuned.name);
            oa_plan *plan = nullptr;
            EXPECT_REFUSAL(oa_plan_create(device(), &desc, &plan, &error), OA_ERROR_UNSUPPORTED,
                           tuned.name);
        }
    }
}

TEST_P(Devices, CopyAnyBytesOfABuffer) {
    std::vector<uint8_t> wanted(1001, 7);
    const Buffer buffer = make_buffer(device(), wanted.size());
    EXPECT_EQ(oa_buffer_range(buffer.get()).bytes, wanted.size());
    EXPECT_EQ(oa_buffer_range(buffer.get()).address % 16, 0U);
    MUST(oa_buffer_upload(buffer.get(), 0, wanted.data(), wanted.size(), &error));
    const std::vector<uint8_t> piece{1, 2, 3};
    for (const int offset : {1, 502, 998}) {
        MUST(oa_buffer_upload(buffer.get(), offset, piece.data(), piece.size(), &error));
        std::copy(piece.begin(), piece.end(), wanted.begin() + offset);
    }
    std::vector<uint8_t> actual(wanted.size(), 7);
    MUST(oa_buffer_download(buffer.get(), 1, &actual[1], actual.size() - 1, &error));
    EXPECT_EQ(actual, wanted);
}

TEST_P(Devices, CopyLargeBuffers) {
    std::vector<uint64_t> wanted((70 << 20) / sizeof(uint64_t) + 1);
    for (size_t i = 0; i < wanted.size(); i++) {
        wanted[i] = scramble(i);
    }
    const size_t bytes = wanted.size() * sizeof(uint64_t);
    const Buffer buffer = make_buffer(device(), bytes + 3);
    std::vector<uint64_t> actual(wanted.size());
    MUST(oa_buffer_upload(buffer.get(), 3, wanted.data(), bytes, &error));
    MUST(oa_buffer_download(buffer.get(), 3, actual.data(), bytes, &error));
    EXPECT_TRUE(actual == wanted);
}

TEST_P(Devices, RefuseCopiesPastTheEndOfABuffer) {
    const Buffer buffer = make_buffer(device(), 100);
    uint8_t bytes[8] = {};
    EXPECT_INVALID(oa_buffer_upload(buffer.get(), 97, bytes, 4, &error), "4 bytes", "97", "100");
    EXPECT_INVALID(oa_buffer_download(buffer.get(), UINT64_MAX, bytes, 2, &error), "100");
    EXPECT_INVALID(oa_buffer_upload(buffer.get(), 0, nullptr, 4, &error), "from is NULL");
    EXPECT_INVALID(oa_buffer_download(buffer.get(), 0, nullptr, 4, &error), "to is NULL");
    const Buffer empty = make_buffer(device(), 0);
    EXPECT_EQ(oa_buffer_upload(empty.get(), 0, nullptr, 0, nullptr), OA_OK);
    EXPECT_INVALID(oa_buffer_download(empty.get(), 0, bytes, 1, &error), "0 bytes");
}

TEST_P(Devices, RefuseAnImpossibleBuffer) {
    oa_buffer *buffer = nullptr;
    EXPECT_REFUSAL(oa_buffer_create(device(), UINT64_MAX, &buffer, &error),
                   OA_ERROR_OUT_OF_DEVICE_MEMORY, "18446744073709551615");
    EXPECT_EQ(buffer, nullptr);
}

TEST_P(Devices, EndTheirListWithNoDevice) {
    const oa_device_desc desc = OA_DEVICE_DESC(.backend = kernel.device.backend, .index = 1000);
    oa_device *handle = device();
    EXPECT_REFUSAL(oa_device_open(&desc, &handle, &error), OA_ERROR_NO_DEVICE, "1000");
    EXPECT_EQ(handle, nullptr);
}

TEST(DeviceOpen, RefusesBadDescriptors) {
    const auto open = [](const oa_device_desc &desc, oa_error *error) {
        oa_device *device = nullptr;
        return oa_device_open(&desc, &device, error);
    };
    EXPECT_INVALID(open({}, &error), "size is 0");
    EXPECT_INVALID(open(OA_DEVICE_DESC(.index = -1), &error), "index", "-1");
    EXPECT_INVALID(open(OA_DEVICE_DESC(.max_shared_bytes = 1000), &error), "max_shared_bytes",
                   "1000", "16384");
    EXPECT_INVALID(oa_device_open(nullptr, nullptr, &error), "device is NULL");
}

TEST(DeviceOpen, NeverChoosesTheReference) {
    oa_device *device = nullptr;
    const oa_status status = oa_device_open(nullptr, &device, nullptr);
    if (status != OA_OK) {
        EXPECT_EQ(status, OA_ERROR_NO_DEVICE);
        return;
    }
    oa_device_info info = OA_DEVICE_INFO();
    MUST(oa_device_get_info(device, &info, &error));
    EXPECT_NE(info.backend, OA_BACKEND_REFERENCE);
    oa_device_close(device);
}

TEST(NullHandles, AreRefusedOrIgnored) {
    oa_device_info info = OA_DEVICE_INFO();
    oa_buffer *buffer = nullptr;
    oa_recording *recording = nullptr;
    EXPECT_INVALID(oa_device_get_info(nullptr, &info, &error), "device is NULL");
    EXPECT_INVALID(oa_device_get_info(reference_device(), nullptr, &error), "info is NULL");
    EXPECT_INVALID(oa_buffer_create(nullptr, 1, &buffer, &error), "device is NULL");
    EXPECT_INVALID(oa_buffer_create(reference_device(), 1, nullptr, &error), "buffer is NULL");
    EXPECT_INVALID(oa_buffer_upload(nullptr, 0, &info, 1, &error), "buffer is NULL");
    EXPECT_INVALID(oa_recording_create(nullptr, &recording, &error), "device is NULL");
    EXPECT_INVALID(oa_recording_run(nullptr, nullptr, &error), "recording is NULL");
    EXPECT_EQ(oa_recording_run(nullptr, nullptr, nullptr), OA_ERROR_INVALID_ARGUMENT);
    oa_buffer_destroy(nullptr);
    oa_recording_destroy(nullptr);
    oa_plan_destroy(nullptr);
    oa_device_close(nullptr);
}

}  // namespace
}  // namespace oa_test
