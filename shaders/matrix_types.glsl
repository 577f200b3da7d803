// Cooperative matrices of the compute type. The build defines BFLOAT as 0 or 1.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#if BFLOAT
#extension GL_EXT_bfloat16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#define Half bfloat16_t
#else
#define Half float16_t
#endif

// The settings and derived values that the probe shares with the kernel: see
// backends/vulkan/matrix_settings.h.
layout(constant_id = 34) const int MATRIX_M = 16;
layout(constant_id = 35) const int MATRIX_N = 16;
layout(constant_id = 36) const int MATRIX_K = 16;
layout(constant_id = 48) const int LANES = 32;

#define MatrixA coopmat<Half, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<Half, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Product coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

const int ROW_MAJOR = gl_CooperativeMatrixLayoutRowMajor;
const int COLUMN_MAJOR = gl_CooperativeMatrixLayoutColumnMajor;
