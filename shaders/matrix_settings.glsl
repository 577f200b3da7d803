// The matrix kernel's settings, and what backends/vulkan/matrix_settings.c derives from them.

layout(constant_id = 37) const int SHARED_ROUTE = 0;
// Setting 38, the orientation, chooses the build of the shader: TRANSPOSED is 0 or 1.
layout(constant_id = 39) const int SUBGROUP_ROWS = 16;
layout(constant_id = 40) const int V_SPLITS = 1;
// Setting 41, shared_q, arrives as SHARED_DIMS.
layout(constant_id = 42) const int PREFETCH = 1;
layout(constant_id = 43) const int LAZY = 0;
layout(constant_id = 44) const int COMPACT = 0;
layout(constant_id = 45) const int V_BY_DIM = 0;
layout(constant_id = 46) const int NATIVE_NARROWING = 0;
layout(constant_id = 47) const int KEY_SPLITS = 1;

// oa_matrix_geometry, in its order, after LANES. Starts and pitches count vectors of 16 bytes.
layout(local_size_x_id = 49) in;
layout(constant_id = 49) const int THREADS = 128;
layout(constant_id = 50) const int QK_PADDED = 64;
layout(constant_id = 51) const int V_PADDED = 64;
layout(constant_id = 52) const int SHARED_DIMS = 0;  // the first of Q's, which stay in shared memory
layout(constant_id = 53) const int QUERY_CHUNK = 64;  // the others pass through, so many at once
layout(constant_id = 54) const int QUERY_START = 0;
layout(constant_id = 55) const int KEY_PITCH = 9;  // keys start at 0
layout(constant_id = 56) const int VALUE_START = 576;
layout(constant_id = 57) const int VALUE_PITCH = 9;
layout(constant_id = 58) const int SCRATCH_START = 0;  // one tile of f32 for each subgroup
layout(constant_id = 59) const int SCRATCH_PITCH = 5;
layout(constant_id = 60) const int SHARED_VECTORS = 1152;

shared uvec4 vectors[SHARED_VECTORS];

// Subgroups divide the tile's rows, then its keys, then the output's dimensions.
const int SUBGROUP_KEYS = TILE_KV / KEY_SPLITS;

int row_group() { return int(gl_SubgroupID / (KEY_SPLITS * V_SPLITS)); }

int key_split() { return int(gl_SubgroupID / V_SPLITS % KEY_SPLITS); }

int value_split() { return int(gl_SubgroupID % V_SPLITS); }

int first_own_key() { return key_split() * SUBGROUP_KEYS; }
