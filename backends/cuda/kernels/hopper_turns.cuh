// Consumers that start their products in turn keep one's exponentials beside another's products.
#pragma once

#include "hopper_instructions.cuh"

// It uses a named barrier for each consumer, from FIRST_BARRIER.
// Taking the index by value would change the machine code that was tuned.
template <int CONSUMERS, int FIRST_BARRIER>
struct Turns {
    static constexpr bool ARE_TAKEN = OA_TAKE_TURNS && CONSUMERS > 1;

    DEVICE static void await(const int &consumer) {
        if constexpr (ARE_TAKEN) {
            named_barrier_sync(FIRST_BARRIER + consumer, 2 * WARPGROUP);
        }
    }

    DEVICE static void pass(const int &consumer) {
        if constexpr (ARE_TAKEN) {
            named_barrier_arrive(FIRST_BARRIER + (consumer + 1) % CONSUMERS, 2 * WARPGROUP);
        }
    }

    // The first turn is consumer 0's.
    DEVICE static void begin(const int &consumer) {
        if (consumer == CONSUMERS - 1) {
            pass(consumer);
        }
    }

    // Leaves no barrier half passed.
    DEVICE static void end(const int &consumer) {
        if (consumer == 0) {
            await(consumer);
        }
    }
};
