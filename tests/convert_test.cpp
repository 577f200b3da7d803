// oa_convert over every 8- and 16-bit value and over blocks, against the formats' definitions.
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

using Bytes = std::vector<uint8_t>;

Bytes encode(oa_dtype dtype, const std::vector<double> &values) {
    Bytes bytes(oa_dtype_bytes(dtype, values.size()));
    MUST(oa_convert(bytes.data(), dtype, values.data(), OA_F64, values.size(), &error));
    return bytes;
}

std::vector<double> decode(oa_dtype dtype, const Bytes &bytes, size_t count) {
    std::vector<double> values(count);
    MUST(oa_convert(values.data(), OA_F64, bytes.data(), dtype, count, &error));
    return values;
}

double e4m3_magnitude(int bits) {
    return bits < 8 ? std::ldexp(bits, -9) : std::ldexp(8 + bits % 8, bits / 8 - 10);
}

TEST(ConvertE4m3, EveryFiniteValueIsExactBothWays) {
    for (uint8_t bits = 0; bits < 0x7f; bits++) {
        const std::vector<double> values = {e4m3_magnitude(bits), -e4m3_magnitude(bits)};
        const Bytes bytes = {bits, static_cast<uint8_t>(bits | 0x80)};
        ASSERT_EQ(decode(OA_F8_E4M3, bytes, 2), values);
        ASSERT_EQ(encode(OA_F8_E4M3, values), bytes);
    }
}

TEST(ConvertE4m3, EveryTieRoundsOnceToEven) {
    for (uint8_t below = 0; below < 0x7e; below++) {
        const double tie = (e4m3_magnitude(below) + e4m3_magnitude(below + 1)) / 2;
        const auto above = static_cast<uint8_t>(below + 1);
        ASSERT_EQ(encode(OA_F8_E4M3, {std::nextafter(tie, 0), tie, std::nextafter(tie, infinity)}),
                  (Bytes{below, below % 2 == 0 ? below : above, above}));
    }
}

TEST(ConvertE4m3, SaturatesAndKeepsNan) {
    EXPECT_EQ(encode(OA_F8_E4M3, {448, 465, -1e300, infinity, -5e-324, std::nan("")}),
              (Bytes{0x7e, 0x7e, 0xfe, 0x7e, 0x80, 0x7f}));
    for (const double value : decode(OA_F8_E4M3, {0x7f, 0xff}, 2)) {
        EXPECT_TRUE(std::isnan(value));
    }
}

// A block's worth: these elements, and then `rest`.
template <typename Element>
std::vector<Element> padded(std::vector<Element> first, size_t count, Element rest = 0) {
    first.resize(count, rest);
    return first;
}

TEST(ConvertBlocks, Q8RoundsHalvesAwayFromZero) {
    const Bytes block = encode(OA_Q8_0, padded<double>({-254, 1, -1, 5, 0.98, 253}, 32));
    EXPECT_EQ(block, padded<uint8_t>({0x00, 0x40, 0x81, 1, 0xff, 3, 0, 127}, 34));
    EXPECT_EQ(decode(OA_Q8_0, block, 32), padded<double>({-254, 2, -2, 6, 0, 254}, 32));
}

TEST(ConvertBlocks, Q4MapsItsFirstExtremeToMinusEight) {
    std::vector<double> values = padded<double>({16, -16, 1, -1, 3}, 32);
    values[16] = -6;
    const Bytes block = encode(OA_Q4_0, values);
    EXPECT_EQ(block, padded<uint8_t>({0x00, 0xc0, 0xb0, 0x8f, 0x88, 0x89, 0x87}, 18, 0x88));
    std::vector<double> expected = padded<double>({16, -14, 0, -2, 2}, 32);
    expected[16] = -6;
    EXPECT_EQ(decode(OA_Q4_0, block, 32), expected);
}

TEST(ConvertBlocks, CodesComeFromTheScaleBeforeItIsRounded) {
    // The scale is 1 + 2^-12, which f16 stores as 1. By that, 100.51 would become 101.
    const Bytes block = encode(OA_Q8_0, padded<double>({127 * (1 + 0x1p-12), 100.51}, 32));
    EXPECT_EQ(block, padded<uint8_t>({0x00, 0x3c, 127, 100}, 34));
}

TEST(ConvertBlocks, ZerosAndTinyValuesReadAsZero) {
    const std::vector<double> zeros(32);
    EXPECT_EQ(encode(OA_Q8_0, zeros), Bytes(34));
    EXPECT_EQ(encode(OA_Q4_0, zeros), padded<uint8_t>({0x00, 0x80}, 18, 0x88));
    for (const oa_dtype dtype : {OA_Q8_0, OA_Q4_0}) {
        EXPECT_EQ(decode(dtype, encode(dtype, padded<double>({1e-40}, 32)), 32), zeros);
    }
}

TEST(ConvertBlocks, InfinityAndNanSpoilOnlyTheirBlock) {
    for (const oa_dtype dtype : {OA_Q8_0, OA_Q4_0}) {
        for (const double bad : {std::nan(""), -infinity}) {
            const auto values = decode(dtype, encode(dtype, padded<double>({1, bad}, 64, 1)), 64);
            for (size_t i = 0; i < values.size(); i++) {
                EXPECT_EQ(std::isnan(values[i]), i < 32);
            }
        }
    }
}

TEST(ConvertBlocks, NeedNoAlignmentAndConvertToEachOther) {
    std::vector<double> values(96);
    for (size_t i = 0; i < values.size(); i++) {
        values[i] = std::sin(static_cast<double>(i * i)) * static_cast<double>(i);
    }
    Bytes q8 = encode(OA_Q8_0, values);
    Bytes expected = encode(OA_Q4_0, decode(OA_Q8_0, q8, values.size()));
    q8.insert(q8.begin(), 9);
    expected.insert(expected.begin(), 9);
    expected.push_back(9);
    Bytes q4(expected.size(), 9);
    MUST(oa_convert(&q4[1], OA_Q4_0, &q8[1], OA_Q8_0, values.size(), &error));
    EXPECT_EQ(q4, expected);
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
    EXPECT_INVALID(oa_convert(&to, OA_F32, &from, OA_BOOL, 1, &error), "from_dtype is bool");
    EXPECT_INVALID(oa_convert(&to, OA_F32, &from, OA_Q8_0, 1, &error), "multiple of 32");
    EXPECT_INVALID(oa_convert(&to, OA_Q4_0, &from, OA_F32, 48, &error), "count is 48");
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
