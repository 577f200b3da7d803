// Warpgroup matrix products of 64 rows, 16 deep and N wide, into N / 2 f32 registers a thread.
#pragma once

#include "prelude.cuh"

// Operands in shared memory are panels: rows of 64 elements under the 128-byte swizzle.
constexpr int PANEL_COLUMNS = 64;
constexpr int PANEL_ROW_BYTES = 128;

class SharedOperand {
public:
    // `panel_bytes`, the distance to the next 64 columns, is read only for a transposed operand.
    DEVICE SharedOperand(u32 address, u32 panel_bytes)
        : low_((address >> 4) + (panel_bytes >> 4 << 16)), panel_bytes_(panel_bytes) {}

    // The descriptor of the part that starts here.
    DEVICE u64 at(int row, int column) const {
        constexpr u32 EIGHT_ROWS = 8 * PANEL_ROW_BYTES;
        constexpr u32 SWIZZLE_128 = 1;
        const u32 offset = column / PANEL_COLUMNS * panel_bytes_ + row * PANEL_ROW_BYTES +
                           column % PANEL_COLUMNS * 2;
        u64 descriptor;
        asm("mov.b64 %0, {%1, %2};"
            : "=l"(descriptor)
            : "r"(low_ + (offset >> 4)), "r"(EIGHT_ROWS >> 4 | SWIZZLE_128 << 30));
        return descriptor;
    }

private:
    u32 low_;
    u32 panel_bytes_;
};

DEVICE void products_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

DEVICE void products_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_RUNNING>
DEVICE void products_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_RUNNING) : "memory");
}

// The compiler does not know that products are asynchronous. This stops it moving the registers'
// uses across the fences and waits.
template <int COUNT>
DEVICE void pin(f32 (&registers)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) { asm volatile("" : "+f"(registers[i])::"memory"); }
}

template <int COUNT>
DEVICE void pin(u32 (&registers)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) { asm volatile("" : "+r"(registers[i])::"memory"); }
}

// Inline assembly must spell out each register, so every width extends the lists of the one before.
// clang-format off
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_48 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_64 NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_80 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_112 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_128 NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_144 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_160 NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_176 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_192 NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_208 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NAMES_224 NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_240 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NAMES_256 NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"

#define BIND_EIGHT(mode, i) \
    mode(d[i]), mode(d[i + 1]), mode(d[i + 2]), mode(d[i + 3]), \
    mode(d[i + 4]), mode(d[i + 5]), mode(d[i + 6]), mode(d[i + 7])
#define BIND_16(mode) BIND_EIGHT(mode, 0)
#define BIND_32(mode) BIND_16(mode), BIND_EIGHT(mode, 8)
#define BIND_48(mode) BIND_32(mode), BIND_EIGHT(mode, 16)
#define BIND_64(mode) BIND_48(mode), BIND_EIGHT(mode, 24)
#define BIND_80(mode) BIND_64(mode), BIND_EIGHT(mode, 32)
#define BIND_96(mode) BIND_80(mode), BIND_EIGHT(mode, 40)
#define BIND_112(mode) BIND_96(mode), BIND_EIGHT(mode, 48)
#define BIND_128(mode) BIND_112(mode), BIND_EIGHT(mode, 56)
#define BIND_144(mode) BIND_128(mode), BIND_EIGHT(mode, 64)
#define BIND_160(mode) BIND_144(mode), BIND_EIGHT(mode, 72)
#define BIND_176(mode) BIND_160(mode), BIND_EIGHT(mode, 80)
#define BIND_192(mode) BIND_176(mode), BIND_EIGHT(mode, 88)
#define BIND_208(mode) BIND_192(mode), BIND_EIGHT(mode, 96)
#define BIND_224(mode) BIND_208(mode), BIND_EIGHT(mode, 104)
#define BIND_240(mode) BIND_224(mode), BIND_EIGHT(mode, 112)
#define BIND_256(mode) BIND_240(mode), BIND_EIGHT(mode, 120)

#define PRODUCT(N) "wgmma.mma_async.sync.aligned.m64n" #N "k16." PRODUCT_TYPES " {" NAMES_##N "}, "
#define FOUR(I0, I1, I2, I3) "{%" #I0 ", %" #I1 ", %" #I2 ", %" #I3 "}"
#define BIND_FOUR(a) "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

// I0 to I5 number the operands after the accumulators. The flags that end an instruction are: add to
// d, the signs of a and b, and whether each operand in shared memory is transposed.
#define DEFINE_PRODUCTS(N, I0, I1, I2, I3, I4, I5)                                      \
    /* d = a * transpose(b) */                                                          \
    DEVICE void product_set(f32 (&d)[N / 2], u64 a, u64 b) {                            \
        asm volatile(PRODUCT(N) "%" #I0 ", %" #I1 ", 0, 1, 1, 0, 0;"                    \
                     : BIND_##N("=f") : "l"(a), "l"(b));                                \
    }                                                                                   \
    /* d += a * transpose(b) */                                                         \
    DEVICE void product_add(f32 (&d)[N / 2], u64 a, u64 b) {                            \
        asm volatile(PRODUCT(N) "%" #I0 ", %" #I1 ", 1, 1, 1, 0, 0;"                    \
                     : BIND_##N("+f") : "l"(a), "l"(b));                                \
    }                                                                                   \
    /* d = (keep ? d : 0) + a * transpose(b) */                                         \
    DEVICE void product_over(f32 (&d)[N / 2], u64 a, u64 b, bool keep) {                \
        asm volatile("{\n.reg .pred keep;\nsetp.ne.b32 keep, %" #I2 ", 0;\n"            \
                     PRODUCT(N) "%" #I0 ", %" #I1 ", keep, 1, 1, 0, 0;\n}"              \
                     : BIND_##N("+f") : "l"(a), "l"(b), "r"(u32(keep)));                \
    }                                                                                   \
    /* d = transpose(a) * transpose(b), and the same added to d */                      \
    DEVICE void transposed_product_set(f32 (&d)[N / 2], u64 a, u64 b) {                 \
        asm volatile(PRODUCT(N) "%" #I0 ", %" #I1 ", 0, 1, 1, 1, 0;"                    \
                     : BIND_##N("=f") : "l"(a), "l"(b));                                \
    }                                                                                   \
    DEVICE void transposed_product_add(f32 (&d)[N / 2], u64 a, u64 b) {                 \
        asm volatile(PRODUCT(N) "%" #I0 ", %" #I1 ", 1, 1, 1, 1, 0;"                    \
                     : BIND_##N("+f") : "l"(a), "l"(b));                                \
    }                                                                                   \
    /* d = (keep ? d : 0) + a * b */                                                    \
    DEVICE void product_by_rows(f32 (&d)[N / 2], const u32 *a, u64 b, bool keep) {      \
        asm volatile("{\n.reg .pred keep;\nsetp.ne.b32 keep, %" #I5 ", 0;\n"            \
                     PRODUCT(N) FOUR(I0, I1, I2, I3) ", %" #I4 ", keep, 1, 1, 1;\n}"    \
                     : BIND_##N("+f") : BIND_FOUR(a), "l"(b), "r"(u32(keep)));          \
    }

DEFINE_PRODUCTS(16, 8, 9, 10, 11, 12, 13)
DEFINE_PRODUCTS(32, 16, 17, 18, 19, 20, 21)
DEFINE_PRODUCTS(48, 24, 25, 26, 27, 28, 29)
DEFINE_PRODUCTS(64, 32, 33, 34, 35, 36, 37)
DEFINE_PRODUCTS(80, 40, 41, 42, 43, 44, 45)
DEFINE_PRODUCTS(96, 48, 49, 50, 51, 52, 53)
DEFINE_PRODUCTS(112, 56, 57, 58, 59, 60, 61)
DEFINE_PRODUCTS(128, 64, 65, 66, 67, 68, 69)
DEFINE_PRODUCTS(144, 72, 73, 74, 75, 76, 77)
DEFINE_PRODUCTS(160, 80, 81, 82, 83, 84, 85)
DEFINE_PRODUCTS(176, 88, 89, 90, 91, 92, 93)
DEFINE_PRODUCTS(192, 96, 97, 98, 99, 100, 101)
DEFINE_PRODUCTS(208, 104, 105, 106, 107, 108, 109)
DEFINE_PRODUCTS(224, 112, 113, 114, 115, 116, 117)
DEFINE_PRODUCTS(240, 120, 121, 122, 123, 124, 125)
DEFINE_PRODUCTS(256, 128, 129, 130, 131, 132, 133)
// clang-format on
