// Seeded numbers that are the same everywhere, which those of <random>'s distributions are not.
#ifndef OA_TESTS_RANDOM_HPP
#define OA_TESTS_RANDOM_HPP

#include <initializer_list>

#include "common.hpp"

namespace oa_test {

// SplitMix64's finaliser.
inline uint64_t scramble(uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

// Indices that differ by less than 2^16 on each axis never collide.
inline uint64_t hash(uint64_t seed, int64_t a, int64_t b = 0, int64_t c = 0, int64_t d = 0) {
    uint64_t packed = 0;
    for (const int64_t index : {a, b, c, d}) {
        packed = packed * 65537 + static_cast<uint64_t>(index);
    }
    return scramble(scramble(seed) + packed);
}

// A standard normal number, picked by the low bits of `bits`.
double normal(uint64_t bits);

class Random {
public:
    explicit Random(uint64_t seed) : state_(scramble(seed)) {}

    uint64_t bits() { return scramble(state_++); }

    // Both ends are included.
    int32_t between(int64_t low, int64_t high) {
        const uint64_t count = static_cast<uint64_t>(high - low) + 1;
        return static_cast<int32_t>(low + static_cast<int64_t>(bits() % count));
    }

    bool one_in(int count) { return between(1, count) == 1; }

    template <typename T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[bits() % choices.size()];
    }

private:
    uint64_t state_;
};

}  // namespace oa_test

#endif
