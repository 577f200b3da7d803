// The specialization constants that all kernels share. backends/vulkan/pipeline.h gives the ids.

const int F32 = 1;  // as in oa_dtype
const int F16 = 2;
const int BF16 = 3;
const int E4M3 = 5;
const int Q8_0 = 6;
const int Q4_0 = 7;

// oa_structure, in its order.
layout(constant_id = 0) const int Q_DTYPE = F16;
layout(constant_id = 1) const int K_DTYPE = F16;
layout(constant_id = 2) const int V_DTYPE = F16;
layout(constant_id = 3) const int OUT_DTYPE = F16;
layout(constant_id = 4) const int COMPUTE_DTYPE = F16;
layout(constant_id = 5) const int QK_DIM = 64;
layout(constant_id = 6) const int V_DIM = 64;
layout(constant_id = 7) const int ALIGNMENT = 16;
layout(constant_id = 8) const int SOFTCAP = 0;
layout(constant_id = 9) const int MASK_BLOCK_Q = 0;
layout(constant_id = 10) const int MASK_BLOCK_KV = 0;
layout(constant_id = 11) const int ALIBI = 0;
layout(constant_id = 12) const int BIAS_DTYPE = 0;
layout(constant_id = 13) const int SINKS = 0;
layout(constant_id = 14) const int DROPOUT = 0;
layout(constant_id = 15) const int MASK_BY_POSITION = 0;
layout(constant_id = 16) const int SCORE = 0;
layout(constant_id = 17) const int DECODE = 0;
layout(constant_id = 18) const int PACKED = 0;
layout(constant_id = 19) const int PAGE_SIZE = 0;
layout(constant_id = 20) const int RING = 0;
layout(constant_id = 21) const int BACKWARD = 0;
layout(constant_id = 22) const int GRAD_DTYPE = 0;
layout(constant_id = 23) const int BIAS_GRADIENT = 0;

// oa_settings. A kernel's own follow from 34.
layout(constant_id = 32) const int TILE_Q = 64;
layout(constant_id = 33) const int TILE_KV = 64;

const bool MASKED = MASK_BLOCK_Q != 0;
const bool BY_POSITION = MASK_BY_POSITION != 0;
const bool PAGED = PAGE_SIZE != 0;
const bool QUANTISED = K_DTYPE >= E4M3 || V_DTYPE >= E4M3;
const bool MODIFIED = ALIBI != 0 || BIAS_DTYPE != 0 || SCORE != 0;
// An expression that comes first applies the scale itself, together with its own factors.
const bool SCALES_LEVELS = ALIBI != 0 || BIAS_DTYPE != 0;
// Safe to divide by, even in code that a kernel without a mask never reaches.
const int BLOCK_Q = MASKED ? MASK_BLOCK_Q : TILE_Q;
const int BLOCK_KV = MASKED ? MASK_BLOCK_KV : TILE_KV;

// The kernel for dK and dV owns keys and walks rows: see backward_item.glsl.
const bool WALKS_ROWS = BACKWARD == 2;  // OA_KEY_GRADIENTS
const int WALKED_TILE = WALKS_ROWS ? TILE_Q : TILE_KV;
const int WALKED_BLOCK = WALKS_ROWS ? BLOCK_Q : BLOCK_KV;
const int OWN_BLOCK = WALKS_ROWS ? BLOCK_KV : BLOCK_Q;
