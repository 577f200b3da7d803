// The backward matrix kernel's settings, and what backends/vulkan/matrix_backward_settings.c
// derives from them. To matrix_layout.glsl an own line is a query, and a walked one a key.

layout(constant_id = 37) const int SHARED_ROUTE = 0;
// Setting 38, the orientation, chooses the build of the shader: TRANSPOSED is 0 or 1.
layout(constant_id = 39) const int SUBGROUP_ROWS = 16;  // own lines
layout(constant_id = 40) const int SPLITS = 1;
layout(constant_id = 41) const int STEP = 16;
layout(constant_id = 42) const int SHARED_OPERANDS = 0;
layout(constant_id = 43) const int BUFFERS = 2;
layout(constant_id = 44) const int PREFETCH = 1;
layout(constant_id = 45) const int COMPACT = 0;
layout(constant_id = 46) const int NATIVE_NARROWING = 0;
#if TRANSPOSED
layout(constant_id = 47) const int ADDS_APART = 0;
#endif

// oa_backward_geometry, in its order, after LANES. Starts and pitches count vectors of 16 bytes.
layout(local_size_x_id = 49) in;
layout(constant_id = 49) const int THREADS = 128;
layout(constant_id = 50) const int QK_PADDED = 64;
layout(constant_id = 51) const int VO_PADDED = 64;
layout(constant_id = 52) const int WALKED_VO_START = 1152;  // the walked QK side starts at 0
layout(constant_id = 53) const int OWN_QK_START = 0;
layout(constant_id = 54) const int OWN_VO_START = 0;
layout(constant_id = 55) const int EXCHANGE_START = 0;
layout(constant_id = 56) const int SCRATCH_START = 0;
layout(constant_id = 57) const int SCRATCH_PITCH = 5;
layout(constant_id = 58) const int SHARED_VECTORS = 2304;

const int SUBGROUP_KEYS = STEP;
const int RING_LINES = BUFFERS * WALKED_TILE;

shared uvec4 vectors[SHARED_VECTORS];
shared vec2 row_terms[WALKS_ROWS ? RING_LINES : OWN_TILE];

int octets_of(int side) { return (side == QK ? QK_PADDED : VO_PADDED) / 8; }

int pitch_of(int side) { return octets_of(side) + 1; }

int walked_start(int side) { return side == QK ? 0 : WALKED_VO_START; }

int own_start(int side) { return side == QK ? OWN_QK_START : OWN_VO_START; }

// Otherwise the own lines only pass through shared memory, on their way to registers.
bool stays_shared(int side) { return SHARED_OPERANDS > (side == QK ? 1 : 0); }

// This subgroup's own lines, and its share of their dimensions.
int first_own_line() { return int(gl_SubgroupID / SPLITS) * SUBGROUP_ROWS; }

int first_octet(int side) { return int(gl_SubgroupID % SPLITS) * (octets_of(side) / SPLITS); }
