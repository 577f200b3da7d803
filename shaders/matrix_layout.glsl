// All that the matrix kernel knows about which lane holds which element.
//
// The kernel sees a subgroup's scores as plain floats, ELEMENTS to a lane and tile. On the register
// route they are the product's own elements, in the layout that the probe found. On the shared
// route they pass through shared memory into a layout that the host chose, so the driver's never
// matters.

// A tile of scores is QUERIES by KEYS, and one of the output QUERIES by KEYS dimensions. Q and the
// weights are QueryOperands, and K and V KeyOperands.
#if TRANSPOSED
const int QUERIES = MATRIX_N;
const int KEYS = MATRIX_M;
const int BY_QUERY = COLUMN_MAJOR;  // for memory in which a row is a query
const int BY_OUTER = ROW_MAJOR;     // a row is the side of a KeyOperand that the product keeps
const int BY_INNER = COLUMN_MAJOR;  // a row is the side that it sums over
#define QueryOperand MatrixB
#define KeyOperand MatrixA
#define MULTIPLY_ADD(queries, keys, sum) coopMatMulAdd(keys, queries, sum)
#else
const int QUERIES = MATRIX_M;
const int KEYS = MATRIX_N;
const int BY_QUERY = ROW_MAJOR;
const int BY_OUTER = COLUMN_MAJOR;
const int BY_INNER = ROW_MAJOR;
#define QueryOperand MatrixA
#define KeyOperand MatrixB
#define MULTIPLY_ADD(queries, keys, sum) coopMatMulAdd(queries, keys, sum)
#endif

// oa_matrix_layout, in its order. backends/vulkan/matrix_layout.h explains each.
layout(constant_id = 61) const int ELEMENTS = 8;
layout(constant_id = 62) const int SLOTS = 1;
layout(constant_id = 63) const uint SLOT_OF_ELEMENT = 0;
layout(constant_id = 64) const uint QUERY_OF_LANE = 0;
layout(constant_id = 65) const uint QUERY_OF_SLOT = 0;
layout(constant_id = 66) const uint KEY_OF_LANE = 0;
layout(constant_id = 67) const uint KEY_OF_ELEMENT = 0;
layout(constant_id = 68) const uint KEY_LANES = 0;
layout(constant_id = 69) const uint SOURCE_LANE_OF_LANE = 0;
layout(constant_id = 70) const uint SOURCE_LANE_OF_ELEMENT = 0;
layout(constant_id = 71) const uint SOURCE_ELEMENT_OF_LANE = 0;
layout(constant_id = 72) const uint SOURCE_ELEMENT_OF_ELEMENT = 0;
layout(constant_id = 73) const uint MOVED_LANES = 0;

const int QUERY_TILES = SUBGROUP_ROWS / QUERIES;
const int KEY_TILES = SUBGROUP_KEYS / KEYS;
const int OPERAND_SCORES = MATRIX_K / KEYS * ELEMENTS;  // that a lane gives to one operand

// Whether each even element of a product and the next are neighbours in a row.
const bool HOLDS_PAIRS = (KEY_OF_ELEMENT & 15u) == 1 && SHARED_ROUTE == 0;

// This lane's share of the current tile of keys: dot products, levels, exponents, then weights.
float scores[QUERY_TILES][KEY_TILES * ELEMENTS];

// oa_bit_map_apply, for indices below 64. With a constant index it folds to a constant.
#define MOVED_BIT(bit) ((index >> bit & 1u) << (map >> 4 * bit & 15u))
int apply(uint map, uint index) {
#if TRANSPOSED
    // Mesa would move a lane's bits one by one to where they are, in every turn of the walk.
    if (map == 0x321u || map == 0x4321u) {
        return int(index & (map == 0x321u ? 7u : 15u));
    }
#endif
    uint moved = MOVED_BIT(0) | MOVED_BIT(1) | MOVED_BIT(2);
    moved |= MOVED_BIT(3) | MOVED_BIT(4) | MOVED_BIT(5);
    return int(moved >> 1);
}

int slot_of(int score) { return apply(SLOT_OF_ELEMENT, score % ELEMENTS); }

// Within a tile of scores.
int query_of(int slot) {
    return apply(QUERY_OF_LANE, gl_SubgroupInvocationID) + apply(QUERY_OF_SLOT, slot);
}

// A score's key among the subgroup's is the sum of these two, which share no bit.
int key_of_lane() { return apply(KEY_OF_LANE, gl_SubgroupInvocationID); }

int key_of_score(int score) {
    return score / ELEMENTS * KEYS + apply(KEY_OF_ELEMENT, score % ELEMENTS);
}

float join_lanes(float value, uint bit, bool adds) {
    if ((KEY_LANES & bit) == 0) {
        return value;
    }
    float other = subgroupShuffleXor(value, bit);
    return adds ? value + other : max(value, other);
}

// Each row's sum or maximum over the lanes that share it. Rows take turns at the front, so that
// they stay in registers even where a compiler leaves a loop with shuffles rolled.
void join_keys(inout float values[QUERY_TILES][SLOTS], bool adds) {
    const int ROWS = QUERY_TILES * SLOTS;
    UNROLL for (int turn = 0; turn < ROWS; turn++) {
        float joined = values[0][0];
        joined = join_lanes(join_lanes(join_lanes(joined, 1, adds), 2, adds), 4, adds);
        joined = join_lanes(join_lanes(join_lanes(joined, 8, adds), 16, adds), 32, adds);
        UNROLL for (int row = 1; row < ROWS; row++) {
            values[(row - 1) / SLOTS][(row - 1) % SLOTS] = values[row / SLOTS][row % SLOTS];
        }
        values[QUERY_TILES - 1][SLOTS - 1] = joined;
    }
}

// ---- A subgroup's scratch tile: QUERIES rows of shared memory ----

int scratch_row(int query) {
    return SCRATCH_START + (int(gl_SubgroupID) * QUERIES + query) * SCRATCH_PITCH;
}

#define SCRATCH_WORD(query, word) vectors[scratch_row(query) + (word) / 4][(word) % 4]

void scratch_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

void store_scratch(Product tile) {
    scratch_barrier();
    coopMatStore(tile, vectors, scratch_row(0), SCRATCH_PITCH, BY_QUERY);
    scratch_barrier();
}

// ---- From a product to scores ----

void take_scores(int query_tile, int key_tile, Product product) {
    if (SHARED_ROUTE != 0) {
        store_scratch(product);
    }
    UNROLL for (int element = 0; element < ELEMENTS; element++) {
        int key = key_of_lane() + key_of_score(element);
        scores[query_tile][key_tile * ELEMENTS + element] =
            SHARED_ROUTE != 0 ? uintBitsToFloat(SCRATCH_WORD(query_of(slot_of(element)), key))
                              : product[element];
    }
}

// ---- From weights to an operand ----

// Weights lie in [0, 256], so bf16's rounding needs no care for signs, ties or overflow.
#if BFLOAT
uint weight_bits(float weight) { return (floatBitsToUint(weight) + 0x8000u) >> 16; }
#define NARROW_WEIGHT(weight) uintBitsToBFloat16EXT(uint16_t(weight_bits(weight)))
#define PACK_WEIGHTS(low, high) (weight_bits(low) | weight_bits(high) << 16)
#else
#define NARROW_WEIGHT(weight) float16_t(weight)
#define PACK_WEIGHTS(low, high) packHalf2x16(vec2(low, high))
#endif

float read_lane(float value, uint source) {
    if (MOVED_LANES == 0) {
        return value;
    }
    if ((MOVED_LANES & (MOVED_LANES - 1)) == 0) {
        // RDNA3, whose halves repeat operands: one fixed swap serves the elements of both.
        float partner = subgroupShuffleXor(value, MOVED_LANES);
        return source == gl_SubgroupInvocationID ? value : partner;
    }
    return subgroupShuffle(value, source);
}

// Registers cannot be indexed by lane. So where lanes want different elements, each candidate is
// shuffled and one is kept; on GPUs in their default orientation there is a single candidate.
float gather_weight(int query_tile, int first_score, int element) {
    uint lane = gl_SubgroupInvocationID;
    uint source = apply(SOURCE_LANE_OF_LANE, lane) + apply(SOURCE_LANE_OF_ELEMENT, element);
    int score = first_score + apply(SOURCE_ELEMENT_OF_ELEMENT, element);
    float weight = read_lane(scores[query_tile][score], source);
    if (SOURCE_ELEMENT_OF_LANE != 0) {
        UNROLL for (int offset = 1; offset < OPERAND_SCORES; offset++) {
            if ((offset & ~apply(SOURCE_ELEMENT_OF_LANE, LANES - 1)) == 0) {
                float candidate = read_lane(scores[query_tile][score + offset], source);
                weight = offset == apply(SOURCE_ELEMENT_OF_LANE, lane) ? candidate : weight;
            }
        }
    }
    return weight;
}

// The weights of the keys from `step * MATRIX_K`.
QueryOperand weights_operand(int query_tile, int step) {
    int first = step * OPERAND_SCORES;
    QueryOperand operand;
    if (SHARED_ROUTE == 0) {
        UNROLL for (int element = 0; element < operand.length(); element++) {
            operand[element] = NARROW_WEIGHT(gather_weight(query_tile, first, element));
        }
        return operand;
    }
    scratch_barrier();
    UNROLL for (int score = 0; score < OPERAND_SCORES; score += 2) {
        SCRATCH_WORD(query_of(slot_of(score)), (key_of_lane() + key_of_score(score)) / 2) =
            PACK_WEIGHTS(scores[query_tile][first + score], scores[query_tile][first + score + 1]);
    }
    scratch_barrier();
    coopMatLoad(operand, vectors, scratch_row(0), SCRATCH_PITCH, BY_QUERY);
    return operand;
}

#if TRANSPOSED
// Intel's compiler gives a product other registers than the sum that it starts from, and copies it
// back only when a loop's turn ends. A product from zero needs its own just until it is added.
Product added_apart(Product sum, Product product) {
    Product total = Product(0.0);
    UNROLL for (int element = 0; element < ELEMENTS; element++) {
        total[element] = sum[element] + product[element];
    }
    return total;
}
#endif

// ---- The shared route: a matrix that repeats a value for each query along its other side ----

Product repeat_for_queries(float values[SLOTS]) {
    Product repeated;
    scratch_barrier();
    UNROLL for (int element = 0; element < ELEMENTS; element++) {
        int slot = slot_of(element);
        SCRATCH_WORD(query_of(slot), key_of_lane() + key_of_score(element)) =
            floatBitsToUint(values[slot]);
    }
    scratch_barrier();
    coopMatLoad(repeated, vectors, scratch_row(0), SCRATCH_PITCH, BY_QUERY);
    return repeated;
}
