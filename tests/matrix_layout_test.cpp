// The classifier of matrix layouts, on what known drivers answer. No device is involved.
#include <set>

#include "support/common.hpp"
#include "support/random.hpp"

extern "C" {
#include "matrix_drivers.h"
}

namespace oa_test {
namespace {

using Place = std::pair<uint32_t, uint32_t>;  // query, key

constexpr oa_matrix_orientation orientations[] = {OA_MATRIX_DIRECT, OA_MATRIX_TRANSPOSED};

struct Probed {
    explicit Probed(const std::string &name) : driver(*matrix_driver_named(name.c_str())) {
        matrix_driver_probe(&driver, &probe);
    }

    [[nodiscard]] oa_matrix_layout layout(oa_matrix_orientation orientation) const {
        oa_matrix_layout found{};
        MUST(oa_matrix_classify(&probe, driver.shape, driver.lanes, orientation, &found, &error));
        return found;
    }

    [[nodiscard]] std::string refusal(oa_matrix_orientation orientation) const {
        oa_matrix_layout found{};
        oa_error error{};
        EXPECT_EQ(
            oa_matrix_classify(&probe, driver.shape, driver.lanes, orientation, &found, &error),
            OA_ERROR_UNSUPPORTED);
        return error.message;
    }

    matrix_driver driver;
    oa_matrix_probe probe{};
};

uint32_t value_of(oa_matrix_coordinate coordinate, uint32_t lane, uint32_t element) {
    return oa_bit_map_apply(coordinate.of_lane, lane) +
           oa_bit_map_apply(coordinate.of_element, element);
}

Place probed_place(const oa_matrix_holding &holding, oa_matrix_orientation orientation,
                   uint32_t lane, uint32_t element) {
    const uint32_t row = holding.place[lane][element] / OA_MATRIX_MAX_SIDE;
    const uint32_t column = holding.place[lane][element] % OA_MATRIX_MAX_SIDE;
    return orientation == OA_MATRIX_DIRECT ? Place{row, column} : Place{column, row};
}

// As the shader finds it, by way of the element's slot.
Place score_place(const oa_matrix_layout &layout, uint32_t lane, uint32_t element) {
    const uint32_t slot = oa_bit_map_apply(layout.slot_of_element, element);
    EXPECT_LT(slot, layout.slots);
    return {value_of({layout.query_of_lane, layout.query_of_slot}, lane, slot),
            value_of(layout.key, lane, element)};
}

// Every score is held once, and key_lanes joins exactly the lanes that share a query.
void expect_whole_tile(const oa_matrix_layout &layout, oa_matrix_shape shape, uint32_t lanes,
                       oa_matrix_orientation orientation) {
    std::set<Place> seen;
    for (uint32_t lane = 0; lane < lanes; lane++) {
        for (uint32_t element = 0; element < layout.elements; element++) {
            const Place place = score_place(layout, lane, element);
            ASSERT_LT(place.first, oa_matrix_queries(shape, orientation));
            ASSERT_LT(place.second, oa_matrix_keys(shape, orientation));
            ASSERT_TRUE(seen.insert(place).second);
        }
        const bool shares_with_first =
            score_place(layout, lane, 0).first == score_place(layout, 0, 0).first;
        ASSERT_EQ(shares_with_first, (lane & ~layout.key_lanes) == 0) << "lane " << lane;
    }
    EXPECT_EQ(seen.size(), shape.m * shape.n);
}

void expect_scores_as_probed(const Probed &probed, oa_matrix_orientation orientation) {
    const oa_matrix_layout layout = probed.layout(orientation);
    expect_whole_tile(layout, probed.driver.shape, probed.driver.lanes, orientation);
    for (uint32_t lane = 0; lane < probed.driver.lanes; lane++) {
        for (uint32_t element = 0; element < layout.elements; element++) {
            ASSERT_EQ(score_place(layout, lane, element),
                      probed_place(probed.probe.product, orientation, lane, element));
        }
    }
}

void expect_weights_as_probed(const Probed &probed, oa_matrix_orientation orientation) {
    const oa_matrix_layout layout = probed.layout(orientation);
    const auto &operand = orientation == OA_MATRIX_DIRECT ? probed.probe.a : probed.probe.b;
    const uint32_t keys = oa_matrix_keys(probed.driver.shape, orientation);
    for (uint32_t lane = 0; lane < probed.driver.lanes; lane++) {
        for (uint32_t element = 0; element < operand.elements; element++) {
            const uint32_t source = value_of(layout.source_lane, lane, element);
            const uint32_t score = value_of(layout.source_element, lane, element);
            Place found = score_place(layout, source, score % layout.elements);
            found.second += score / layout.elements * keys;
            ASSERT_EQ(found, probed_place(operand, orientation, lane, element));
            ASSERT_EQ((source ^ lane) & ~layout.moved_lanes, 0U);
        }
    }
}

TEST(MatrixLayout, DescribesEveryKnownDriverBothWays) {
    for (const matrix_driver &driver : matrix_drivers) {
        for (const auto orientation : orientations) {
            SCOPED_TRACE(std::string(driver.name) + ", orientation " + std::to_string(orientation));
            expect_scores_as_probed(Probed(driver.name), orientation);
            expect_weights_as_probed(Probed(driver.name), orientation);
        }
    }
}

TEST(MatrixLayout, NvidiaHoldsPartsOfTwoRowsAndMovesNothing) {
    const oa_matrix_layout layout = Probed("nvidia").layout(OA_MATRIX_DIRECT);
    EXPECT_EQ(layout.slots, 2U);
    EXPECT_EQ(layout.key_lanes, 3U);
    EXPECT_EQ(layout.moved_lanes, 0U);
}

TEST(MatrixLayout, OthersHoldOneQueryWhenTransposed) {
    for (const char *name : {"rdna3", "rdna4", "xe-hpg", "xe2", "lavapipe"}) {
        EXPECT_EQ(Probed(name).layout(OA_MATRIX_TRANSPOSED).slots, 1U) << name;
        EXPECT_EQ(Probed(name).layout(OA_MATRIX_DIRECT).slots, 8U) << name;
    }
    for (const char *name : {"rdna4", "xe-hpg", "xe2"}) {
        EXPECT_EQ(Probed(name).layout(OA_MATRIX_TRANSPOSED).moved_lanes, 0U) << name;
    }
}

TEST(MatrixLayout, Rdna3SwapsItsHalves) {
    const oa_matrix_layout layout = Probed("rdna3").layout(OA_MATRIX_TRANSPOSED);
    EXPECT_EQ(layout.moved_lanes, 16U);
    EXPECT_EQ(layout.source_element.of_lane, 0U);
}

void expect_side_as_probed(const oa_matrix_side &side, uint32_t lane, uint32_t element,
                           uint32_t place) {
    const uint32_t slot = oa_bit_map_apply(side.slot_of_element, element);
    const uint32_t of_lane = oa_bit_map_apply(side.of_lane, lane);
    EXPECT_EQ(of_lane + oa_bit_map_apply(side.of_slot, slot), place);
    EXPECT_EQ(oa_bit_map_apply(side.slot_of_place, place), slot);
    EXPECT_EQ(oa_bit_map_apply(side.rank_of_place, place),
              oa_bit_map_apply(side.rank_of_place, of_lane));
    EXPECT_LT(oa_bit_map_apply(side.rank_of_place, place), side.lanes);
}

TEST(MatrixLayout, DescribesTheOperandThatStreamingFills) {
    for (const char *name : {"nvidia", "xe-hpg", "lavapipe"}) {
        SCOPED_TRACE(name);
        const Probed probed(name);
        const matrix_driver &driver = probed.driver;
        oa_matrix_operand operand{};
        MUST(oa_matrix_classify_operand(&probed.probe, driver.shape, driver.lanes, &operand,
                                        &error));
        EXPECT_EQ(operand.inner.lanes * operand.outer.lanes, driver.lanes);
        for (uint32_t lane = 0; lane < driver.lanes; lane++) {
            for (uint32_t element = 0; element < probed.probe.b.elements; element++) {
                const auto [inner, outer] =
                    probed_place(probed.probe.b, OA_MATRIX_DIRECT, lane, element);
                expect_side_as_probed(operand.inner, lane, element, inner);
                expect_side_as_probed(operand.outer, lane, element, outer);
            }
        }
    }
}

TEST(MatrixLayout, RefusesToStreamAnOperandThatIsWideOrUnknown) {
    const auto refusal = [](const Probed &probed) {
        oa_matrix_operand operand{};
        oa_error error{};
        EXPECT_EQ(oa_matrix_classify_operand(&probed.probe, probed.driver.shape,
                                             probed.driver.lanes, &operand, &error),
                  OA_ERROR_UNSUPPORTED);
        return std::string(error.message);
    };
    EXPECT_EQ(refusal(Probed("rdna4")), "more than 8 lanes share a side of operand B");
    Probed misplaced("nvidia");
    std::swap(misplaced.probe.b.place[31][6], misplaced.probe.b.place[31][7]);
    EXPECT_EQ(refusal(misplaced), "operand B has an unknown layout");
}

TEST(MatrixLayout, RefusesAnotherSubgroupSize) {
    Probed probed("rdna3");
    probed.probe.lanes = 64;
    EXPECT_EQ(probed.refusal(OA_MATRIX_DIRECT), "the probe ran with 64 lanes, not the 32 required");
}

TEST(MatrixLayout, RefusesOneMisplacedPair) {
    Probed probed("nvidia");
    std::swap(probed.probe.a.place[31][6], probed.probe.a.place[31][7]);
    EXPECT_EQ(probed.refusal(OA_MATRIX_DIRECT), "operand A has an unknown layout");
    EXPECT_EQ(probed.layout(OA_MATRIX_TRANSPOSED).elements, 8U);
    std::swap(probed.probe.product.place[5][3], probed.probe.product.place[6][3]);
    EXPECT_EQ(probed.refusal(OA_MATRIX_TRANSPOSED), "a product has an unknown layout");
}

// Its sums would count every key twice.
TEST(MatrixLayout, RefusesAProductThatRepeatsElements) {
    Probed probed("rdna3");
    probed.probe.product = probed.probe.b;
    EXPECT_EQ(probed.refusal(OA_MATRIX_TRANSPOSED), "a product has an unknown layout");
}

TEST(MatrixLayout, RefusesZerosAndNoise) {
    Random random(1);
    for (const uint32_t limit : {1U, 256U, UINT32_MAX}) {
        Probed probed("xe2");
        for (auto &lane : probed.probe.b.place) {
            std::generate(std::begin(lane), std::end(lane),
                          [&] { return static_cast<uint32_t>(random.bits() % limit); });
        }
        EXPECT_EQ(probed.refusal(OA_MATRIX_TRANSPOSED), "operand B has an unknown layout");
    }
    for (const uint32_t elements : {0U, 3U, 64U, 1U << 31}) {
        Probed probed("xe2");
        probed.probe.b.elements = elements;
        EXPECT_EQ(probed.refusal(OA_MATRIX_TRANSPOSED), "operand B has an unknown layout");
    }
}

TEST(MatrixLayout, SharedRouteCoversEveryShapeAndSubgroupSize) {
    const oa_matrix_shape shapes[] = {
        {8, 8, 8}, {8, 8, 16}, {8, 16, 16}, {16, 8, 16}, {16, 16, 16}};
    int covered = 0;
    for (const oa_matrix_shape shape : shapes) {
        for (uint32_t lanes = 4; lanes <= 128; lanes *= 2) {
            if (!oa_matrix_shape_suits(shape, lanes)) {
                continue;
            }
            covered++;
            for (const auto orientation : orientations) {
                const auto layout = oa_matrix_shared_layout(shape, lanes, orientation);
                expect_whole_tile(layout, shape, lanes, orientation);
                EXPECT_EQ(score_place(layout, 0, 1), Place(0, 1)) << "weights are written in pairs";
            }
        }
    }
    EXPECT_EQ(covered, 22);
}

}  // namespace
}  // namespace oa_test
