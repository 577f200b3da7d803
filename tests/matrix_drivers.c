#include "matrix_drivers.h"

#include <string.h>

static uint32_t at(uint32_t row, uint32_t column) { return row * OA_MATRIX_MAX_SIDE + column; }

static uint32_t nvidia(matrix_use use, uint32_t lanes, uint32_t lane, uint32_t element) {
    (void)lanes;
    const uint32_t outer = lane / 4 + 8 * (element / 4);
    const uint32_t inner = 2 * (lane % 4) + element % 2 + 8 * (element / 2 % 2);
    return use == USE_B ? at(inner, outer) : at(outer, inner);
}

static uint32_t rdna3(matrix_use use, uint32_t lanes, uint32_t lane, uint32_t element) {
    if (use == USE_PRODUCT) {
        return at(lanes / 16 * element + lane / 16, lane % 16);
    }
    return use == USE_B ? at(element, lane % 16) : at(lane % 16, element);
}

static uint32_t rdna4(matrix_use use, uint32_t lanes, uint32_t lane, uint32_t element) {
    (void)lanes;
    const uint32_t inner = 8 * (lane / 16) + element;
    return use == USE_A ? at(lane % 16, inner) : at(inner, lane % 16);
}

/* With a lane for each column of a product. A lane holds A's elements in adjacent pairs. */
static uint32_t intel(matrix_use use, uint32_t lanes, uint32_t lane, uint32_t element) {
    if (use == USE_A) {
        return at(lane / 8 + lanes / 8 * (element / 2), 2 * (lane % 8) + element % 2);
    }
    return at(element, lane);
}

static uint32_t lavapipe(matrix_use use, uint32_t lanes, uint32_t lane, uint32_t element) {
    (void)lanes;
    return use == USE_B ? at(lane, element) : at(element, lane);
}

const matrix_driver matrix_drivers[MATRIX_DRIVER_COUNT] = {
    {"nvidia", {16, 16, 16}, 32, 1, nvidia}, {"rdna3", {16, 16, 16}, 32, 2, rdna3},
    {"rdna4", {16, 16, 16}, 32, 1, rdna4},   {"xe-hpg", {8, 8, 16}, 8, 1, intel},
    {"xe2", {8, 16, 16}, 16, 1, intel},      {"lavapipe", {8, 8, 8}, 8, 1, lavapipe},
};

const matrix_driver *matrix_driver_named(const char *name) {
    for (int i = 0; i < MATRIX_DRIVER_COUNT; i++) {
        if (strcmp(matrix_drivers[i].name, name) == 0) {
            return &matrix_drivers[i];
        }
    }
    return NULL;
}

static void fill(const matrix_driver *driver, matrix_use use, uint32_t held,
                 oa_matrix_holding *holding) {
    holding->elements = held / driver->lanes;
    for (uint32_t lane = 0; lane < driver->lanes; lane++) {
        for (uint32_t element = 0; element < holding->elements; element++) {
            holding->place[lane][element] = driver->place(use, driver->lanes, lane, element);
        }
    }
}

void matrix_driver_probe(const matrix_driver *driver, oa_matrix_probe *probe) {
    const oa_matrix_shape shape = driver->shape;
    memset(probe, 0, sizeof *probe);
    probe->lanes = driver->lanes;
    fill(driver, USE_A, shape.m * shape.k * driver->operand_copies, &probe->a);
    fill(driver, USE_B, shape.k * shape.n * driver->operand_copies, &probe->b);
    fill(driver, USE_PRODUCT, shape.m * shape.n, &probe->product);
}
