#include "turns.hpp"

#include <cstdlib>

#include "fixture.hpp"
#include "promises.hpp"
#include "random.hpp"

namespace oa_test {
namespace {

// The fields of a plan that make a new shader, apart from its mask and the layout of its cache.
uint64_t hash_of_arithmetic(const oa_plan_desc &desc) {
    uint64_t sum = hash(0, desc.dtype, desc.k_dtype, desc.v_dtype, desc.out_dtype);
    sum = hash(sum, desc.compute_dtype, desc.qk_dim, desc.v_dim, desc.alignment);
    sum = hash(sum, desc.softcap, desc.alibi, desc.sinks, desc.dropout);
    for (const char letter : std::string_view(desc.score != nullptr ? desc.score : "")) {
        sum = hash(sum, letter);
    }
    return hash(sum, desc.bias_dtype, desc.grad_dtype, desc.bias_gradient);
}

uint64_t hash_of_structure(const oa_plan_desc &desc) {
    const uint64_t masked = hash(hash_of_arithmetic(desc), desc.mask_block_q, desc.mask_block_kv,
                                 desc.mask_by_position);
    return hash(masked, desc.page_size, desc.packed, desc.ring, desc.passes & OA_PASS_BACKWARD);
}

bool is_portable(const Kernel &kernel) { return std::string_view(kernel.name) == "portable"; }

// Whether this base runs the problem itself, which "decode" may leave to the portable one.
bool takes(const Kernel &kernel, const Problem &problem) {
    const Kernel base =
        kernel.decode && !is_portable(kernel) ? Kernel{kernel.device, "matrix"} : kernel;
    return open_device(base.device).offers(base.name) && promises(base, problem);
}

}  // namespace

bool kernels_take_turns(const DeviceId &id) {
    return id.backend != OA_BACKEND_REFERENCE && open_device(id).info.is_software &&
           std::getenv("OMNIATTN_EVERY_KERNEL") == nullptr;
}

bool has_turn(const Kernel &kernel, const std::vector<Kernel> &rivals, const Problem &problem) {
    const oa_plan_desc desc = plan_desc_of(problem, nullptr);
    const oa_plan_desc plain = plan_desc_of({.shape = {1, 1, 1, 1, 1, 64}}, nullptr);
    const bool is_f16_of_64 = hash_of_arithmetic(desc) == hash_of_arithmetic(plain);
    const bool is_dense = desc.page_size == 0 && !desc.packed && !desc.ring;
    const bool has_usual_mask =
        desc.mask_block_q == 128 && desc.mask_block_kv == 128 && !desc.mask_by_position;
    if (rivals.size() < 2 || (is_f16_of_64 && is_dense && (!desc.mask || has_usual_mask))) {
        return true;
    }
    // Plans that choose compile these for the tuned kernels anyway.
    const bool is_usual_cache =
        is_f16_of_64 && !desc.mask && !desc.ring && (desc.page_size == 0 || desc.page_size == 16);
    if (kernel.name == nullptr || (is_usual_cache && !is_portable(kernel))) {
        return is_usual_cache;
    }
    // The lowest score wins, so a structure keeps its kernel in any test that has it.
    const auto score = [&](const Kernel &one) {
        return hash(hash_of_structure(desc), is_portable(one), one.decode);
    };
    const auto may_run = [&](const Kernel &one) {
        return one.name != nullptr && takes(one, problem) && (!is_usual_cache || is_portable(one));
    };
    return may_run(kernel) && std::ranges::none_of(rivals, [&](const Kernel &rival) {
               return may_run(rival) && score(rival) < score(kernel);
           });
}

std::vector<Kernel> kernels_of_this_test(const DeviceId &id) {
    const testing::UnitTest &program = *testing::UnitTest::GetInstance();
    const testing::TestSuite &suite = *program.current_test_suite();
    const std::string name = program.current_test_info()->name();
    const std::string stem = name.substr(0, name.find('/') + 1);
    std::vector<Kernel> kernels = kernels_and_devices();
    std::erase_if(kernels, [&](const Kernel &kernel) {
        const std::string wanted = stem + label(kernel);
        bool is_listed = false;
        for (int i = 0; i < suite.total_test_count() && !is_listed; i++) {
            is_listed = wanted == suite.GetTestInfo(i)->name();
        }
        return kernel.device != id || !is_listed;
    });
    return kernels;
}

}  // namespace oa_test
