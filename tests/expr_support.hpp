// Building masks from expressions, for the tests of the language.
#ifndef OA_TESTS_EXPR_SUPPORT_HPP
#define OA_TESTS_EXPR_SUPPORT_HPP

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "omniattn/omniattn.h"

namespace expr_test {

using MaskPointer = std::unique_ptr<oa_mask, decltype(&oa_mask_destroy)>;
using Inputs = std::vector<oa_expr_input>;

template <typename T>
oa_range range_of(const std::vector<T> &values) {
    return oa_host_range(values.data(), values.size() * sizeof(T));
}

template <typename T>
oa_expr_input vector_input(const char *name, oa_dtype dtype, const std::vector<T> &values) {
    const auto count = static_cast<int64_t>(values.size());
    return {.name = name, .tensor = oa_tensor_1d(range_of(values), dtype, count)};
}

inline oa_mask_desc sized(int64_t q_len, int64_t kv_len) {
    return OA_MASK_DESC(.q_len = q_len, .kv_len = kv_len);
}

inline MaskPointer build(const oa_mask_desc &desc, const std::string &text,
                         const Inputs &inputs = {}) {
    oa_mask *mask = nullptr;
    oa_error error{};
    EXPECT_EQ(oa_mask_from_expr(&desc, text.c_str(), inputs.data(), inputs.size(), &mask, &error),
              OA_OK)
        << error.message;
    return {mask, oa_mask_destroy};
}

inline oa_mask_info info_of(const MaskPointer &mask) {
    oa_mask_info info = OA_MASK_INFO();
    EXPECT_EQ(oa_mask_get_info(mask.get(), &info, nullptr), OA_OK);
    return info;
}

// The message of a build that must fail.
inline std::string refusal(const std::string &text, const Inputs &inputs = {},
                           const oa_mask_desc &desc = sized(4, 4),
                           oa_status status = OA_ERROR_INVALID_ARGUMENT) {
    oa_mask *mask = nullptr;
    oa_error error{};
    EXPECT_EQ(oa_mask_from_expr(&desc, text.c_str(), inputs.data(), inputs.size(), &mask, &error),
              status)
        << text.substr(0, 100);
    EXPECT_EQ(mask, nullptr);
    oa_mask_destroy(mask);
    return error.message;
}

inline testing::AssertionResult has(const std::string &message, const std::string &words) {
    if (message.find(words) != std::string::npos) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << '"' << words << "\" is missing from: " << message;
}

}  // namespace expr_test

#endif
