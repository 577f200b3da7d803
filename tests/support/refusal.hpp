// Expectations on calls that must fail.
#ifndef OA_TESTS_REFUSAL_HPP
#define OA_TESTS_REFUSAL_HPP

#include <initializer_list>

#include "common.hpp"

namespace oa_test {

using Words = std::initializer_list<const char *>;

void expect_refusal(const char *file, int line, oa_status returned, const oa_error &error,
                    oa_status wanted, Words words);

}  // namespace oa_test

// `call` ends in `&error`. It must give `status`, and a message with each of the strings that
// follow.
#define EXPECT_REFUSAL(call, status, ...)                                                    \
    do {                                                                                     \
        oa_error error{};                                                                    \
        oa_test::expect_refusal(__FILE__, __LINE__, (call), error, (status), {__VA_ARGS__}); \
    } while (false)
#define EXPECT_INVALID(call, ...) EXPECT_REFUSAL(call, OA_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

#endif
