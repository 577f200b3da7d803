// The CUDA side of the kernels in src/utilities/, whose utilities.def lists what they need. A
// kernel becomes the members of a struct, through which its functions reach `args` and shared
// memory.
#include "elements.cuh"

using Vector = uint4;
using oa_i32 = i32;
using oa_u32 = u32;
using oa_u64 = u64;
using oa_f32 = f32;
#define CONSTANT static constexpr
#define OA_FUNCTION DEVICE
#define ROLLED NO_UNROLL
#define BOOL 8  // as in oa_dtype

// clang-format off
#define BEGIN_ARGUMENTS struct OwnArguments {
#define END_ARGUMENTS }; const OwnArguments &args;
#define BEGIN_STORED_ARGUMENTS BEGIN_ARGUMENTS
#define END_STORED_ARGUMENTS END_ARGUMENTS
#define BEGIN_STRUCT(name) struct oa_##name {
#define END_STRUCT(name) };
#define OA_ARGUMENT(type, name) oa_##type name;
// clang-format on

#define SHARED_WORDS(count)              \
    CONSTANT u32 SHARED_COUNT = (count); \
    u32 *shared_words

struct Utility {
    CONSTANT u32 TILE_Q = OA_TILE_Q;
    CONSTANT u32 TILE_KV = OA_TILE_KV;
    CONSTANT u32 DTYPE = OA_DTYPE;
    CONSTANT u32 THREADS = 128;  // OA_UTILITY_THREADS

    DEVICE static u32 thread() {
        __builtin_assume(threadIdx.x < THREADS);
        return threadIdx.x;
    }
    DEVICE static u32 count_bits(u32 bits) { return __popc(bits); }
    DEVICE static u32 highest_bit(u32 bits) { return 31 - __clz(i32(bits)); }
    DEVICE static Vector zero_vector() { return {}; }
    DEVICE static Vector vector_of(u32 x, u32 y, u32 z, u32 w) { return {x, y, z, w}; }

    DEVICE static u32 bits_of(f32 x) { return __float_as_uint(x); }
    DEVICE static f32 real_of(u32 bits) { return __uint_as_float(bits); }
    DEVICE static f32 real_exp2(f32 x) { return fast_exp2(x); }
    DEVICE static f32 real_log2(f32 x) { return __log2f(x); }
    DEVICE static f32 exact_sum(f32 x, f32 y) { return __fadd_rn(x, y); }
    DEVICE static f32 exact_product(f32 x, f32 y) { return __fmul_rn(x, y); }
    DEVICE static f32 exact_quotient(f32 x, f32 y) { return __fdiv_rn(x, y); }
    DEVICE static u32 f16_bits(f32 x) { return narrow<F16>(x); }
    DEVICE static u32 bf16_bits(f32 x) { return narrow<BF16>(x); }
    DEVICE static u32 widened_f16_bits(u32 bits) { return bits_of(widen<F16>(u16(bits))); }

    DEVICE static void barrier() { __syncthreads(); }
    DEVICE void shared_add(u32 index, u32 value) const { atomicAdd(&shared_words[index], value); }
    DEVICE void shared_or(u32 index, u32 value) const { atomicOr(&shared_words[index], value); }
    DEVICE void shared_max(u32 index, u32 value) const { atomicMax(&shared_words[index], value); }

    DEVICE static u64 advance(u64 address, u32 index, u64 stride) {
        return address + index * stride;
    }
    DEVICE static u64 add_bytes(u64 address, u32 bytes) { return address + bytes; }
    DEVICE static bool is_given(u64 address) { return address != 0; }
    DEVICE static bool equals(u64 wide, u32 value) { return wide == value; }
    DEVICE static u32 place_in_vector(u64 address) { return address % 16; }
    DEVICE static u64 start_of_vector(u64 address) { return address / 16 * 16; }

    // Not read_global, which is for memory that nothing writes while the kernel runs.
    template <typename T>
    DEVICE static T load(u64 address) {
        const T *pointer = reinterpret_cast<const T *>(address);
        __builtin_assume(__isGlobal(pointer));
        return *pointer;
    }
    DEVICE static u32 load_byte(u64 address) { return load<unsigned char>(address); }
    DEVICE static u32 load_half_word(u64 address) { return load<u16>(address); }
    DEVICE static u32 load_word(u64 address) { return load<u32>(address); }
    DEVICE static Vector load_vector(u64 address) { return load<Vector>(address); }

    DEVICE static void store_half_word(u64 address, u32 bits) { write_global(address, u16(bits)); }
    DEVICE static void store_word(u64 address, u32 word) { write_global(address, word); }
    DEVICE static void store_pair(u64 address, u32 low, u32 high) {
        write_global(address, uint2{low, high});
    }
    DEVICE static void store_vector(u64 address, Vector words) { write_global(address, words); }

#include "utilities.def"
};

extern "C" __global__ __launch_bounds__(Utility::THREADS) void omniattn_utility(
    const __grid_constant__ Utility::OwnArguments args) {
    __shared__ u32 shared_words[Utility::SHARED_COUNT];
    await_earlier_work();
    Utility{args, shared_words}.run(blockIdx.x);
}
