#include "rations.hpp"

#include <cstdlib>

namespace oa_test {
namespace {

enum Kernels : uint8_t {
    matrix = 1,
    portable = 2,
    decode = 4,
    portable_decode = 8,
    chosen = 16,  // by the plan, and so the first and the third
    tuned = matrix | decode | chosen,
    all = tuned | portable | portable_decode
};

// Structures that many tests share. Their head size is 64.
const std::pair<Problem, Kernels> shared_structures[] = {
    {{}, all},
    {{.mask = Mask{}}, all},
    {{.pages = Pages{16}}, tuned},
    {{.q_packing = Packing{}}, tuned},
    {{.q_packing = Packing{}, .pages = Pages{16}}, tuned},
    {{.ring = true}, decode},
    {{.mask = Mask{.positions = MaskLengths{}}}, matrix},
    {{.softcap = 1}, matrix},
    {{.bias = Bias{}}, portable},
    {{.types = {OA_BF16}}, portable},
    {{.types = {OA_F32}}, portable},
    {{.types = cache_of(OA_Q8_0, OA_Q8_0)}, portable},
    {{.types = cache_of(OA_Q4_0, OA_Q4_0)}, matrix},
    {{.types = cache_of(OA_F8_E4M3, OA_F8_E4M3)}, decode},
    {{.backward = Backward{}}, all},
    {{.mask = Mask{}, .backward = Backward{}}, portable},
    {{.q_packing = Packing{}, .backward = Backward{}}, portable},
    {{.backward = Backward{.grad_dtype = OA_F32}}, portable},
};

// Tests that compile structures of their own, for the features that are left.
const std::pair<const char *, Kernels> own_structures[] = {
    {"Basics.HeadSize128", matrix},
    {"HeadSizes.Of1And5", portable},
    {"HeadSizes.Of192Over128", matrix},
    {"ClosedForm.QueriesAreRoundedToTheComputeType", matrix},
    {"ClosedForm.ASinkCountsOnceInAnyNumberOfSplits", portable_decode},
    {"PlanBlocks.Of16", portable},
    {"MaskPositions.ModifiersKeepTheirOwnIndices", matrix},
    {"Scores.IndicesAreClampedToAnyShape", matrix},
    {"Scores.MinusInfinityHidesKeys", matrix},
    {"Scores.HiddenKeysAndUnusedMemoryChangeNoBit", matrix},
    {"Scores.NanOrInfinitySpoilsOnlyItsRow", matrix},
    {"ScoreProperty.ExactOperationsAgreeInEveryBit", portable},
    {"Decode.UnderAMaskByPosition", portable_decode},
    {"Packed.ExpressionsHaveFlatIndices", portable_decode},
    {"Paged.Of1", portable},
    {"Latent.Of576Over512InPages", portable_decode},
    {"RandomCaches.EverythingAtOnce", Kernels(decode | portable)},
    {"BackwardMasks.ByPositionInAPackedBatch", portable},
    {"BackwardModifiers.AllAtOnceInAPackedBatch", matrix},
};

// Tests for a single kernel or device run whatever they compile, but for these.
const char *const left_out[] = {
    "Devices.WorkWith32KiBOfSharedMemory",
    "Devices.WorkWith48KiBOfSharedMemory",
    "Passes.UsualCachesDecodeOnTheFastestBase",
    "BackwardMatrix.SplitsTheHeadOverTwoBuffers",
    "BackwardPortable.RunsUnrolledWithMoreThanAWordOfLines",
    "MatrixFallback.AnHonestDriverTakesTheRegisterRoute",
    "MatrixFallback.AnUnknownLayoutTakesTheSharedRoute",
    "MatrixKernel.RegistersTransposed",
    "MatrixKernel.SharedDirect",
    "MatrixKernel.StreamsBlocksInPagesWithSharedQueriesAndSplitValues",
    "MatrixKernel.DequantisesNativelyOnTheWayToSharedMemory",
    "MatrixKernel.SeveralTilesOfRowsAndKeys",
    "MatrixKernel.SplitValuesAndSharedQueries",
    "MatrixKernel.SubgroupsSplitKeys",
    "MatrixKernel.ValuesByDimension",
    "MatrixKernel.ConvertsAndPadsWhileLoading",
    "MatrixKernel.StagesWideQueriesInChunks",
    "MatrixKernel.NarrowsByHandOrNatively",
    "MatrixKernel.SmallestMaskBlocks",
    "VulkanPortable.RunsATileNarrowerThanItsColumns",
};

// The fields of its plan that make a new shader.
auto structure_of(const Problem &problem) {
    const oa_plan_desc d = plan_desc_of(problem, nullptr);
    return std::tuple(d.dtype, d.k_dtype, d.v_dtype, d.out_dtype, d.compute_dtype, d.bias_dtype,
                      d.qk_dim, d.v_dim, d.alignment, d.softcap, d.alibi, d.sinks, d.dropout,
                      d.mask_block_q, d.mask_block_kv, d.mask_by_position, d.score != nullptr,
                      d.page_size, d.packed, d.ring, d.passes & OA_PASS_BACKWARD, d.grad_dtype,
                      d.bias_gradient);
}

Kernels kind_of(const Kernel &kernel) {
    if (kernel.name == nullptr) {
        return chosen;
    }
    if (std::string_view(kernel.name) == "portable") {
        return kernel.decode ? portable_decode : portable;
    }
    return kernel.decode ? decode : matrix;
}

// With the slash that comes before its parameter.
std::string_view stem_of(std::string_view name) { return name.substr(0, name.find('/') + 1); }

bool is_running(const std::string &name) {
    const testing::TestInfo &test = *testing::UnitTest::GetInstance()->current_test_info();
    return name + '/' == test.test_suite_name() + ('.' + std::string(stem_of(test.name())));
}

// Whether the running test also exists for another kernel of this device.
bool has_rivals(const Kernel &kernel) {
    const testing::UnitTest &program = *testing::UnitTest::GetInstance();
    const testing::TestSuite &suite = *program.current_test_suite();
    const std::string own = program.current_test_info()->name();
    const std::string start = std::string(stem_of(own)) + label(kernel.device) + '_';
    for (int i = 0; i < suite.total_test_count(); i++) {
        const std::string name = suite.GetTestInfo(i)->name();
        if (name != own && name.starts_with(start)) {
            return true;
        }
    }
    return false;
}

}  // namespace

bool is_rationed(const DeviceId &id) {
    return id.backend != OA_BACKEND_REFERENCE && open_device(id).info.is_software &&
           std::getenv("OMNIATTN_EVERY_KERNEL") == nullptr;
}

bool is_left_out() { return std::ranges::any_of(left_out, is_running); }

bool may_compile(const Kernel &kernel, const Problem &problem) {
    for (auto [shared, kernels] : shared_structures) {
        shared.shape = {1, 1, 1, 1, 1, 64};
        if ((kernels & kind_of(kernel)) != 0 && structure_of(shared) == structure_of(problem)) {
            return true;
        }
    }
    for (const auto &[name, kernels] : own_structures) {
        if ((kernels & kind_of(kernel)) != 0 && is_running(name)) {
            return true;
        }
    }
    return !has_rivals(kernel);
}

std::vector<std::string> tests_that_rations_name() {
    std::vector<std::string> names(std::begin(left_out), std::end(left_out));
    for (const auto &entry : own_structures) {
        names.emplace_back(entry.first);
    }
    return names;
}

}  // namespace oa_test
