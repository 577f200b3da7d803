#include "faults.hpp"

#include <fstream>
#include <iostream>
#include <new>

#ifdef __linux__
#include <dlfcn.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace oa_test {
namespace {

struct RunEnded {};

constexpr std::align_val_t block_alignment{16};

// 0 where it is unknown, and under AddressSanitizer, which holds freed memory back.
int64_t resident_bytes() {
#ifdef __GLIBC__
    malloc_trim(0);  // or a leak would hide in what the driver's compiler has freed
#endif
#ifdef __linux__
    std::ifstream status("/proc/self/status");
    for (std::string word; dlsym(RTLD_DEFAULT, "__asan_init") == nullptr && status >> word;) {
        int64_t kibibytes = 0;
        if (word == "VmRSS:" && status >> kibibytes) {
            return kibibytes * 1024;
        }
    }
#endif
    return 0;
}

}  // namespace

WatchedAllocator::~WatchedAllocator() { EXPECT_EQ(live_bytes, 0U) << "bytes were never released"; }

void *WatchedAllocator::allocate(void *user, size_t bytes) {
    auto &self = *static_cast<WatchedAllocator *>(user);
    EXPECT_NE(bytes, 0U);
    if (self.fault.strikes()) {
        return nullptr;
    }
    void *memory = std::memset(operator new(bytes, block_alignment), 0xA5, bytes);
    self.blocks_[memory] = bytes;
    self.live_bytes += bytes;
    return memory;
}

void WatchedAllocator::release(void *user, void *memory, size_t bytes) {
    auto &self = *static_cast<WatchedAllocator *>(user);
    const auto block = self.blocks_.find(memory);
    ASSERT_TRUE(block != self.blocks_.end()) << "a block is released twice, or is another's";
    ASSERT_EQ(bytes, block->second);
    self.live_bytes -= bytes;
    self.blocks_.erase(block);
    operator delete(std::memset(memory, 0x5A, bytes), block_alignment);
}

void Trial::step(const char *text, const std::function<oa_status(oa_error &)> &call) {
    const bool struck_before = has_struck();
    oa_error error{};
    oa_status status = call(error);
    if (status != OA_OK && !struck_before && has_struck()) {
        has_failed = true;
        // The reference device's memory is the host's.
        const bool is_of_a_host_buffer = std::strstr(error.message, "the host cannot") != nullptr;
        EXPECT_STREQ(oa_status_name(status),
                     oa_status_name(is_of_a_host_buffer ? OA_ERROR_OUT_OF_DEVICE_MEMORY : wanted_))
            << text << ": " << error.message;
        EXPECT_EQ(error.status, status) << text;
        EXPECT_STRNE(error.message, "") << text;
        if (stops_at_failure || status == OA_ERROR_DEVICE_LOST) {
            throw RunEnded{};
        }
        status = call(error);
    }
    if (status != OA_OK) {
        throw std::runtime_error(std::string(text) + " gave " + oa_status_name(status) + ": " +
                                 error.message);
    }
}

void expect_null_on_failure(oa_status status, const void *made) {
    EXPECT_EQ(status == OA_OK, made != nullptr);
}

void sweep(Fault &fault, oa_status wanted, const std::function<void(Trial &)> &scenario,
           const std::function<void()> &after_each) {
    int64_t operations = 0;
    int64_t absorbed = 0;
    for (; !testing::Test::HasFailure(); operations++) {
        SCOPED_TRACE("operation " + std::to_string(operations) + " fails");
        fault = {.at = operations};
        Trial trial(fault, wanted);
        try {
            scenario(trial);
        } catch (const RunEnded &) {
            trial.has_failed = true;
        } catch (const std::runtime_error &failure) {
            ADD_FAILURE() << failure.what();  // while the trace lasts
        }
        after_each();
        if (!fault.has_struck()) {
            break;
        }
        absorbed += trial.has_failed ? 0 : 1;
    }
    fault = {};
    EXPECT_GT(operations, absorbed) << "no fault reached a caller";
    std::cout << operations << " operations failed in turn, of which " << absorbed
              << " were absorbed\n";
}

void sweep_allocations(const std::function<void(Trial &, const oa_allocator &)> &scenario) {
    WatchedAllocator allocator;
    sweep(
        allocator.fault, OA_ERROR_OUT_OF_HOST_MEMORY,
        [&](Trial &trial) { scenario(trial, allocator.handle); },
        [&] { EXPECT_EQ(allocator.live_bytes, 0U); });
}

void expect_flat_memory(const WatchedAllocator &allocator,
                        const std::function<void(int64_t)> &run_frame) {
    constexpr int64_t warming_frames = 40;
    constexpr int64_t measured_frames = 100'000 / calls_in_a_frame;
    for (int64_t frame = 0; frame < warming_frames; frame++) {
        run_frame(frame);
    }
    const size_t allocated = allocator.live_bytes;
    constexpr int64_t most_growth = 1
                                    << 20;  // malloc's smallest block, lost in each call, is 3 MiB
    // The process may take a single step, such as a huge page. A leak grows it in every span.
    int64_t growth = most_growth;
    for (int span = 0; span < 2 && growth >= most_growth; span++) {
        const int64_t resident = resident_bytes();
        for (int64_t frame = 0; frame < measured_frames; frame++) {
            run_frame(frame);
        }
        growth = resident_bytes() - resident;
        std::cout << "Resident memory grew by " << growth / 1024 << " KiB\n";
        EXPECT_EQ(allocator.live_bytes, allocated);
    }
    EXPECT_LT(growth, most_growth);
}

}  // namespace oa_test
