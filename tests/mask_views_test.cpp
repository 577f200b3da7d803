// Views as an application's own kernel might fill them, mistakes included.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

constexpr uint32_t block = 128;
constexpr uint32_t all_ones = UINT32_MAX;
constexpr uint32_t wraps_to_key_zero = 1U << 25;   // as a column, in 32 bits
constexpr uint32_t wraps_to_byte_zero = 1U << 29;  // as the index of an entry or a tile

// Two block rows and four block columns, both ragged. Tile 0 shows the even keys and tile 1 all.
class MaskViews : public KernelTest {
protected:
    // A picture has a letter for each block: F for full, E for the even keys or a dot.
    void check_view(const std::string &top, const std::string &bottom, MaskLists lists) {
        const auto visible = [=](int64_t, int64_t, int64_t q, int64_t kv) {
            const char letter = (q < block ? top : bottom)[kv / block];
            return letter == 'F' || (letter == 'E' && kv % 2 == 0);
        };
        constexpr size_t tile_words = block * block / 32;
        lists.tiles.assign(tile_words, 0x55555555);
        lists.tiles.resize(2 * tile_words, all_ones);
        Problem problem{.shape = {1, 2, 1, 140, 400, 64},
                        .mask = Mask{top + "/" + bottom, visible}};
        problem.mask->edit = [&](MaskLists &packed) { packed = lists; };
        check(problem);
        problem.separate_buffers = true;
        check(problem);
    }
};
OA_INSTANTIATE(MaskViews, all_kernels());

TEST_P(MaskViews, WrittenByHand) {
    check_view("FFE.", "E.FF",
               {.rows = {{0, 1, 0, 1}, {1, 1, 1, 2}},
                .runs = {{0, 2}, {2, 1}},
                .partials = {{2, 0}, {0, 0}, {3, 1}}});
}

TEST_P(MaskViews, EntriesComeInAnyOrder) {
    check_view("FEFE", "FEFE",
               {.rows = {{0, 2, 0, 2}, {0, 2, 0, 2}},
                .runs = {{2, 1}, {0, 1}},
                .partials = {{3, 0}, {1, 0}}});
}

TEST_P(MaskViews, RunsStopAtTheLastKey) {
    check_view("..FF", ".FFF",
               {.rows = {{0, 1, 0, 0}, {1, 1, 0, 0}}, .runs = {{2, 3}, {1, all_ones}}});
}

TEST_P(MaskViews, ColumnsPastTheEndAreSkipped) {
    check_view(
        ".FE.", "....",
        {.rows = {{0, 6, 0, 4}, {0, 5, 0, 3}},
         .runs =
             {{4, 1}, {all_ones, 2}, {wraps_to_key_zero, 1}, {1U << 31, all_ones}, {0, 0}, {1, 1}},
         .partials = {{4, 1}, {all_ones, 1}, {wraps_to_key_zero, 1}, {2, 0}}});
}

TEST_P(MaskViews, TilesPastTheEndAreSkipped) {
    check_view("...E", "....",
               {.rows = {{0, 0, 0, 4}, {0, 0, 0, 3}},
                .partials = {{0, 2}, {1, all_ones}, {2, wraps_to_byte_zero}, {3, 0}}});
}

TEST_P(MaskViews, ListsStopAtTheEndOfTheirRange) {
    check_view("FE..", "FE..",
               {.rows = {{1, 2, 1, 2}, {1, all_ones, 1, all_ones}},
                .runs = {{2, 1}, {0, 1}},
                .partials = {{3, 0}, {1, 0}}});
    check_view(
        "....", "....",
        {.rows = {{all_ones, 2, all_ones, 2}, {wraps_to_byte_zero, 1, wraps_to_byte_zero, 1}},
         .runs = {{0, 1}},
         .partials = {{1, 0}}});
    check_view("....", "....", {.rows = {{0, 1, 0, 1}, {0, all_ones, 0, all_ones}}});
}

}  // namespace
}  // namespace oa_test
