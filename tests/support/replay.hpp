// Work that is recorded once and run again as the cache changes, on any kind of target.
#ifndef OA_TESTS_REPLAY_HPP
#define OA_TESTS_REPLAY_HPP

#include "fixture.hpp"

namespace oa_test {

// A test makes one of the checks.
class ReplayTest : public KernelTest {
protected:
    void check_decode();
    void check_packed_batch();
    void check_generation();
    void check_no_allocation();

private:
    virtual oa_target begin() = 0;
    virtual void end() {}
    virtual void run() = 0;

    // Records the first problem, and runs each.
    void check_steps(const std::vector<Problem> &steps);
};

}  // namespace oa_test

#endif
