// A Problem laid out in a device's memory, ready to run.
#ifndef OA_TESTS_CALL_HPP
#define OA_TESTS_CALL_HPP

#include <array>

#include "memory.hpp"
#include "results.hpp"

namespace oa_test {

HostMask build_mask(const Shape &shape, const Mask &mask);

// As the plan's kernel will read them.
MaskLists packed_lists(const Shape &shape, const Mask &mask, const oa_plan *plan);

// A view whose ranges lie in a Memory.
class PlacedMask {
public:
    PlacedMask(Memory &memory, const Shape &shape, const Mask &mask, const oa_plan *plan);

    // Its ranges are empty until `resolve` is given the uploaded memory.
    oa_mask_view view;
    void resolve(const Memory &memory);

private:
    std::vector<Memory::Region> regions_;
};

// Results, workspace, padding, guard bands and keys past a length all start as NaN.
class Call {
public:
    Call(oa_device *device, const oa_plan *plan, Problem problem);
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;

    oa_forward_args args;
    std::vector<oa_expr_input> score_inputs;  // which `args` points to
    oa_call_info info = OA_CALL_INFO();

    void send(const oa_target *target = nullptr) const;

    // Downloads the results, and fails the test if any other byte has changed.
    Results collect();

    Results run() {
        send();
        return collect();
    }

    // Fails the test if any byte at all has changed.
    void expect_nothing_written();

    // Uploads everything afresh, with these lengths if given. Keys that were unused stay NaN.
    void reset(const std::vector<int32_t> &kv_lens = {});

    // Uploads a problem that differs only in what the device reads: values, lengths, offsets,
    // starts and pages.
    void load(Problem problem);

    // Uploads these as the output and LSE, for a backward call to read.
    void load(const Results &results);

private:
    void add_tensor(Role role, const char *name);
    void place(oa_tensor &tensor, const char *name, int64_t shift);
    void add_cache_tensors();
    void write_inputs();
    uint8_t *cleared(const oa_tensor &tensor);
    std::vector<float> take_result(Role role);
    void add_per_sequence(oa_tensor &tensor, const char *name, const std::vector<int32_t> &values);
    void add_per_head(oa_tensor &tensor, const char *name, const std::vector<float> &values);
    void add_bias();
    void add_score_inputs();
    void add_device_seed();
    oa_tensor &argument(Role role);

    const oa_plan *plan_;
    Problem problem_;
    Memory memory_;
    std::array<Memory::Region, 6> regions_{};  // by Role
    Memory::Region workspace_ = 0;
    std::vector<std::pair<oa_tensor *, Memory::Region>> placed_;
    std::optional<PlacedMask> mask_;
};

// For a call that is never laid out, and so may have any size.
oa_call_info query(const oa_plan *plan, const Problem &problem);

// All three results in f32, from the reference backend on contiguous copies.
Results reference(const Problem &problem);

}  // namespace oa_test

#endif
