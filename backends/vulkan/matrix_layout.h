/* Which lane holds which element of a cooperative matrix. Pure functions: no device is involved. */
#ifndef OA_MATRIX_LAYOUT_H
#define OA_MATRIX_LAYOUT_H

#include "omniattn/omniattn.h"

/* A product is (m x k) times (k x n). Each side is 8 or OA_MATRIX_MAX_SIDE. */
typedef struct oa_matrix_shape {
    uint32_t m;
    uint32_t n;
    uint32_t k;
} oa_matrix_shape;

enum { OA_MATRIX_MAX_SIDE = 16, OA_MATRIX_MAX_LANES = 64, OA_MATRIX_MAX_ELEMENTS = 32 };

typedef struct oa_matrix_holding {
    uint32_t elements; /* in each lane */
    /* row * OA_MATRIX_MAX_SIDE + column */
    uint32_t place[OA_MATRIX_MAX_LANES][OA_MATRIX_MAX_ELEMENTS];
} oa_matrix_holding;

/* What shaders/matrix_probe.comp writes. */
typedef struct oa_matrix_probe {
    uint32_t lanes;
    oa_matrix_holding a;
    oa_matrix_holding b;
    oa_matrix_holding product;
} oa_matrix_probe;

typedef enum oa_matrix_orientation {
    OA_MATRIX_DIRECT,     /* scores are Q K', and weights are an A operand */
    OA_MATRIX_TRANSPOSED, /* scores are K Q', and weights are a B operand */
    OA_MATRIX_ORIENTATIONS
} oa_matrix_orientation;

/* The sides of a tile of scores. */
uint32_t oa_matrix_queries(oa_matrix_shape shape, oa_matrix_orientation orientation);
uint32_t oa_matrix_keys(oa_matrix_shape shape, oa_matrix_orientation orientation);

/* A function that moves bits: nibble i is 0 to drop bit i of an index, or 1 + the bit it goes to.
 */
typedef uint32_t oa_bit_map;

uint32_t oa_bit_map_apply(oa_bit_map map, uint32_t index);

/* A coordinate is the union of what the lane's and the element's index give. */
typedef struct oa_matrix_coordinate {
    oa_bit_map of_lane;
    oa_bit_map of_element;
} oa_matrix_coordinate;

/* The specialization constants of shaders/matrix_layout.glsl, in its order. */
typedef struct oa_matrix_layout {
    uint32_t elements; /* of a tile of scores, in each lane */
    uint32_t slots;    /* the queries that these belong to */
    oa_bit_map slot_of_element;
    oa_bit_map query_of_lane; /* these two add up like a coordinate */
    oa_bit_map query_of_slot;
    oa_matrix_coordinate key;
    uint32_t key_lanes; /* the bits of a lane's index that do not change its queries */

    /* Where each element of a weights operand lies among the scores. Source elements run on through
     * the adjacent tiles that make up one operand. */
    oa_matrix_coordinate source_lane;
    oa_matrix_coordinate source_element;
    uint32_t moved_lanes; /* the bits in which a source lane may differ from the lane itself */
} oa_matrix_layout;

/* The inner or the outer side of a B operand. A place on it is told by which of `lanes` kinds of
 * lane holds it, their rank, and by its slot among that lane's places. */
typedef struct oa_matrix_side {
    uint32_t lanes;
    oa_bit_map of_lane; /* these two add up to the place */
    oa_bit_map of_slot;
    oa_bit_map slot_of_element;
    oa_bit_map rank_of_place;
    oa_bit_map slot_of_place;
} oa_matrix_side;

/* The specialization constants of shaders/matrix_streamed.glsl, in its order. */
typedef struct oa_matrix_operand {
    oa_matrix_side inner;
    oa_matrix_side outer;
} oa_matrix_operand;

/* Each lane that shares a side loads whole octets, so streaming pads a head to this many. */
enum { OA_MATRIX_MAX_SIDE_LANES = 8 };

/* Whether the kernel can use this shape with this many lanes, on either route. */
bool oa_matrix_shape_suits(oa_matrix_shape shape, uint32_t lanes);

/* The layout of the register route, or OA_ERROR_UNSUPPORTED and why the probe has none. The probe
 * may hold anything. */
oa_status oa_matrix_classify(const oa_matrix_probe *probe, oa_matrix_shape shape, uint32_t lanes,
                             oa_matrix_orientation orientation, oa_matrix_layout *layout,
                             oa_error *reason);

/* Likewise for B, which streaming fills lane by lane. */
oa_status oa_matrix_classify_operand(const oa_matrix_probe *probe, oa_matrix_shape shape,
                                     uint32_t lanes, oa_matrix_operand *operand, oa_error *reason);

/* The layout of the shared route, which is ours to choose: lanes take equal runs of a tile's rows.
 */
oa_matrix_layout oa_matrix_shared_layout(oa_matrix_shape shape, uint32_t lanes,
                                         oa_matrix_orientation orientation);

#endif
