// blackwell's descriptors against known values, and the model's reading of them against the PTX
// manual's examples and, on sm_90, against the hardware.
#include <array>

#include "support/fixture.hpp"
#include "tcgen05/model.hpp"

extern "C" {
#include "../backends/cuda/device.h"
#include "../backends/cuda/kernel.h"
#include "error.h"
}

namespace oa_test {
namespace {

using u32 = uint32_t;
using u64 = uint64_t;
#define DEVICE inline
#include "../backends/cuda/kernels/tcgen05_descriptors.cuh"
#include "tcgen05/model_decoding.cuh"

// Worked out from tables 40 and 42 of the manual. CUTLASS's bit fields give the same.
constexpr u64 keys_at_0x8420 = 0x4000'4040'0001'0842;
constexpr u64 values_at_0x20800 = 0x4000'4040'0400'2080;
constexpr u32 f16_scores = 0x0820'0010;
constexpr u32 bf16_scores = 0x0820'0490;
constexpr u32 f16_output_of_64 = 0x0811'0010;
constexpr u32 bf16_output_of_128 = 0x0821'0490;

TEST(BlackwellDescriptors, HaveTheKnownValues) {
    EXPECT_EQ(operand_descriptor(0x8420, Major::K, 16384), keys_at_0x8420);
    EXPECT_EQ(operand_descriptor(0x20800, Major::MN, 16384), values_at_0x20800);
    EXPECT_EQ(advanced(operand_descriptor(0x8400, Major::K, 16384), 32), keys_at_0x8420);
    EXPECT_EQ(product_descriptor(false, 128, 128, Major::K), f16_scores);
    EXPECT_EQ(product_descriptor(true, 128, 128, Major::K), bf16_scores);
    EXPECT_EQ(product_descriptor(false, 128, 64, Major::MN), f16_output_of_64);
    EXPECT_EQ(product_descriptor(true, 128, 128, Major::MN), bf16_output_of_128);
}

// Empty if it is refused.
std::vector<u32> meaning_of_product(u32 descriptor) {
    model::Product p{};
    if (model::decode_product(descriptor, p) != nullptr) {
        return {};
    }
    std::vector<u32> meaning = {p.m, p.n};
    for (const model::Operand &operand : {p.a, p.b}) {
        meaning.insert(meaning.end(), {operand.is_bf16, operand.is_negated, operand.is_mn_major});
    }
    return meaning;
}

// The addresses of a 16 by 128 matrix, by k and then n. Empty if it is refused.
std::vector<u32> meaning_of_matrix(u64 descriptor, bool is_mn_major) {
    model::SharedMatrix matrix{};
    std::vector<u32> addresses;
    if (model::decode_matrix(descriptor, is_mn_major, matrix) == nullptr) {
        for (u32 i = 0; i < 16 * 128; i++) {
            addresses.push_back(model::element_address(matrix, i % 128, i / 128));
        }
    }
    return addresses;
}

TEST(Tcgen05Decoding, ReadsTheKnownValues) {
    using Words = std::vector<u32>;
    EXPECT_EQ(meaning_of_product(f16_scores), (Words{128, 128, 0, 0, 0, 0, 0, 0}));
    EXPECT_EQ(meaning_of_product(f16_output_of_64), (Words{128, 64, 0, 0, 0, 0, 0, 1}));
    EXPECT_EQ(meaning_of_product(bf16_output_of_128 | 1 << 13),
              (Words{128, 128, 1, 1, 0, 1, 0, 1}));
    // Key 9 at its dimension 19, and dimension 67 of key 9.
    EXPECT_EQ(meaning_of_matrix(keys_at_0x8420, false).at(3 * 128 + 9), 0x8400 + 9 * 128 + 48 + 6);
    EXPECT_EQ(meaning_of_matrix(values_at_0x20800, true).at(9 * 128 + 67),
              0x20800 + 16384 + 9 * 128 + 16 + 6);
}

TEST(Tcgen05Decoding, IgnoresNoBit) {
    for (const u32 product : {f16_scores, bf16_output_of_128}) {
        for (int bit = 0; bit < 32; bit++) {
            EXPECT_NE(meaning_of_product(product ^ 1U << bit), meaning_of_product(product)) << bit;
        }
    }
    for (const bool is_mn_major : {false, true}) {
        const u64 matrix = is_mn_major ? values_at_0x20800 : keys_at_0x8420;
        for (int bit = 0; bit < 64; bit++) {
            EXPECT_NE(meaning_of_matrix(matrix ^ u64{1} << bit, is_mn_major),
                      meaning_of_matrix(matrix, is_mn_major))
                << bit;
        }
    }
}

TEST(Tcgen05Decoding, RefusesReservedBitsAndIllegalShapes) {
    for (const int bit : {0, 1, 2, 3, 5, 6, 8, 9, 11, 12, 23, 29, 30, 31}) {
        EXPECT_TRUE(meaning_of_product(f16_scores | 1U << bit).empty()) << bit;
    }
    for (const auto &[m, n] : {std::pair{256U, 128U}, {96, 128}, {128, 0}, {128, 264}}) {
        EXPECT_TRUE(meaning_of_product(m >> 4 << 24 | n >> 3 << 17 | 0x10).empty()) << m << n;
    }
    for (const int bit : {14, 15, 30, 31, 46, 47, 48, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61}) {
        EXPECT_TRUE(meaning_of_matrix(values_at_0x20800 ^ u64{1} << bit, true).empty()) << bit;
    }
}

constexpr u64 version_bit = u64{1} << 46;

u64 matrix_descriptor(u64 start, u64 leading_bytes, u64 stride_bytes, u64 swizzle) {
    return start >> 4 | leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 | version_bit |
           swizzle << 61;
}

// Figures 190 to 192: ((8, chunks, 2), (8, 2)) : ((1, 8, repeat), (8 * chunks, lower)), in
// elements.
TEST(Tcgen05Decoding, GivesTheLayoutsOfTheManualsExamples) {
    struct Example {
        u64 descriptor;
        u32 chunks;
        u32 repeat;
        u32 lower;
    };
    for (const Example &e : {Example{matrix_descriptor(0, 256, 128, 0), 1, 64, 128},
                             Example{matrix_descriptor(0, 256, 512, 6), 2, 128, 256},
                             Example{matrix_descriptor(0, 512, 1024, 4), 4, 256, 512}}) {
        const std::vector<u32> addresses = meaning_of_matrix(e.descriptor, true);
        const u32 width = 8 * e.chunks;
        for (u32 k = 0; k < 16; k++) {
            for (u32 n = 0; n < 2 * width; n++) {
                const u32 plain =
                    2 * (n % width + n / width * e.repeat + k % 8 * width + k / 8 * e.lower);
                ASSERT_EQ(addresses.at(k * 128 + n), plain ^ plain / 128 % e.chunks * 16)
                    << e.chunks << " chunks, k " << k << ", n " << n;
            }
        }
    }
}

// ---- With NVRTC ----

oa_program plain_program(const oa_cuda_kernel &kernel) {
    return {.kernel = &kernel.base,
            .structure = {.q_dtype = OA_F16,
                          .k_dtype = OA_F16,
                          .v_dtype = OA_F16,
                          .out_dtype = OA_F16,
                          .compute_dtype = OA_F16,
                          .qk_dim = 64,
                          .v_dim = 64},
            .settings = {{256, 128, 2}}};
}

TEST(Tcgen05Model, CompilesWithTheKernelForSm90) {
    constexpr int newest_driver = 13;
    oa_nvrtc nvrtc{};
    oa_error error{};
    if (oa_nvrtc_open(&nvrtc, newest_driver, &error) != OA_OK) {
        ASSERT_FALSE(is_required("nvrtc")) << error.message;
        GTEST_SKIP() << error.message;
    }
    use_model(nvrtc);
    const oa_program program = plain_program(oa_cuda_blackwell);
    oa_cubin cubin{};
    EXPECT_EQ(oa_nvrtc_compile(&nvrtc, &program, 90, &cubin, &error), OA_OK)
        << (cubin.log != nullptr ? cubin.log : error.message);
    oa_cubin_free(&cubin);
    oa_nvrtc_close(&nvrtc);
}

// Runs tcgen05/hardware/wgmma_reader.cu.
class Tcgen05Layouts : public KernelTest {
protected:
    std::vector<u32> read_by_wgmma(u64 descriptor, int is_mn_major) {
        const oa_cuda_device *cuda = oa_cuda(device());
        if (program_.native == nullptr) {
            reader_.source_name = "wgmma_reader";
            reader_.block = [](const oa_structure *, const oa_settings *) {
                return oa_cuda_block{128, 0};
            };
            MUST(oa_cuda_compile_program(device(), &program_, &error));
        }
        std::vector<u32> addresses(size_t{16} * 128);
        const size_t bytes = addresses.size() * sizeof(u32);
        const Buffer buffer = make_buffer(device(), bytes);
        u64 address = oa_buffer_range(buffer.get()).address;
        descriptor &= ~version_bit;
        std::array<void *, 3> parameters = {&descriptor, &is_mn_major, &address};
        const oa_cu_launch shape = {
            .grid = {1, 1, 1}, .block = {128, 1, 1}, .stream = cuda->stream};
        oa_cu_handle function = static_cast<oa_cuda_program *>(program_.native)->function;
        MUST(oa_cuda_enter(cuda, &error));
        EXPECT_EQ(cuda->driver.cuLaunchKernelEx(&shape, function, parameters.data(), nullptr), 0);
        oa_cuda_leave(cuda);
        MUST(oa_buffer_download(buffer.get(), 0, addresses.data(), bytes, &error));
        return addresses;
    }

    void expect_agreement(u64 descriptor, bool is_mn_major) {
        EXPECT_EQ(meaning_of_matrix(descriptor, is_mn_major),
                  read_by_wgmma(descriptor, is_mn_major ? 1 : 0))
            << std::hex << descriptor << (is_mn_major ? ", MN-major" : ", K-major");
    }

    void TearDown() override {
        if (program_.native != nullptr) {
            oa_cuda_release_program(device(), &program_);
        }
    }

private:
    oa_cuda_kernel reader_ = oa_cuda_blackwell;
    oa_program program_ = plain_program(reader_);
};

std::vector<Kernel> modelled_kernels() {
    std::vector<Kernel> kernels = kernels_named("blackwell");
    std::erase_if(kernels, [](const Kernel &kernel) { return !kernel.device.models_blackwell; });
    return kernels;
}
OA_INSTANTIATE(Tcgen05Layouts, modelled_kernels());

TEST_P(Tcgen05Layouts, AreWhatWgmmaReads) {
    for (u32 step = 0; step < 4; step++) {
        expect_agreement(operand_descriptor(1024 + 32 * step, Major::K, 16384), false);
        expect_agreement(operand_descriptor(1024 + 2048 * step, Major::MN, 16384), true);
    }
    for (const u64 swizzle : {0, 6, 4, 2}) {
        expect_agreement(matrix_descriptor(1024, swizzle == 0 ? 384 : 16, 2048, swizzle), false);
        expect_agreement(matrix_descriptor(1024, 3072, 1024, swizzle), true);
    }
}

}  // namespace
}  // namespace oa_test
