// The CUDA side of the kernels in src/utilities/, whose utilities.def lists what they need. A
// kernel becomes the members of a struct, through which its functions reach `args` and shared
// memory.
#include "prelude.cuh"

using Vector = uint4;
#define CONSTANT static constexpr
#define OA_FUNCTION DEVICE
#define ROLLED NO_UNROLL
#define BOOL 8  // as in oa_dtype

// clang-format off
#define BEGIN_ARGUMENTS struct OwnArguments {
#define OA_ARGUMENT(type, name) type name;
#define END_ARGUMENTS }; const OwnArguments &args;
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

    DEVICE static void barrier() { __syncthreads(); }
    DEVICE void shared_or(u32 index, u32 value) const { atomicOr(&shared_words[index], value); }
    DEVICE void shared_max(u32 index, u32 value) const { atomicMax(&shared_words[index], value); }

    DEVICE static u64 advance(u64 address, u32 index, u64 stride) {
        return address + index * stride;
    }
    DEVICE static bool equals(u64 wide, u32 value) { return wide == value; }
    DEVICE static u32 place_in_vector(u64 address) { return address % 16; }
    DEVICE static u64 start_of_vector(u64 address) { return address / 16 * 16; }

    DEVICE static u32 load_byte(u64 address) { return read_global<unsigned char>(address); }
    DEVICE static u32 load_half_word(u64 address) { return read_global<u16>(address); }
    DEVICE static u32 load_word(u64 address) { return read_global<u32>(address); }
    DEVICE static Vector load_vector(u64 address) { return read_global<Vector>(address); }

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
    Utility{args, shared_words}.run(blockIdx.x);
}
