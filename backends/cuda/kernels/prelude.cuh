// Types and the plan's structure. The host defines the OA_ macros in front of each kernel.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define NO_UNROLL _Pragma("unroll 1")

// For the .def files that GLSL shares.
#define OA_FUNCTION DEVICE
#define PRECISE

struct Arguments {
#define OA_ARGUMENT(type, name) type name;
#include "arguments.def"
#undef OA_ARGUMENT
#if OA_SCORE
    u32 score_words[OA_SCORE_WORD_COUNT];
#endif
};

// The values of oa_dtype. The first are macros, because instruction names are chosen by the
// preprocessor.
#define F32 1
#define F16 2
#define BF16 3
constexpr int E4M3 = 5;
constexpr int Q8_0 = 6;
constexpr int Q4_0 = 7;

#if OA_COMPUTE_DTYPE == F16
#define PRODUCT_TYPES "f32.f16.f16"
#else
#define PRODUCT_TYPES "f32.bf16.bf16"
#endif

constexpr int QK_DIM = OA_QK_DIM;
constexpr int V_DIM = OA_V_DIM;
constexpr int TILE_Q = OA_TILE_Q;
constexpr int TILE_KV = OA_TILE_KV;

// OA_KEY_GRADIENTS: an item is a tile of keys.
#define OWNS_KEYS (OA_BACKWARD == 2)

// Whether such an item also adds to query_sums. Only some kernels have the setting.
#ifndef OA_SUMS_DQ
#define OA_SUMS_DQ 0
#endif
constexpr bool SUMS_DQ = OA_SUMS_DQ != 0;
constexpr bool SUMS_IN_ORDER = OA_SUMS_DQ == 2;  // OA_SUMS_IN_ORDER

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;
constexpr f32 LOG2_E = 1.44269504088896341f;
constexpr f32 LARGEST_F32 = 3.40282347e38f;

__host__ __device__ constexpr int divide_up(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

// threadIdx.x for rare paths. The compiler would compute all that follows from that one before the
// main loop, and hold it in registers that the loop needs.
DEVICE u32 thread_index_here() {
    u32 index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

// A kernel whose host side has starts_early calls this before it touches global memory. It then
// lets the next such kernel get ready beside it.
DEVICE void await_earlier_work() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

DEVICE f32 minus_infinity() { return __uint_as_float(0xff800000u); }

DEVICE f32 fast_exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE f32 fast_reciprocal(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <typename T>
DEVICE T read_global(u64 address) {
    return __ldg(reinterpret_cast<const T *>(address));
}

// For memory that the kernel also writes.
template <typename T>
DEVICE T read_written(u64 address) {
    return __ldcg(reinterpret_cast<const T *>(address));
}

template <typename T>
DEVICE void write_global(u64 address, T value) {
    __stwb(reinterpret_cast<T *>(address), value);
}
