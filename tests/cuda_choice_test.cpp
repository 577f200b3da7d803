// The kernels and tiles that plans take on each kind of NVIDIA chip. It needs neither a GPU nor
// NVRTC: the backend's own lists and rules run on a device that compiles nothing.
extern "C" {
#include "../backends/cuda/device.h"
#include "../backends/cuda/kernel.h"
#include "plan.h"
}

#include <deque>

#include "support/built_in.hpp"
#include "support/fixture.hpp"

namespace oa_test {
namespace {

struct CudaChip {
    int architecture;
    uint32_t shared_bytes;
};

constexpr CudaChip sm_75{75, 64 << 10};
constexpr CudaChip sm_80{80, 163 << 10};
constexpr CudaChip sm_89{89, 99 << 10};
constexpr CudaChip sm_90{90, 227 << 10};
constexpr CudaChip sm_100{100, 227 << 10};
constexpr CudaChip sm_120{120, 99 << 10};

class PaperDevice {
public:
    explicit PaperDevice(CudaChip chip, uint32_t max_shared_bytes = 0) : chip_(chip) {
        cuda_.architecture = chip.architecture;
        table_.kernels = without_compiler(table_.kernels);
        table_.backward_kernels = without_compiler(table_.backward_kernels);
        table_.utility = without_compiler(table_.utility);
        table_.open = [](oa_device *device, const void *borrowed, oa_error *) {
            const auto *self = static_cast<const PaperDevice *>(borrowed);
            device->native = &self->cuda_;
            (void)snprintf(device->driver, sizeof device->driver, "sm_%d",
                           self->chip_.architecture);
            device->shared_bytes = self->chip_.shared_bytes;
            return OA_OK;
        };
        table_.close = [](oa_device *) {};
        table_.release_program = [](oa_device *, oa_program *) {};
        const oa_device_desc desc = OA_DEVICE_DESC(.max_shared_bytes = max_shared_bytes);
        MUST(oa_device_open_on(&table_, &desc, this, &device_, &error));
    }

    PaperDevice(const PaperDevice &) = delete;
    PaperDevice &operator=(const PaperDevice &) = delete;
    ~PaperDevice() { oa_device_close(device_); }

    // Of prefill, decode, dq and dkv, as far as the plan has them; or else its refusal.
    [[nodiscard]] std::string choices(const oa_plan_desc &desc, bool with_settings = false) const {
        oa_plan *created = nullptr;
        oa_error error{};
        if (oa_plan_create(device_, &desc, &created, &error) != OA_OK) {
            return error.message;
        }
        const Plan plan(created);
        std::string text;
        for (const oa_choice *one : {&plan->prefill, &plan->decode, &plan->queries, &plan->keys}) {
            if (one->program != nullptr) {
                text += std::string(text.empty() ? "" : " ") + one->program->kernel->name;
                text += with_settings ? std::string(":") + one->settings_text : "";
            }
        }
        return text;
    }

private:
    const oa_kernel *without_compiler(const oa_kernel *kernel) {
        oa_kernel &copy =
            kernels_.emplace_back(*reinterpret_cast<const oa_cuda_kernel *>(kernel)).base;
        copy.compile = [](oa_device *, oa_program *, oa_error *) { return OA_OK; };
        return &copy;
    }

    const oa_kernel *const *without_compiler(const oa_kernel *const *kernels) {
        std::vector<const oa_kernel *> &list = lists_.emplace_back();
        for (; *kernels != nullptr; kernels++) {
            list.push_back(without_compiler(*kernels));
        }
        list.push_back(nullptr);
        return list.data();
    }

    CudaChip chip_;
    mutable oa_cuda_device cuda_{};
    oa_backend_table table_ = oa_cuda_backend;
    std::deque<oa_cuda_kernel> kernels_;
    std::deque<std::vector<const oa_kernel *>> lists_;
    oa_device *device_ = nullptr;
};

oa_plan_desc every_pass(int32_t qk_dim, int32_t v_dim, oa_dtype dtype = OA_BF16) {
    oa_plan_desc desc = OA_PLAN_DESC(.dtype = dtype, .q_heads = 8, .kv_heads = 2, .qk_dim = qk_dim);
    desc.v_dim = v_dim;
    desc.passes = OA_PASS_PREFILL | OA_PASS_DECODE | OA_PASS_BACKWARD;
    return desc;
}

TEST(CudaChoice, MmaIsTheDefaultOfEveryPassButOnHopper) {
    for (const oa_dtype dtype : {OA_F16, OA_BF16}) {
        for (const int32_t dim : {64, 128, 256}) {
            const oa_plan_desc desc = every_pass(dim, dim, dtype);
            for (const CudaChip chip : {sm_80, sm_89, sm_100, sm_120}) {
                EXPECT_EQ(PaperDevice(chip).choices(desc), "mma mma mma mma") << chip.architecture;
            }
            EXPECT_EQ(PaperDevice(sm_90).choices(desc), "hopper mma hopper hopper");
            EXPECT_EQ(PaperDevice(sm_75).choices(desc), "portable portable portable portable");
        }
    }
}

// Each mask block, with plain scores and with work on them.
std::vector<oa_plan_desc> variants_of(oa_plan_desc desc) {
    std::vector<oa_plan_desc> variants;
    for (const int32_t block_q : {0, 16, 32, 64, 128}) {
        for (const int32_t block_kv : {16, 32, 64, 128}) {
            for (const bool softcap : {false, true}) {
                desc.mask = block_q != 0;
                desc.mask_block_q = block_q;
                desc.mask_block_kv = block_q != 0 ? block_kv : 0;
                desc.softcap = softcap;
                variants.push_back(desc);
            }
        }
    }
    return variants;
}

TEST(CudaChoice, MmaTakesEveryHeadSizeAndMaskBlockOnSm120) {
    for (int32_t qk_dim = 8; qk_dim <= 256; qk_dim += 8) {
        for (const int32_t v_dim : {8, qk_dim, 248}) {
            const PaperDevice device(sm_120);
            for (const oa_plan_desc &desc : variants_of(every_pass(qk_dim, v_dim))) {
                ASSERT_EQ(device.choices(desc), "mma mma mma mma")
                    << qk_dim << " over " << v_dim << ", blocks " << desc.mask_block_q << " by "
                    << desc.mask_block_kv << ", softcap " << desc.softcap;
            }
        }
    }
}

// So what runs on an H100 under that limit is what sm_120 would run.
TEST(CudaChoice, ALimitOnSharedMemoryGivesAnotherChipsTiles) {
    for (const CudaChip chip : {sm_80, sm_89, sm_120}) {
        const PaperDevice own(chip);
        const PaperDevice limited(sm_90, chip.shared_bytes);
        for (const int32_t dim : {40, 64, 128, 192, 256}) {
            for (oa_plan_desc desc : variants_of(every_pass(dim, dim))) {
                const std::string wanted = own.choices(desc, true);
                desc.kernel = "mma";
                ASSERT_EQ(limited.choices(desc, true), wanted);
            }
        }
    }
    EXPECT_NE(PaperDevice(sm_120).choices(every_pass(256, 256), true),
              PaperDevice(sm_100).choices(every_pass(256, 256), true));
}

// A row that the kernel refused would be passed over in silence.
TEST(CudaChoice, PlansTakeEveryRowOfHoppersTable) {
    const PaperDevice device(sm_90);
    ASSERT_FALSE(built_in_rows("hopper").empty());
    for (const oa_built_in_row &row : built_in_rows("hopper")) {
        for (const oa_dtype dtype : {OA_F16, OA_BF16}) {
            oa_plan_desc desc = plan_of_class(row, dtype);
            const std::string taken = device.choices(desc, true);
            desc.kernel = "hopper";
            desc.kernel_settings = row.settings;
            EXPECT_EQ(taken, device.choices(desc, true));
        }
    }
}

TEST(CudaChoice, BackwardFallsBackToPortableWhereMmaDeclines) {
    const PaperDevice device(sm_120);
    EXPECT_EQ(device.choices(every_pass(576, 512)), "mma mma portable portable");
    oa_plan_desc mixed = every_pass(64, 64);
    mixed.k_dtype = OA_F32;
    mixed.compute_dtype = OA_BF16;
    EXPECT_EQ(device.choices(mixed), "mma mma portable portable");
}

TEST(CudaChoice, MmaBackwardNamesASettingThatItRefuses) {
    const std::pair<const char *, const char *> cases[] = {
        {"dq.warp_tokens=24", "warp_tokens is 24"},
        {"dq.tile_q=72", "tile_q is 72"},
        {"dkv.tile_kv=512", "tile_kv is 512"},
        {"dkv.tile_q=48,dkv.strip=32", "tile_q is 48"},
        {"dq.pairing=3", "pairing is 3"},
        {"dq.pairing=2,dq.stages=2", "stages is 2"},
        {"dq.tile_kv=128,dq.stages=6", "shared memory"},
    };
    const PaperDevice device(sm_120);
    for (const auto &[settings, words] : cases) {
        oa_plan_desc desc = every_pass(128, 128);
        desc.kernel = "mma";
        desc.passes = OA_PASS_BACKWARD;
        desc.kernel_settings = settings;
        const std::string refusal = device.choices(desc);
        EXPECT_NE(refusal.find(words), std::string::npos) << settings << ": " << refusal;
    }
}

oa_plan_desc backward_with_atomics() {
    return OA_PLAN_DESC(.dtype = OA_F16, .q_heads = 8, .qk_dim = 128, .passes = OA_PASS_BACKWARD,
                        .atomics = true);
}

TEST(CudaChoice, HopperSumsDqOnlyWhereItMayAndThatPays) {
    const PaperDevice device(sm_90);
    const auto sums = [&](auto change) {
        oa_plan_desc desc = backward_with_atomics();
        change(desc);
        const std::string taken = device.choices(desc, true);
        EXPECT_TRUE(taken.starts_with("hopper:")) << taken;
        return taken.ends_with("sums_dq=1");
    };
    EXPECT_TRUE(sums([](oa_plan_desc &) {}));
    EXPECT_TRUE(sums([](oa_plan_desc &desc) { desc.qk_dim = 64; }));
    EXPECT_TRUE(sums([](oa_plan_desc &desc) { desc.typical_kv_len = 2048; }));
    EXPECT_FALSE(sums([](oa_plan_desc &desc) {
        desc.typical_kv_len = 2048;
        desc.causal = true;
    }));
    EXPECT_FALSE(sums([](oa_plan_desc &desc) { desc.atomics = false; }));
    EXPECT_FALSE(sums([](oa_plan_desc &desc) { desc.window = true; }));
    EXPECT_FALSE(sums([](oa_plan_desc &desc) { desc.softcap = true; }));
    EXPECT_FALSE(sums([](oa_plan_desc &desc) { desc.qk_dim = 192; }));
}

TEST(CudaChoice, HopperSumsDqInOrderOnlyOverManyLongAndEvenItems) {
    const PaperDevice device(sm_90);
    const auto sums = [&](auto change) {
        oa_plan_desc desc = backward_with_atomics();
        desc.atomics = false;
        desc.typical_batch = 4;
        desc.typical_q_len = desc.typical_kv_len = 4096;
        change(desc);
        return device.choices(desc, true).back() - '0';
    };
    EXPECT_EQ(sums([](oa_plan_desc &) {}), 2);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.qk_dim = 64; }), 2);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.atomics = true; }), 1);
    EXPECT_EQ(sums([](oa_plan_desc &desc) {
                  desc.typical_kv_len = 1024;
                  desc.typical_batch = 64;
              }),
              0);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.typical_batch = 0; }), 0);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.typical_batch = 2; }), 0);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.qk_dim = 80; }), 0);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.kv_heads = 1; }), 0);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.causal = true; }), 0);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.mask = true; }), 0);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.softcap = true; }), 0);
    EXPECT_EQ(sums([](oa_plan_desc &desc) { desc.batch_invariant = true; }), 0);
}

TEST(CudaChoice, HopperSaysWhyItCannotSumDq) {
    const std::pair<void (*)(oa_plan_desc &), const char *> cases[] = {
        {[](oa_plan_desc &desc) { desc.atomics = false; }, "a plan with atomics"},
        {[](oa_plan_desc &desc) { desc.kernel_settings = "dq.sums_dq=1"; }, "only for dkv"},
        {[](oa_plan_desc &desc) {
             desc.kernel_settings = "dkv.sums_dq=2";
             desc.mask = true;
         },
         "no block mask"},
        {[](oa_plan_desc &desc) { desc.dropout = true; }, "dropout"},
        {[](oa_plan_desc &desc) { desc.v_dim = 136; }, "head sizes up to 128"},
        {[](oa_plan_desc &desc) { desc.out_dtype = OA_F32; }, "in compute_dtype"},
    };
    for (const auto &[change, words] : cases) {
        oa_plan_desc desc = backward_with_atomics();
        desc.kernel = "hopper";
        desc.kernel_settings = "dkv.sums_dq=1";
        change(desc);
        const std::string refusal = PaperDevice(sm_90).choices(desc);
        EXPECT_NE(refusal.find(words), std::string::npos) << refusal;
    }
}

oa_plan_desc hopper_prefill(int32_t dim) {
    oa_plan_desc desc = every_pass(dim, dim);
    desc.passes = OA_PASS_PREFILL;
    desc.kernel = "hopper";
    return desc;
}

TEST(CudaChoice, HopperTakesAThirdConsumerUnlessItsTilesWasteTooMuch) {
    const auto has_three = [](int64_t tokens, bool causal) {
        oa_plan_desc desc = hopper_prefill(64);
        desc.causal = causal;
        desc.typical_q_len = desc.typical_kv_len = tokens;
        return PaperDevice(sm_90).choices(desc, true).find("tile_q=192") != std::string::npos;
    };
    EXPECT_TRUE(has_three(0, false));
    EXPECT_TRUE(has_three(384, false));
    EXPECT_TRUE(has_three(8192, true));
    EXPECT_FALSE(has_three(0, true));
    EXPECT_FALSE(has_three(256, false));
    EXPECT_FALSE(has_three(640, true));
}

TEST(CudaChoice, HopperBuffersItsOutputWhereItCan) {
    const PaperDevice device(sm_90);
    const oa_plan_desc plain = hopper_prefill(128);
    EXPECT_NE(device.choices(plain, true).find("out_stages=1"), std::string::npos);

    std::vector<oa_plan_desc> others(4, plain);
    others[0].packed = true;
    others[1].mask = others[1].mask_by_position = true;
    others[2].out_dtype = OA_F32;
    others[3] = hopper_prefill(256);
    for (oa_plan_desc desc : others) {
        EXPECT_NE(device.choices(desc, true).find("out_stages=0"), std::string::npos);
        desc.kernel_settings = "tile_q=128,tile_kv=128,out_stages=1";
        const std::string refusal = device.choices(desc);
        EXPECT_NE(refusal.find(desc.qk_dim == 256 ? "shared memory" : "out_stages is 1"),
                  std::string::npos)
            << refusal;
    }
}

TEST(CudaChoice, SettingsOfDecodeGoToTheFirstKernelThatDecodes) {
    const oa_plan_desc desc = OA_PLAN_DESC(.dtype = OA_F16, .q_heads = 8, .qk_dim = 64,
                                           .kernel = "decode", .kernel_settings = "warp_rows=16");
    EXPECT_EQ(PaperDevice(sm_90).choices(desc), "mma");
}

}  // namespace
}  // namespace oa_test
