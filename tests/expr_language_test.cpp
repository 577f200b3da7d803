// What expressions mean, against values worked out from docs/expressions.md.
#include <array>
#include <clocale>
#include <cstring>

#include "expr_support.hpp"

namespace expr_test {
namespace {

// Each claim may use `z`, which is 0. As a constant, bounds work the claim out. As a value that
// bounds cannot pin down, the vector evaluator does.
void expect_true(std::initializer_list<const char *> claims, const Inputs &inputs = {}) {
    for (const char *claim : claims) {
        for (const std::string zero : {"z = 0; ", "z = (q + kv) - (kv + q); "}) {
            EXPECT_EQ(info_of(build(sized(3, 3), zero + claim, inputs)).visible, 9U)
                << zero << claim;
        }
    }
}

// Rows of '#' and '.', each ended by '/'.
std::string picture(const MaskPointer &mask, int64_t batch = 0, int64_t head = 0) {
    const oa_mask_info info = info_of(mask);
    std::string rows;
    for (int64_t q = 0; q < info.q_len; q++) {
        for (int64_t kv = 0; kv < info.kv_len; kv++) {
            rows += oa_mask_is_visible(mask.get(), batch, head, q, kv) ? '#' : '.';
        }
        rows += '/';
    }
    return rows;
}

TEST(ExprLanguage, OperatorsHaveThePrecedenceOfC) {
    expect_true({"2 + 3 * 4 == 14",
                 "10 - 4 - 3 == 3",
                 "100 // 10 // 5 == 2",
                 "2 * 7 % 4 == 2",
                 "1 << 2 + 1 == 8",
                 "64 >> 2 >> 1 == 8",
                 "1 < 1 << 1",
                 "1 < 2 == 3 < 4",
                 "(1 | 2 ^ 3 & 5) == 3",
                 "(6 ^ 3 | 1) == 5",
                 "true || false && false",
                 "!(false && true | true)",
                 "!(!false && false)",
                 "-2 // 3 == -1",
                 "~1 + 1 == -1",
                 "- -3 == +3",
                 "1 == 1 & 2 == 2",
                 "(false || true ? 1 : 2) == 1",
                 "(true ? 1 : false ? 2 : 3) == 1",
                 "(true ? false ? 1 : 2 : 3) == 2",
                 "(true ? 1 : 2 + 10) == 1"});
}

TEST(ExprLanguage, DivisionIsRealAndTheOthersFloor) {
    expect_true({"(z + 7) / 2 == 3.5", "(z + 7) // 2 == 3", "(z - 7) // 2 == -4",
                 "(z + 7) // -2 == -4", "(z - 7) // -2 == 3", "(z - 8) // 2 == -4",
                 "(z + 7) % 3 == 1", "(z - 7) % 3 == 2", "(z + 7) % -3 == -2", "(z - 7) % -3 == -1",
                 "(z - 6) % 3 == 0", "(z - 7.5) // 2 == -4", "(z - 7.5) % 2 == 0.5",
                 "(z + 7.5) % -2 == -0.5", "(z + 1) // 0.1 == 9"});
}

TEST(ExprLanguage, DivisionByZeroIsDefined) {
    expect_true({"5 // z == 0", "-5 % z == 0", "z // z == 0", "5 / z == inf", "-5 / z == -inf",
                 "z / z != z / z", "5.0 // z == inf", "5.0 % z != 5.0 % z"});
}

TEST(ExprLanguage, IntegersWrap) {
    expect_true({"z + 2147483647 + 1 == -2147483648", "z + -2147483648 - 1 == 2147483647",
                 "(z + 65537) * 65536 == 65536", "m = z + -2147483648; m // -1 == m",
                 "m = z + -2147483648; m % -1 == 0", "m = z + -2147483648; -m == m && abs(m) == m",
                 "0xffffffff == -1", "0X7fFF == 32767", "0x1e+1 == 31"});
}

TEST(ExprLanguage, ShiftsAndBits) {
    expect_true({"1 << z + 31 == -2147483648", "1 << z + 32 == 0", "1 << z - 1 == 0",
                 "-1 << z + 4 == -16", "-17 >> z + 2 == -5", "-17 >> z + 99 == -1",
                 "17 >> z + 32 == 0", "-17 >> z - 1 == -1", "(z + 12 & 10) == 8",
                 "(z + 12 | 10) == 14", "(z + 12 ^ 10) == 6", "~z == -1", "~(z == 1)",
                 "(z == 0) ^ (z == 1)", "(z == 1) | (z == 0)"});
}

TEST(ExprLanguage, Conversions) {
    expect_true({"int(z + 2.9) == 2", "int(z - 2.9) == -2", "int(z + 3e9) == 2147483647",
                 "int(z - inf) == -2147483648", "int(z / z) == 0", "int(z + 16777217) == 16777217",
                 "int(float(z + 16777217)) == 16777216", "z + 16777217 == 16777216.0",
                 "(z == 0) + (z < 1) == 2", "(z == 0) * 0.5 == 0.5", "int(z == 0) == 1",
                 "(z == 0 ? 1 : 2.5) / 2 == 0.5", "z == 0 ? true : false"});
}

TEST(ExprLanguage, Functions) {
    expect_true({"min(z + 3, -2) == -2",
                 "max(z + 3, 3.5) == 3.5",
                 "abs(z - 4) == 4",
                 "abs(z - 0.25) == 0.25",
                 "clamp(z + 9, -1, 5) == 5",
                 "clamp(z - 9, -1, 5) == -1",
                 "clamp(z, 5, 1) == 1",
                 "clamp(z + 0.5, 0, 1) == 0.5",
                 "floor(z - 0.5) == -1",
                 "floor(z + 16777217) % 2 == 1",
                 "exp2(z + 10) == 1024",
                 "log2(z + 4096) == 12",
                 "sqrt(z + 144) == 12",
                 "pow(z - 2, 3) == -8",
                 "pow(z + 4, -0.5) == 0.5",
                 "abs(exp(z + 1) - 2.7182818) < 1e-6",
                 "abs(log(z + 10) - 2.3025851) < 1e-6",
                 "abs(tanh(z + 1) - 0.7615942) < 1e-6",
                 "abs(sigmoid(z + 1) - 0.7310586) < 1e-6",
                 "abs(erf(z + 1) - 0.8427008) < 1e-6",
                 "abs(sin(z + 1) - 0.8414710) < 1e-6",
                 "abs(cos(z + 1) - 0.5403023) < 1e-6",
                 "log(z) == -inf"});
}

TEST(ExprLanguage, NanFailsComparisonsAndLosesToNumbers) {
    expect_true({"n = sqrt(z - 1); !(n < 0) && !(n >= 0) && !(n == n) && n != n",
                 "n = sqrt(z - 1); min(n, 2) == 2 && min(2, n) == 2",
                 "n = sqrt(z - 1); max(n, 2) == 2 && max(2, n) == 2 && clamp(n, 1, 3) == 1"});
}

TEST(ExprLanguage, BoundsRememberNan) {
    EXPECT_EQ(picture(build(sized(1, 4), "int(sqrt(kv - 2) + 5) > 0")), "..##/");
    EXPECT_EQ(picture(build(sized(1, 4), "int(-5 - sqrt(kv - 2)) < 0")), "..##/");
    EXPECT_EQ(picture(build(sized(2, 4), "(q == 0 ? 1 : sqrt(kv - 2)) >= 0")), "####/..##/");
}

TEST(ExprLanguage, OnlyTrueDiagonalsShareATile) {
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = 4, .kv_len = 4, .block_q = 2, .block_kv = 2);
    EXPECT_EQ(picture(build(desc, "q == kv || q == 1 - kv")), "##../##../..#./...#/");
    EXPECT_EQ(picture(build(desc, "q + 2147483645 >= kv + 2147483645")), "#..#/##.#/####/...#/");
}

TEST(ExprLanguage, NumbersAndLayout) {
    expect_true({"1. == 1", ".5 == 1 / 2", "1e3 == 1000", "25E-2 == 0.25", "1.5e+1f == 15",
                 "0.1 == 1 / 10", "1e-99 == 0", "00.5 == 0.5", "3.4028235e38 < inf",
                 "a = 2;\n\tc=a*a ;\r\n c == 4;", "min = 3; min(min, 4) == 3"});
}

TEST(ExprLanguage, NumbersIgnoreTheLocale) {
    if (std::setlocale(LC_NUMERIC, "de_DE.UTF-8") == nullptr) {
        GTEST_SKIP() << "the locale de_DE.UTF-8 is not installed";
    }
    expect_true({"1.5 * 2 == 3", "min(1,5) == 1"});
    std::setlocale(LC_NUMERIC, "C");
}

TEST(ExprLanguage, PositionsAreBottomRightUnlessGiven) {
    oa_mask_desc desc = sized(2, 4);
    EXPECT_EQ(picture(build(desc, "q >= kv")), "#.../##../");
    EXPECT_EQ(picture(build(desc, "q_flat >= kv_flat")), "#.../##../");
    EXPECT_EQ(picture(build(desc, "q_pos >= kv_pos")), "###./####/");
    desc.kv_offset = OA_GIVEN(10);
    EXPECT_EQ(picture(build(desc, "q_pos == 12 || kv_pos == 11")), "####/.#../");
    desc.q_offset = OA_GIVEN(0);
    EXPECT_EQ(picture(build(desc, "q_pos + 10 == kv_pos")), "#.../.#../");
    desc.q_offset = OA_GIVEN(INT32_MAX);
    EXPECT_EQ(picture(build(desc, "q_pos < 0")), "..../####/");
}

TEST(ExprLanguage, EachSequenceHasItsOwnOffsets) {
    const std::vector<int32_t> offsets = {0, 2};
    oa_mask_desc desc = OA_MASK_DESC(.batch = 2, .heads = 2, .q_len = 2, .kv_len = 4);
    desc.q_offsets = oa_tensor_1d(range_of(offsets), OA_I32, 2);
    const MaskPointer mask = build(desc, "q_pos == kv");
    EXPECT_EQ(picture(mask, 0, 1), "#.../.#../");
    EXPECT_EQ(picture(mask, 1, 1), "..#./...#/");
}

TEST(ExprLanguage, Scalars) {
    expect_true({"n + z == -2147483648", "n % 3 == 1", "x + z == 0.1", "on"},
                {{.name = "n", .scalar_dtype = OA_I32, .scalar = INT32_MIN},
                 {.name = "x", .scalar_dtype = OA_F32, .scalar = 0.1},
                 {.name = "on", .scalar_dtype = OA_BOOL, .scalar = 2}});
}

template <typename T>
void expect_elements(oa_dtype dtype, const std::vector<T> &values, const char *claim) {
    SCOPED_TRACE(oa_dtype_name(dtype));
    expect_true({claim}, {vector_input("t", dtype, values)});
}

TEST(ExprLanguage, TensorsOfEveryType) {
    expect_elements<uint8_t>(OA_BOOL, {0, 7}, "!t[z] && t[z + 1] && t[z + 1] + 1 == 2");
    expect_elements<int8_t>(OA_I8, {-128, 127}, "t[z] == -128 && t[z + 1] == 127");
    expect_elements<uint8_t>(OA_U8, {255, 0}, "t[z] == 255");
    expect_elements<int16_t>(OA_I16, {-32768, 0}, "t[z] == -32768");
    expect_elements<uint16_t>(OA_U16, {65535, 0}, "t[z] == 65535");
    expect_elements<int32_t>(OA_I32, {INT32_MIN, 0}, "t[z] == -2147483648");
    expect_elements<uint32_t>(OA_U32, {INT32_MAX, 0}, "t[z] == 2147483647");
    expect_elements<int64_t>(OA_I64, {INT32_MIN, -1}, "t[z] == -2147483648 && t[z + 1] == -1");
    expect_elements<uint64_t>(OA_U64, {INT32_MAX, 0}, "t[z] == 2147483647");
    expect_elements<uint8_t>(OA_F8_E4M3, {0xfe, 0x01, 0x7f},
                             "t[z] == -448 && t[z + 1] == 1 / 512 && t[z + 2] != t[z + 2]");
    expect_elements<uint16_t>(OA_F16, {0xbe00, 0x7c00}, "t[z] == -1.5 && t[z + 1] == inf");
    expect_elements<uint16_t>(OA_BF16, {0xbfc0, 0}, "t[z] == -1.5");
    expect_elements<float>(OA_F32, {0.1F, -0.0F}, "t[z] == 0.1 && 1 / t[z + 1] == -inf");
    expect_elements<double>(OA_F64, {0.1, 1e300}, "t[z] == 0.1 && t[z + 1] == inf");
}

TEST(ExprLanguage, IndicesAreClampedAndStridesFollowed) {
    const std::vector<int32_t> values = {10, 11, 12, 13, 14, 15};
    const auto view = [&](const char *name, int32_t rank, std::array<int64_t, 4> shape,
                          std::array<int64_t, 4> strides) {
        oa_expr_input input = vector_input(name, OA_I32, values);
        input.tensor.rank = rank;
        std::memcpy(input.tensor.shape, shape.data(), sizeof shape);
        std::memcpy(input.tensor.strides, strides.data(), sizeof strides);
        return input;
    };
    expect_true({"one == 10", "rows[z + 1, 0] == 13", "rows[z - 5, 99] == 12",
                 "rows[2147483647, z + -2147483648] == 13", "rows[z == 0, true] == 14",
                 "turned[z + 2, 1] == 15", "wide[z + 1, 7, 999, z + 1] == 14",
                 "rows[0, rows[z, 1] - 9] == 12"},
                {view("one", 0, {}, {}), view("rows", 2, {2, 3}, {12, 4}),
                 view("turned", 2, {3, 2}, {4, 12}),
                 view("wide", 4, {2, 1, INT64_C(1) << 40, 3}, {12, -1, 0, 4})});
}

TEST(ExprLanguage, AToeplitzViewIsNotReadElementByElement) {
    const int64_t length = 1 << 18;
    std::vector<uint8_t> values(2 * length);
    values[3] = 1;
    oa_expr_input input = vector_input("t", OA_BOOL, values);
    input.tensor.rank = 2;
    input.tensor.shape[0] = input.tensor.shape[1] = length;
    input.tensor.strides[0] = input.tensor.strides[1] = 1;
    EXPECT_EQ(picture(build(sized(2, 4), "t[q, kv]", {input})), "...#/..#./");
}

TEST(ExprLanguage, MasksWithNoElementsReadNoTensor) {
    const Inputs inputs = {vector_input("doc", OA_I32, std::vector<int32_t>{})};
    for (oa_mask_desc desc : {sized(0, 0), sized(0, 5), sized(5, 0)}) {
        desc.heads = 3;
        const oa_mask_info info = info_of(build(desc, "doc[q] == doc[kv]", inputs));
        EXPECT_EQ(info.heads, 3);
        EXPECT_EQ(info.visible, 0U);
    }
}

// Each of these has 2^40 elements, too many to visit.
TEST(ExprLanguage, AMillionTokensNeedOnlyTheirEdges) {
    const uint64_t n = 1 << 20;
    const uint64_t width = 1000;
    std::vector<int64_t> ids(n);
    for (size_t i = 0; i < n; i++) {
        ids[i] = static_cast<int64_t>(i / width);
    }
    const auto visible = [&](const char *text) {
        return info_of(build(sized(n, n), text, {vector_input("doc", OA_I64, ids)})).visible;
    };
    EXPECT_EQ(visible("q >= kv"), n * (n + 1) / 2);
    EXPECT_EQ(visible("d = q - kv; d >= 0 && d < 1000"), n * width - width * (width - 1) / 2);
    EXPECT_EQ(visible("doc[q] == doc[kv]"), n / width * width * width + n % width * (n % width));
}

// Each of these would evaluate 2^36 elements if its bounds decided nothing.
TEST(ExprLanguage, BoundsDecideThroughEveryKindOfOperation) {
    const int64_t n = 1 << 20;
    const std::vector<float> table = {0.5F, 1.5F, 2.5F, 3.5F};
    const oa_expr_input t = {.name = "t", .tensor = oa_tensor_2d(range_of(table), OA_F32, 2, 2)};
    for (const char *text : {"kv // 1024 == 0",
                             "kv % 1048576 < 1024",
                             "kv >> 10 == 0",
                             "(kv & ~1023) == 0",
                             "(kv | 1023) == 1023",
                             "(kv ^ 5) < 1024",
                             "kv << 2 < 4096",
                             "abs(-kv) * 3 < 3072",
                             "min(kv, 2000) < 1024",
                             "kv + 2147483647 + 1 < -2147482624",
                             "floor(kv / 1024) == 0",
                             "int(kv * 0.5) < 512",
                             "sqrt(kv) < 32",
                             "log2(kv + 0.5) < 10",
                             "exp(-kv / 1023.5) > exp(-1)",
                             "pow(-kv, 2) < 1048576",
                             "tanh(kv - 1023.5) < 0",
                             "cos(kv / 1023.5) > cos(1) && kv < 2000",
                             "kv % 2e6 < 1024",
                             "(kv < 2000 ? kv : inf) < 1024",
                             "t[1, kv // 1024] < 3"}) {
        EXPECT_EQ(info_of(build(sized(n / 16, n), text, {t})).visible, uint64_t{n} / 16 * 1024)
            << text;
    }
}

}  // namespace
}  // namespace expr_test
