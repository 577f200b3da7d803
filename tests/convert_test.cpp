// oa_convert over every 16-bit value, against the formats' definitions.
#include "support/refusal.hpp"

namespace oa_test {
namespace {

constexpr uint16_t sign_bit = 0x8000;

class Convert : public testing::TestWithParam<oa_dtype> {
protected:
    static int fraction_bits() { return GetParam() == OA_F16 ? 10 : 7; }
    static int infinity_bits() { return 0x7fff >> fraction_bits() << fraction_bits(); }

    // Of bits without a sign. Infinity's bits give the power of two that follows the largest value.
    static double magnitude_of(int bits) {
        const int bias = GetParam() == OA_F16 ? 15 : 127;
        const int exponent = bits >> fraction_bits();
        const int fraction = bits - (exponent << fraction_bits());
        const int leading_one = exponent == 0 ? 0 : 1 << fraction_bits();
        return std::ldexp(leading_one + fraction, std::max(exponent, 1) - bias - fraction_bits());
    }

    static double widen(int bits) {
        const auto narrow = static_cast<uint16_t>(bits);
        double value = 0;
        MUST(oa_convert(&value, OA_F64, &narrow, GetParam(), 1, &error));
        return value;
    }

    template <typename Float>
    static int narrow(Float value) {
        uint16_t bits = 0;
        MUST(oa_convert(&bits, GetParam(), &value, sizeof value == 8 ? OA_F64 : OA_F32, 1, &error));
        return bits;
    }

    // At the tie between `below` and the next value, and one step of Float to either side. From
    // f64, a stop at f32 would turn those steps into ties.
    template <typename Float>
    static void check_tie(int below) {
        const auto tie = static_cast<Float>((magnitude_of(below) + magnitude_of(below + 1)) / 2);
        const std::pair<Float, int> cases[] = {
            {std::nextafter(tie, Float{0}), below},
            {tie, below + below % 2},
            {std::nextafter(tie, static_cast<Float>(infinity)), below + 1}};
        for (const auto &[value, bits] : cases) {
            ASSERT_EQ(narrow(value), bits) << value;
            ASSERT_EQ(narrow(-value), bits | sign_bit) << -value;
        }
    }
};
INSTANTIATE_TEST_SUITE_P(, Convert, testing::Values(OA_F16, OA_BF16),
                         [](const auto &test) { return oa_dtype_name(test.param); });

TEST_P(Convert, EveryFiniteValueIsExactBothWays) {
    for (int bits = 0; bits < infinity_bits(); bits++) {
        const double value = magnitude_of(bits);
        ASSERT_EQ(widen(bits), value);
        ASSERT_EQ(widen(bits | sign_bit), -value);
        ASSERT_EQ(narrow(value), bits);
        ASSERT_EQ(narrow(static_cast<float>(-value)), bits | sign_bit);
    }
    EXPECT_TRUE(std::signbit(widen(sign_bit)));
}

TEST_P(Convert, EveryTieRoundsOnceToEven) {
    for (int below = 0; below < infinity_bits() && !HasFailure(); below++) {
        check_tie<double>(below);
        check_tie<float>(below);
    }
}

TEST_P(Convert, InfinityAndNanSurvive) {
    EXPECT_EQ(widen(infinity_bits()), infinity);
    EXPECT_EQ(narrow(-infinity), infinity_bits() | sign_bit);
    EXPECT_EQ(narrow(1e300), infinity_bits());
    EXPECT_EQ(narrow(-5e-324), sign_bit);
    for (int bits = infinity_bits() + 1; bits < sign_bit; bits++) {
        ASSERT_TRUE(std::isnan(widen(bits)));
    }
    const uint32_t low_payload = 0x7f800001;  // which truncation would make infinite
    float nan = 0;
    std::memcpy(&nan, &low_payload, sizeof nan);
    EXPECT_TRUE(std::isnan(widen(narrow(nan))));
}

TEST(ConvertArrays, NeedNoAlignmentAndStopAtTheirCount) {
    const uint8_t f16[] = {9, 0x00, 0x3c, 0x00, 0xc1, 0xff, 0x7b};  // 1, -2.5, 65504
    std::vector<uint8_t> bf16(8, 9);
    MUST(oa_convert(&bf16[1], OA_BF16, &f16[1], OA_F16, 3, &error));
    EXPECT_EQ(bf16, (std::vector<uint8_t>{9, 0x80, 0x3f, 0x20, 0xc0, 0x80, 0x47, 9}));
}

TEST(ConvertArrays, RefuseOtherTypesAndNulls) {
    float from = 0;
    float to = 0;
    EXPECT_INVALID(oa_convert(&to, OA_I32, &from, OA_F32, 1, &error), "to_dtype is i32");
    EXPECT_INVALID(oa_convert(&to, OA_F32, &from, OA_Q8_0, 1, &error), "from_dtype is q8_0");
    EXPECT_INVALID(oa_convert(nullptr, OA_F32, &from, OA_F32, 1, &error), "to is NULL");
    EXPECT_EQ(oa_convert(nullptr, OA_F32, nullptr, OA_F32, 0, nullptr), OA_OK);
}

TEST(DtypeBytes, CountWholeBlocks) {
    EXPECT_EQ(oa_dtype_bytes(OA_BF16, 3), 6U);
    EXPECT_EQ(oa_dtype_bytes(OA_Q8_0, 33), 68U);
    EXPECT_EQ(oa_dtype_bytes(OA_Q4_0, 32), 18U);
    EXPECT_EQ(oa_dtype_bytes(OA_DTYPE_NONE, 3), 0U);
}

}  // namespace
}  // namespace oa_test
