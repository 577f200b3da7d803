// What expressions and their inputs are refused for, where, and in which words.
#include <cmath>

#include "expr_support.hpp"

namespace expr_test {
namespace {

struct Mistake {
    const char *text;
    int column;
    const char *words;
};

void expect_mistakes(std::initializer_list<Mistake> mistakes) {
    const std::vector<int32_t> values(4);
    const Inputs inputs = {vector_input("doc", OA_I32, values),
                           {.name = "grid", .tensor = oa_tensor_2d(range_of(values), OA_I32, 2, 2)},
                           {.name = "w", .scalar_dtype = OA_I32}};
    for (const Mistake &mistake : mistakes) {
        const std::string message = refusal(mistake.text, inputs);
        EXPECT_TRUE(message.starts_with("column " + std::to_string(mistake.column) + ": "))
            << message;
        EXPECT_TRUE(has(message, mistake.words));
    }
}

std::string repeated(const std::string &part, int count) {
    std::string text;
    for (int i = 0; i < count; i++) {
        text += part;
    }
    return text;
}

TEST(ExprErrors, ShowTheTextAndACaret) {
    EXPECT_EQ(refusal("q >= kv and q < 8"),
              "column 9: expected an operator, but found 'and'; write '&&'\n"
              "  q >= kv and q < 8\n"
              "          ^");
    EXPECT_EQ(refusal("d = q - kv;\n\td > ;\ntrue"),
              "line 2, column 6: expected a name, a number or '(', but found ';'\n"
              "   d > ;\n"
              "       ^");
    const std::string sum = repeated("q+", 500);
    EXPECT_EQ(refusal(sum + "@" + sum),
              "column 1001: unexpected character '@'; expected a name, a number or an operator\n"
              "  ..." +
                  repeated("q+", 30) + "@" + repeated("q+", 14) + "q...\n" + std::string(65, ' ') +
                  "^");
}

TEST(ExprErrors, InTokens) {
    expect_mistakes({
        {"q $ kv", 3, "unexpected character '$'"},
        {"q \xe2\x89\xa5 kv", 3, "unexpected byte 0xe2; expected printable ASCII"},
        {"q < 2x", 5, "'2x' is not a number"},
        {"q < 2f", 5, "'2f' is not a number"},
        {"q < 1.2.3", 5, "'1.2.3' is not a number"},
        {"q < 1e+", 5, "'1e+' is not a number"},
        {"q < 0x", 5, "'0x' is not a number"},
        {"q < 0x1g", 5, "'0x1g' is not a number"},
        {"q < 0x100000000", 5, "more than 32 bits"},
        {"q < 010", 5, "no octal numbers"},
        {"q < 2147483648", 5, "does not fit int32"},
        {"q < 1 - 2147483648", 9, "does not fit int32"},
        {"q < -2147483649", 6, "does not fit int32"},
        {"q < 99999999999999999999999", 5, "does not fit int32"},
        {"q < 1e39", 5, "too large for f32; write inf"},
        {"q < 1e99999999999999999999", 5, "too large for f32"},
    });
    EXPECT_TRUE(has(refusal("q < 0." + std::string(300, '1')), "302 characters; the limit is 200"));
}

TEST(ExprErrors, InSyntax) {
    expect_mistakes({
        {"", 1, "expected a name, a number or '(', but the text ends"},
        {"q >= ", 6, "expected a name, a number or '(', but the text ends"},
        {"q >= * kv", 6, "but found '*'"},
        {"q kv", 3, "expected an operator, but found 'kv'"},
        {"q < 1)", 6, "expected an operator, but found ')'"},
        {"(q < 1", 7, "expected an operator or ')', but the text ends"},
        {"(q, 1)", 3, "expected an operator or ')', but found ','"},
        {"min(q, 1] < 2", 9, "expected an operator, ',' or ')', but found ']'"},
        {"doc[q) < 2", 6, "expected an operator, ',' or ']', but found ')'"},
        {"q < 1 ? true", 13, "expected an operator or ':'"},
        {"d = q - kv", 11, "expected ';' and a result after the definition"},
        {"d = q - kv;", 12, "expected a name, a number or '('"},
        {"q < 1; d = 2", 8, "expected the end after the result"},
    });
}

TEST(ExprErrors, HelpWithOtherLanguagesHabits) {
    expect_mistakes({
        {"q > 1 or q < 0", 7, "write '||'"},
        {"not q > 1", 1, "write '!(...)'"},
        {"not (q > 1)", 1, "write '!(...)'"},
        {"q = kv", 3, "write '==' to compare"},
        {"doc[q] = doc[kv]", 8, "write '==' to compare"},
        {"q > 0 && kv = 1", 13, "write '==' to compare"},
        {"q ** 2 < 9", 3, "write 'pow(x, y)'"},
        {"q if q > 1 else kv", 3, "write 'condition ? a : b'"},
        {"True", 1, "write 'true'"},
        {"q_idx >= kv_idx", 1, "the row is 'q'"},
        {"q >= k", 6, "the key is 'kv'"},
        {"0 <= q < 8", 8, "comparisons do not chain"},
        {"q == kv == 1", 9, "comparisons do not chain"},
        {"q == kv != true", 9, "comparisons do not chain"},
        {"0 <= q == kv", 8, "comparisons do not chain"},
        {"q == kv < 4", 3, "comparisons do not chain"},
        {"q & 1 == 0", 3, "write '(x & y) == z'"},
    });
}

TEST(ExprErrors, InNames) {
    expect_mistakes({
        {"q < width", 5, "unknown name 'width'; expected one of b, h, q, kv"},
        {"docs[q] < 1", 1, "an input (doc, grid, w)"},
        {"ceil(q) < 1", 1, "unknown function 'ceil'; expected one of min, max, abs"},
        {"abs < 1", 1, "'abs' is a function; expected '('"},
        {"d = d + 1; true", 5, "unknown name 'd'"},
        {"d = 1; d = 2; true", 10, "'d' is already defined"},
        {"w = 1; true", 3, "'w' is an input"},
        {"q > 0 && score > 0", 10, "a mask cannot use 'score'"},
        {"unused = score; true", 10, "a mask cannot use 'score'"},
    });
}

TEST(ExprErrors, InCountsOfArgumentsAndIndices) {
    expect_mistakes({
        {"1 < min(q)", 5, "expected 2 arguments for min, but found 1"},
        {"abs(q, 1, 2, 3, 4, 5) < 1", 1, "expected 1 argument for abs, but found 6"},
        {"doc == 1", 1, "tensor 'doc' has rank 1: expected 1 index in '[...]', but found 0"},
        {"1 < doc[h, q]", 5, "expected 1 index in '[...]', but found 2"},
        {"grid[q][kv] < 1", 1, "expected 2 indices in one '[...]', but found 1"},
        {"w[0] < 1", 2, "only a tensor's name takes indices"},
    });
}

TEST(ExprErrors, InTypes) {
    expect_mistakes({
        {"d = 1; (q) - kv", 8, "expected a bool for a mask, but this is int32"},
        {"q > 0 && -kv", 10, "expected a bool for '&&', but this is int32"},
        {"q / 2 || true", 1, "expected a bool for '||', but this is f32"},
        {"!q", 2, "expected a bool for '!'"},
        {"q % 2 ? true : false", 1, "expected a bool for the condition of '?'"},
        {"doc[q / 2] < 1", 5, "expected an int32 for an index, but this is f32; divide with '//'"},
        {"1 << 0.5 < 1", 6, "expected an int32 for '<<'"},
        {"~1.0 < 1", 2, "expected an int32 for '~'"},
    });
}

TEST(ExprErrors, TextEndsAt64KiB) {
    const std::string longest = "true" + std::string(OA_MAX_EXPR_BYTES - 4, ' ');
    EXPECT_EQ(info_of(build(sized(2, 2), longest)).visible, 4U);
    EXPECT_TRUE(has(refusal(longest + " "), "longer than the limit of 65536 bytes"));
}

TEST(ExprErrors, NestingEndsAt256) {
    const std::vector<int32_t> values = {0};
    const Inputs inputs = {vector_input("t", OA_I32, values)};
    const std::vector<std::pair<std::string, std::string>> shells = {
        {"(", ")"}, {"0|0^0&0<<0+0*(", ")"}, {"abs(", ")"}, {"t[", "]"},
        {"-", ""},  {"false?1:", ""}};
    for (const auto &[opening, closing] : shells) {
        const auto nested = [&](int depth) {
            return "x = " + repeated(opening, depth) + "0" + repeated(closing, depth) + "; x == 0";
        };
        EXPECT_EQ(info_of(build(sized(2, 2), nested(256), inputs)).visible, 4U) << opening;
        EXPECT_TRUE(has(refusal(nested(257), inputs), "deeper than the limit of 256"));
    }
    EXPECT_TRUE(has(refusal(std::string(60000, '(')), "column 257: the nesting"));
}

TEST(ExprErrors, LongChainsAreNotNesting) {
    EXPECT_EQ(info_of(build(sized(9, 9), repeated("q+", 32000) + "0 == 32000 * kv")).visible, 9U);
    // Written out, the last of these definitions would have 2^3000 terms.
    std::string text = "x0 = q - kv;";
    for (int i = 1; i <= 3000; i++) {
        const std::string before = "x" + std::to_string(i - 1);
        text.append("x").append(std::to_string(i)).append("=").append(before).append("|");
        text.append(before).append(";");
    }
    EXPECT_EQ(info_of(build(sized(9, 9), text + "x3000 == 0")).visible, 9U);
}

TEST(ExprErrors, InInputs) {
    const std::vector<int32_t> values(4);
    const oa_expr_input good = vector_input("t", OA_I32, values);
    const auto changed = [&](auto change) {
        oa_expr_input input = good;
        change(input);
        return refusal("t[q] == 0", {input});
    };
    EXPECT_TRUE(has(changed([](auto &in) { in.name = nullptr; }), "inputs[0].name is NULL"));
    EXPECT_TRUE(has(changed([](auto &in) { in.name = ""; }), "must be a letter"));
    EXPECT_TRUE(has(changed([](auto &in) { in.name = "a-b"; }), "'a-b'; it must be a letter"));
    EXPECT_TRUE(has(changed([](auto &in) { in.name = "h"; }), "'h', which is built in"));
    EXPECT_TRUE(has(changed([](auto &in) { in.scalar_dtype = OA_I32; }), "has both"));
    EXPECT_TRUE(has(changed([](auto &in) { in.tensor = {}; }), "has neither"));
    EXPECT_TRUE(has(changed([](auto &in) { in.tensor.dtype = OA_Q8_0; }), "has dtype q8_0"));
    EXPECT_TRUE(has(changed([](auto &in) { in.tensor.rank = 5; }), "rank 5; it must be 0 to 4"));
    EXPECT_TRUE(has(changed([](auto &in) { in.tensor.shape[0] = 0; }), "tensor 't' is empty"));
    EXPECT_TRUE(has(changed([](auto &in) { in.tensor.shape[0] = -1; }), "t.shape[0] is -1"));
    EXPECT_TRUE(has(changed([](auto &in) { in.tensor.bytes = 15; }), "span 16 bytes"));
    EXPECT_TRUE(has(refusal("true", {good, good}), "already an input's name"));
    EXPECT_TRUE(has(refusal("true", Inputs(4097, good)), "input_count is 4097; the limit is 4096"));
    EXPECT_TRUE(has(refusal("true", {{.name = "n", .scalar_dtype = OA_I64}}), "scalar_dtype i64"));
    for (const double value : {0.5, 2147483648.0, std::nan("")}) {
        EXPECT_TRUE(has(refusal("true", {{.name = "n", .scalar_dtype = OA_I32, .scalar = value}}),
                        "whole number that fits int32"));
    }
}

template <typename T>
std::string refusal_of_element(oa_dtype dtype, T value) {
    std::vector<T> values(100);
    values[99] = value;
    return refusal("t[q] == 0", {vector_input("t", dtype, values)});
}

TEST(ExprErrors, IntegersThatDoNotFit) {
    EXPECT_TRUE(has(refusal_of_element(OA_U32, 1U << 31), "'t' holds 2147483648 at byte 396"));
    EXPECT_TRUE(has(refusal_of_element(OA_I64, INT64_C(1) << 32), "holds 4294967296"));
    EXPECT_TRUE(has(refusal_of_element(OA_I64, INT64_C(-2147483649)), "holds -2147483649"));
    EXPECT_TRUE(has(refusal_of_element(OA_U64, UINT64_MAX), "holds 18446744073709551615"));
}

TEST(ExprErrors, NullArguments) {
    const oa_mask_desc desc = sized(1, 1);
    oa_mask *mask = nullptr;
    oa_error error{};
    EXPECT_EQ(oa_mask_from_expr(&desc, nullptr, nullptr, 0, &mask, &error),
              OA_ERROR_INVALID_ARGUMENT);
    EXPECT_STREQ(error.message, "text is NULL");
    EXPECT_EQ(oa_mask_from_expr(&desc, "true", nullptr, 1, &mask, &error),
              OA_ERROR_INVALID_ARGUMENT);
    EXPECT_STREQ(error.message, "inputs is NULL");
    EXPECT_EQ(oa_mask_from_expr(&desc, "(", nullptr, 0, &mask, nullptr), OA_ERROR_INVALID_ARGUMENT);
}

TEST(ExprErrors, CopiesForHeadsCountAgainstTheBudget) {
    oa_mask_desc desc = OA_MASK_DESC(.batch = 3, .heads = 5, .q_len = 4096, .kv_len = 4096);
    desc.max_bytes = info_of(build(desc, "q >= kv")).bytes;
    EXPECT_NE(build(desc, "q >= kv"), nullptr);
    desc.max_bytes--;
    EXPECT_TRUE(has(refusal("q >= kv", {}, desc, OA_ERROR_OVER_BUDGET), "max_bytes"));
}

}  // namespace
}  // namespace expr_test
