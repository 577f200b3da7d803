#include "promises.hpp"

namespace oa_test {
namespace {

bool suits_matrix_units(const Problem &problem, int32_t largest_dim) {
    const auto fits = [&](int32_t dim) { return dim % 8 == 0 && dim <= largest_dim; };
    return problem.types.compute != OA_F32 && fits(problem.shape.dim) &&
           fits(problem.shape.v_dim) && alignment_of(problem) == 16;
}

bool matrix_takes(const Problem &problem) {
    const Types &types = problem.types;
    const auto loads = [&](oa_dtype dtype) {
        return dtype == types.compute || is_quantised(dtype);
    };
    const bool blocks_fit =
        !problem.mask || (problem.mask->block_q % 64 == 0 && problem.mask->block_kv % 64 == 0);
    return suits_matrix_units(problem, 256) && loads(types.k) && loads(types.v) && blocks_fit;
}

// TMA neither dequantises, nor gathers small pages or tiles that straddle them.
bool hopper_takes(const Problem &problem) {
    const bool is_shifted = problem.mask && problem.mask->positions;
    const bool pages_fit = !problem.pages || (problem.pages->size >= 16 && !is_shifted);
    return matrix_takes(problem) && !is_quantised(problem.types.k) &&
           !is_quantised(problem.types.v) && !problem.ring && pages_fit;
}

bool blackwell_takes(const Problem &problem) {
    const auto fits = [](int32_t dim) { return dim == 64 || dim == 128; };
    const bool blocks_fit =
        !problem.mask || (problem.mask->block_q % 128 == 0 && problem.mask->block_kv % 128 == 0);
    return hopper_takes(problem) && fits(problem.shape.dim) && fits(problem.shape.v_dim) &&
           blocks_fit && !problem.pages;
}

// The least that a chip with mma has is 99 KB, where the widest rows of f32 do not fit.
bool mma_takes(const Problem &problem, uint32_t shared_bytes) {
    const Types &types = problem.types;
    if (shared_bytes < 99 << 10) {
        return false;
    }
    if (problem.backward) {
        return suits_matrix_units(problem, 256) && types.k == types.compute &&
               types.v == types.compute;
    }
    const bool is_tight = shared_bytes < 200 << 10 && (types.k == OA_F32 || types.v == OA_F32);
    return suits_matrix_units(problem, is_tight ? 256 : OA_MAX_HEAD_DIM);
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
    if (name != "blackwell" && name != "hopper" && name != "mma" && name != "matrix") {
        return true;
    }
    if (kernel.device.no_matrix_units) {
        return false;
    }
    if (name == "mma") {
        return mma_takes(problem, open_device(kernel.device).info.shared_bytes);
    }
    if (shared_limit(kernel.device) != 0) {
        return false;
    }
    if (name == "blackwell") {
        return blackwell_takes(problem);
    }
    if (name == "matrix") {
        return matrix_takes(problem) &&
               (problem.types.compute == OA_F16 || has_bf16_matrices(kernel));
    }
    return hopper_takes(problem);
}

}  // namespace oa_test
