/* Every known driver spreads a matrix so that each bit of the lane's index, and each bit of the
 * element's, is one bit of the row or of the column, or else repeats the data. This file recognises
 * any such layout, and not a list of vendors. */
#include "matrix_layout.h"

#include "error.h"

enum { MAP_BITS = 8, SIDE = OA_MATRIX_MAX_SIDE };

/* The place, as query * SIDE + key, that each bit of an index stands for; 0 if it repeats data. */
typedef struct bit_places {
    uint32_t lane[MAP_BITS];
    uint32_t element[MAP_BITS];
} bit_places;

static bool is_power_of_two(uint32_t value) { return value != 0 && (value & (value - 1)) == 0; }

static uint32_t bit_position(uint32_t power_of_two) {
    uint32_t position = 0;
    while ((power_of_two >> position) > 1) {
        position++;
    }
    return position;
}

/* The part of a map that sends bit number `bit` to `target`, which has one bit or none. */
static oa_bit_map map_entry(uint32_t bit, uint32_t target) {
    return target == 0 ? 0 : (bit_position(target) + 1) << (4 * bit);
}

uint32_t oa_bit_map_apply(oa_bit_map map, uint32_t index) {
    uint32_t result = 0;
    for (uint32_t bit = 0; bit < MAP_BITS; bit++) {
        result |= (index >> bit & 1) << (map >> (4 * bit) & 15);
    }
    return result >> 1;
}

uint32_t oa_matrix_queries(oa_matrix_shape shape, oa_matrix_orientation orientation) {
    return orientation == OA_MATRIX_TRANSPOSED ? shape.n : shape.m;
}

uint32_t oa_matrix_keys(oa_matrix_shape shape, oa_matrix_orientation orientation) {
    return orientation == OA_MATRIX_TRANSPOSED ? shape.m : shape.n;
}

static bool side_suits(uint32_t side) { return side == 8 || side == SIDE; }

bool oa_matrix_shape_suits(oa_matrix_shape shape, uint32_t lanes) {
    if (!side_suits(shape.m) || !side_suits(shape.n) || !side_suits(shape.k)) {
        return false;
    }
    if (shape.k < shape.m || shape.k < shape.n) {
        return false; /* an operand is made of whole tiles of scores */
    }
    if (!is_power_of_two(lanes) || lanes > OA_MATRIX_MAX_LANES) {
        return false;
    }
    const uint32_t elements = shape.m * shape.n / lanes;
    return elements >= 2 && elements <= OA_MATRIX_MAX_ELEMENTS; /* weights are written in pairs */
}

static uint32_t place_of(const bit_places *bits, uint32_t lane, uint32_t element) {
    uint32_t place = 0;
    for (uint32_t bit = 0; bit < MAP_BITS; bit++) {
        place |= (lane >> bit & 1) * bits->lane[bit] | (element >> bit & 1) * bits->element[bit];
    }
    return place;
}

/* Whether the bits name each of `wanted`'s exactly once, and nothing else. */
static bool covers(const bit_places *bits, uint32_t wanted) {
    uint32_t seen = 0;
    for (uint32_t index = 0; index < 2 * MAP_BITS; index++) {
        const uint32_t place =
            index < MAP_BITS ? bits->lane[index] : bits->element[index - MAP_BITS];
        if (place != 0 && (!is_power_of_two(place) || (seen & place) != 0)) {
            return false;
        }
        seen |= place;
    }
    return seen == wanted;
}

/* Describes a probed matrix of `rows` x `columns`, if it can be. */
static bool fit(const oa_matrix_holding *holding, uint32_t lanes, uint32_t rows, uint32_t columns,
                bit_places *bits) {
    if (!is_power_of_two(holding->elements) || holding->elements > OA_MATRIX_MAX_ELEMENTS) {
        return false;
    }
    *bits = (bit_places){0};
    for (uint32_t bit = 0; (1U << bit) < lanes; bit++) {
        bits->lane[bit] = holding->place[1U << bit][0];
    }
    for (uint32_t bit = 0; (1U << bit) < holding->elements; bit++) {
        bits->element[bit] = holding->place[0][1U << bit];
    }
    for (uint32_t lane = 0; lane < lanes; lane++) {
        for (uint32_t element = 0; element < holding->elements; element++) {
            if (holding->place[lane][element] != place_of(bits, lane, element)) {
                return false;
            }
        }
    }
    return covers(bits, (rows - 1) * SIDE + columns - 1);
}

static void transpose(bit_places *bits) {
    for (uint32_t bit = 0; bit < MAP_BITS; bit++) {
        bits->lane[bit] = bits->lane[bit] % SIDE * SIDE + bits->lane[bit] / SIDE;
        bits->element[bit] = bits->element[bit] % SIDE * SIDE + bits->element[bit] / SIDE;
    }
}

static oa_matrix_layout describe_scores(const bit_places *scores, uint32_t elements) {
    oa_matrix_layout layout = {.elements = elements, .slots = 1};
    for (uint32_t bit = 0; bit < MAP_BITS; bit++) {
        layout.query_of_lane |= map_entry(bit, scores->lane[bit] / SIDE);
        layout.key.of_lane |= map_entry(bit, scores->lane[bit] % SIDE);
        layout.key.of_element |= map_entry(bit, scores->element[bit] % SIDE);
        if (scores->lane[bit] % SIDE != 0) {
            layout.key_lanes |= 1U << bit;
        }
        const uint32_t query = scores->element[bit] / SIDE;
        if (query != 0) {
            layout.slot_of_element |= map_entry(bit, layout.slots);
            layout.query_of_slot |= map_entry(bit_position(layout.slots), query);
            layout.slots *= 2;
        }
    }
    return layout;
}

/* The bit of an index that stands for `place`, or 0. */
static uint32_t find_bit(const uint32_t places[MAP_BITS], uint32_t place) {
    for (uint32_t bit = 0; place != 0 && bit < MAP_BITS; bit++) {
        if (places[bit] == place) {
            return 1U << bit;
        }
    }
    return 0;
}

static void describe_sources(const bit_places *scores, const bit_places *weights,
                             oa_matrix_layout *layout) {
    for (uint32_t bit = 0; bit < MAP_BITS; bit++) {
        const uint32_t of_lane = weights->lane[bit];
        const uint32_t of_element = weights->element[bit];
        layout->source_lane.of_lane |= map_entry(bit, find_bit(scores->lane, of_lane));
        layout->source_lane.of_element |= map_entry(bit, find_bit(scores->lane, of_element));
        layout->source_element.of_lane |= map_entry(bit, find_bit(scores->element, of_lane));
        layout->source_element.of_element |= map_entry(bit, find_bit(scores->element, of_element));
        if (of_lane != scores->lane[bit]) {
            layout->moved_lanes |= 1U << bit;
        }
    }
}

oa_status oa_matrix_classify(const oa_matrix_probe *probe, oa_matrix_shape shape, uint32_t lanes,
                             oa_matrix_orientation orientation, oa_matrix_layout *layout,
                             oa_error *reason) {
    if (probe->lanes != lanes) {
        return OA_UNSUPPORTED(reason, "the probe ran with %u lanes, not the %u required",
                              probe->lanes, lanes);
    }
    bit_places scores;
    const uint32_t elements = shape.m * shape.n / lanes;
    if (probe->product.elements != elements ||
        !fit(&probe->product, lanes, shape.m, shape.n, &scores)) {
        return OA_UNSUPPORTED(reason, "a product has an unknown layout");
    }
    bit_places weights;
    const bool transposed = orientation == OA_MATRIX_TRANSPOSED;
    if (transposed ? !fit(&probe->b, lanes, shape.k, shape.n, &weights)
                   : !fit(&probe->a, lanes, shape.m, shape.k, &weights)) {
        return OA_UNSUPPORTED(reason, "operand %s has an unknown layout", transposed ? "B" : "A");
    }
    if (transposed) {
        transpose(&scores);
        transpose(&weights);
    }
    *layout = describe_scores(&scores, elements);
    const uint32_t keys = oa_matrix_keys(shape, orientation);
    if (shape.k > keys) {
        scores.element[bit_position(elements)] = keys; /* an operand's second tile of scores */
    }
    describe_sources(&scores, &weights, layout);
    return OA_OK;
}

/* The side along a matrix's columns. */
static oa_matrix_side describe_side(const bit_places *bits) {
    oa_matrix_side side = {.lanes = 1};
    uint32_t slots = 1;
    for (uint32_t bit = 0; bit < MAP_BITS; bit++) {
        const uint32_t of_lane = bits->lane[bit] % SIDE;
        const uint32_t of_element = bits->element[bit] % SIDE;
        if (of_lane != 0) {
            side.of_lane |= map_entry(bit, of_lane);
            side.rank_of_place |= map_entry(bit_position(of_lane), side.lanes);
            side.lanes *= 2;
        }
        if (of_element != 0) {
            side.of_slot |= map_entry(bit_position(slots), of_element);
            side.slot_of_element |= map_entry(bit, slots);
            side.slot_of_place |= map_entry(bit_position(of_element), slots);
            slots *= 2;
        }
    }
    return side;
}

oa_status oa_matrix_classify_operand(const oa_matrix_probe *probe, oa_matrix_shape shape,
                                     uint32_t lanes, oa_matrix_operand *operand, oa_error *reason) {
    bit_places bits;
    if (probe->lanes != lanes || !fit(&probe->b, lanes, shape.k, shape.n, &bits)) {
        return OA_UNSUPPORTED(reason, "operand B has an unknown layout");
    }
    operand->outer = describe_side(&bits);
    transpose(&bits);
    operand->inner = describe_side(&bits);
    if (operand->inner.lanes > OA_MATRIX_MAX_SIDE_LANES ||
        operand->outer.lanes > OA_MATRIX_MAX_SIDE_LANES) {
        return OA_UNSUPPORTED(reason, "more than %d lanes share a side of operand B",
                              OA_MATRIX_MAX_SIDE_LANES);
    }
    return OA_OK;
}

oa_matrix_layout oa_matrix_shared_layout(oa_matrix_shape shape, uint32_t lanes,
                                         oa_matrix_orientation orientation) {
    const uint32_t elements = shape.m * shape.n / lanes;
    const uint32_t keys = oa_matrix_keys(shape, orientation);
    bit_places scores = {0};
    for (uint32_t index = 1; index < shape.m * shape.n; index *= 2) {
        const uint32_t place = index / keys * SIDE + index % keys;
        if (index < elements) {
            scores.element[bit_position(index)] = place;
        } else {
            scores.lane[bit_position(index / elements)] = place;
        }
    }
    return describe_scores(&scores, elements);
}
