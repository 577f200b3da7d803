// Lets clang-tidy parse the CUDA kernels without a toolkit: what NVRTC has built in, and the macros
// of one instantiation, with its features on.
#pragma clang system_header

#include <__clang_cuda_builtin_vars.h>

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __grid_constant__

struct float2 {
    float x, y;
};
struct float4 {
    float x, y, z, w;
};
struct uint2 {
    unsigned x, y;
};
struct uint4 {
    unsigned x, y, z, w;
};

// clang-format off
template <typename T> __device__ T min(T, T);
template <typename T> __device__ T max(T, T);
template <typename T> __device__ T __ldg(const T *);
template <typename T> __device__ T __ldcg(const T *);
template <typename T> __device__ void __stwb(T *, T);
template <typename T> __device__ T __shfl_sync(unsigned, T, int, int = 32);
template <typename T> __device__ T __shfl_xor_sync(unsigned, T, int);
// clang-format on
__device__ bool __all_sync(unsigned, bool);
__device__ bool __any_sync(unsigned, bool);
__device__ bool __isGlobal(const void *);
__device__ void __syncwarp();
__device__ void __trap();
__device__ unsigned __reduce_min_sync(unsigned, unsigned);
__device__ unsigned atomicAdd(unsigned *, unsigned);
__device__ unsigned atomicMax(unsigned *, unsigned);
__device__ unsigned atomicOr(unsigned *, unsigned);
__device__ int __clz(int);
__device__ int __ffs(int);
__device__ unsigned __byte_perm(unsigned, unsigned, unsigned);
__device__ int __popc(unsigned);
__device__ unsigned long __cvta_generic_to_shared(const void *);
__device__ unsigned __funnelshift_lc(unsigned, unsigned, unsigned);
__device__ unsigned __funnelshift_r(unsigned, unsigned, unsigned);
__device__ unsigned __funnelshift_rc(unsigned, unsigned, unsigned);
__device__ unsigned __float_as_uint(float);
__device__ float __uint_as_float(unsigned);
__device__ float __fadd_rn(float, float);
__device__ float __fdiv_rn(float, float);
__device__ float __fmul_rn(float, float);
__device__ float __log2f(float);
__device__ float __saturatef(float);
__device__ float abs(float);
__device__ float fma(float, float, float);
__device__ float fabsf(float);
__device__ float fmaf(float, float, float);
__device__ float fmaxf(float, float);
__device__ float fminf(float, float);
__device__ bool isfinite(float);
__device__ bool isnan(float);

#define OA_MAX_LENGTH (1 << 29)
#define OA_Q_DTYPE F32
#define OA_K_DTYPE F16
#define OA_V_DTYPE F16
#define OA_OUT_DTYPE F16
#define OA_COMPUTE_DTYPE F16
#define OA_QK_DIM 72
#define OA_V_DIM 128
#define OA_SOFTCAP 1
#define OA_ALIBI 1
#define OA_BIAS_DTYPE BF16
#define OA_SCORE 0
#define OA_SINKS 1
#define OA_DROPOUT 1
#define OA_MASK_BLOCK_Q 128
#define OA_MASK_BLOCK_KV 128
#define OA_MASK_BY_POSITION 1
#define OA_SHARED_BYTES (1 << 20)
#define OA_TILE_Q 128
#define OA_TILE_KV 64
#define OA_UTILITY 0
#define OA_DTYPE F16
#define OA_BACKWARD 0
#define OA_DECODE 1
#define OA_PACKED 1
#define OA_PAGE_SIZE 16
#define OA_RING 1
#define OA_WARP_ROWS 32
#define OA_COLUMN_WARPS 1
#define OA_TEAMS 2
#define OA_BLOCKS 1
#define OA_STAGES 2
#define OA_Q_STAGES 2
#define OA_OUT_STAGES 1
#define OA_TAKE_TURNS 1
#define OA_BACKWARD 2
#define OA_GRAD_DTYPE F32
#define OA_BIAS_GRADIENT 1
#define OA_WEIGHED_STAGES 2
#define OA_SPLIT_RESULTS 1
#define OA_PRODUCER_REGISTERS 40
#define OA_SUMS_DQ 1
#define OA_PAIRING 1
#define OA_WARP_TOKENS 32
#define OA_STRIP 128
#define OA_PARKED_COLUMNS 16
