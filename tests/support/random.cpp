#include "random.hpp"

namespace oa_test {
namespace {

constexpr size_t table_size = 1 << 14;

double uniform_above_zero(Random &random) {
    return std::ldexp(static_cast<double>((random.bits() >> 11) + 1), -53);
}

// By the Box-Muller transform.
std::vector<double> make_normal_table() {
    Random random(1);
    std::vector<double> table(table_size);
    for (double &value : table) {
        const double radius = std::sqrt(-2 * std::log(uniform_above_zero(random)));
        value = radius * std::cos(2 * std::acos(-1.0) * uniform_above_zero(random));
    }
    return table;
}

}  // namespace

double normal(uint64_t bits) {
    static const std::vector<double> table = make_normal_table();
    return table[bits % table_size];
}

}  // namespace oa_test
