#include "allocations.hpp"

#ifdef WRAPS_MALLOC

namespace {
thread_local int64_t count = 0;
}

// The linker's --wrap gives these their names.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t entries, size_t bytes);
void *__real_realloc(void *old, size_t bytes);

void *__wrap_malloc(size_t bytes) {
    count++;
    return __real_malloc(bytes);
}

void *__wrap_calloc(size_t entries, size_t bytes) {
    count++;
    return __real_calloc(entries, bytes);
}

void *__wrap_realloc(void *old, size_t bytes) {
    count++;
    return __real_realloc(old, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier)

std::optional<int64_t> oa_test::allocations() { return count; }

#else

std::optional<int64_t> oa_test::allocations() { return std::nullopt; }

#endif
