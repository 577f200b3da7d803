#include "promises.hpp"

namespace oa_test {
namespace {

bool tuned_kernels_take(const Problem &problem) {
    const Types &types = problem.types;
    const auto fits = [](int32_t dim) { return dim % 8 == 0 && dim <= 256; };
    const bool blocks_fit =
        !problem.mask || (problem.mask->block_q % 64 == 0 && problem.mask->block_kv % 64 == 0);
    return types.compute != OA_F32 && types.k == types.compute && types.v == types.compute &&
           fits(problem.shape.dim) && fits(problem.shape.v_dim) && alignment_of(problem) == 16 &&
           blocks_fit;
}

// The API does not tell, so a device that takes one bf16 problem is held to all of them.
bool has_bf16_matrices(const Kernel &kernel) {
    const Device &device = open_device(kernel.device);
    for (const char *known : {"H100", "H200"}) {
        if (std::strstr(device.info.name, known) != nullptr) {
            return true;
        }
    }
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_BF16, .q_heads = 1, .qk_dim = 64, .kernel = kernel.name);
    oa_plan *plan = nullptr;
    const oa_status status = oa_plan_create(device.handle, &desc, &plan, nullptr);
    oa_plan_destroy(plan);
    return status == OA_OK;
}

}  // namespace

bool promises(const Kernel &kernel, const Problem &problem) {
    const std::string name = kernel.name != nullptr ? kernel.name : "";
    if (name != "hopper" && name != "matrix") {
        return true;
    }
    const bool restricted = kernel.device.max_shared_bytes != 0 || kernel.device.no_matrix_units;
    if (restricted || !tuned_kernels_take(problem)) {
        return false;
    }
    return name == "hopper" || problem.types.compute == OA_F16 || has_bf16_matrices(kernel);
}

}  // namespace oa_test
