// Running a scenario once for each operation in it that can fail, and watching what it leaves.
#ifndef OA_TESTS_FAULTS_HPP
#define OA_TESTS_FAULTS_HPP

#include <map>

#include "common.hpp"

namespace oa_test {

// Counts operations, and picks one to fail.
struct Fault {
    int64_t at = -1;  // none
    int64_t count = 0;

    bool strikes() { return count++ == at; }
    [[nodiscard]] bool has_struck() const { return at >= 0 && count > at; }
};

// For one thread at a time. A wrong release fails the test, and so does a block that outlives it.
class WatchedAllocator {
public:
    WatchedAllocator() = default;
    WatchedAllocator(const WatchedAllocator &) = delete;
    WatchedAllocator &operator=(const WatchedAllocator &) = delete;
    ~WatchedAllocator();

    const oa_allocator handle{allocate, release, this};
    Fault fault;
    size_t live_bytes = 0;

private:
    static void *allocate(void *user, size_t bytes);
    static void release(void *user, void *memory, size_t bytes);

    std::map<void *, size_t> blocks_;
};

// One run of a scenario.
class Trial {
public:
    Trial() = default;  // in which nothing may fail
    Trial(const Fault &fault, oa_status wanted) : fault_(&fault), wanted_(wanted) {}

    // The call may fail only if the fault strikes within it, and then with the wanted status. After
    // that it must succeed at the second attempt, unless the device is lost, which ends the run.
    void step(const char *text, const std::function<oa_status(oa_error &)> &call);

    // For scenarios that are slow to finish: any failure ends the run.
    bool stops_at_failure = false;
    bool has_failed = false;

private:
    [[nodiscard]] bool has_struck() const { return fault_ != nullptr && fault_->has_struck(); }

    const Fault *fault_ = nullptr;
    oa_status wanted_ = OA_OK;
};

// These need a Trial named `trial`, and a call that ends in `&error`. CREATE's writes to `&made`,
// which a failure must leave null, and which `owner` then takes.
#define STEP(call) trial.step(#call, [&](oa_error &error) { return call; })
#define CREATE(owner, call)                                     \
    trial.step(#call, [&](oa_error &error) {                    \
        auto *made = oa_test::stale<decltype((owner).get())>(); \
        const oa_status status = call;                          \
        oa_test::expect_null_on_failure(status, made);          \
        (owner).reset(status == OA_OK ? made : nullptr);        \
        return status;                                          \
    })

template <typename Pointer>
Pointer stale() {
    return reinterpret_cast<Pointer>(host_pointer(16));
}

void expect_null_on_failure(oa_status status, const void *made);

// Runs the scenario with its first operation failing, then its second, and so on, and last with
// none. The library may absorb a fault, as when it cannot shrink a block or name an object, so a
// scenario checks its results. `after_each` checks that nothing is left.
void sweep(Fault &fault, oa_status wanted, const std::function<void(Trial &)> &scenario,
           const std::function<void()> &after_each);

// Fails each host allocation.
void sweep_allocations(const std::function<void(Trial &, const oa_allocator &)> &scenario);

inline constexpr int64_t calls_in_a_frame = 100;

// 100,000 calls must leave the allocator's memory, and the process's, where they were. `run_frame`
// gets a frame's number. The device must have no validation layer, whose own memory would count.
void expect_flat_memory(const WatchedAllocator &allocator,
                        const std::function<void(int64_t)> &run_frame);

}  // namespace oa_test

#endif
