// A Problem's backward call laid out in a device's memory.
#ifndef OA_TESTS_BACKWARD_CALL_HPP
#define OA_TESTS_BACKWARD_CALL_HPP

#include "call.hpp"
#include "gradients.hpp"

namespace oa_test {

// dout, dq, dk and dv, with no memory.
oa_backward_args backward_args_of(const Problem &problem, const oa_forward_args *forward);

// Gradients, workspace, padding and guard bands start as NaN.
class BackwardCall {
public:
    // `results` become the forward call's output and LSE.
    BackwardCall(oa_device *device, const oa_plan *plan, Problem problem, const Results &results);
    BackwardCall(const BackwardCall &) = delete;
    BackwardCall &operator=(const BackwardCall &) = delete;

    Call forward;
    oa_backward_args args;
    std::vector<oa_score_gradient> score_gradients;  // which `args` points to
    oa_call_info info = OA_CALL_INFO();

    void send(const oa_target *target = nullptr) const;

    // Downloads the gradients, and fails the test if another byte of this call's own has changed.
    Gradients collect();

    // Also fails the test if a byte of the forward call's has changed.
    Gradients run();

    void expect_nothing_written();
    void reset() { memory_.upload(); }

private:
    struct Placed {
        std::string name;  // of its input, or empty if it is one itself
        oa_tensor *argument;
        oa_tensor tensor;
        Memory::Region region;
    };
    // Gets a row's index in its Gradient, and its offset in its tensor.
    using RowVisitor = std::function<void(int64_t, int64_t)>;

    void place(const std::string &name, oa_tensor &argument, int64_t shift);
    void place_summed(const std::string &name, oa_tensor &argument, const oa_tensor &input);
    void write_rows(const oa_tensor &argument, const Values &values);
    [[nodiscard]] std::array<int64_t, 4> shape_of(const Placed &placed) const;
    void for_each_row(const Placed &placed, const RowVisitor &visit) const;

    const oa_plan *plan_;
    Problem problem_;
    Memory memory_;
    Memory::Region workspace_ = 0;
    std::vector<Placed> placed_;
};

// From the reference backend, with the output and every gradient in f32.
Gradients reference_gradients(const Problem &problem, const Results &forward);

}  // namespace oa_test

#endif
