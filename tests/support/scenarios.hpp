// Short uses of a device, each call a step that may fail. They check whatever they compute.
#ifndef OA_TESTS_SCENARIOS_HPP
#define OA_TESTS_SCENARIOS_HPP

#include "faults.hpp"

namespace oa_test {

// Q and K are zero and row j of V is all j, so a row's output is the mean of the keys that it sees.
class Averages {
public:
    static constexpr int64_t tokens = 20;
    static constexpr int64_t dim = 64;

    Averages(Trial &trial, oa_device *device);

    static oa_plan_desc plan_desc();  // causal

    // For the last `rows` tokens.
    [[nodiscard]] oa_forward_args args(int64_t rows = tokens) const;
    [[nodiscard]] oa_backward_args backward_args(const oa_forward_args *forward) const;

    // Checks the output of such a call, and spoils it for the next.
    void check(Trial &trial, int64_t rows = tokens) const;

    enum Slot { zeros, values, out, lse, dq, dk, dv, spare, slots };
    [[nodiscard]] oa_range range(Slot slot) const;
    [[nodiscard]] oa_tensor tensor(Slot slot, int64_t rows = tokens) const;
    std::vector<float> download(Trial &trial, Slot slot) const;

private:
    Buffer buffer_;
};

// Prefill on the own queue, and decode twice in a timed recording.
void run_inference(Trial &trial, oa_device *device);

// A host mask and a converted one, forward, backward, appending and merging, all in a recording.
// Running it would cost a software device many seconds of compiling, so that is optional.
void record_training(Trial &trial, oa_device *device, const oa_allocator &allocator, bool run);

// A plan with a score expression, and the cache's export and import. `backward` adds the gradient
// of the expression's input, and runs both passes.
void plan_scored(Trial &trial, oa_device *device, bool backward);

std::vector<uint8_t> export_cache(Trial &trial, oa_device *device);

}  // namespace oa_test

#endif
