// Adds to the gradients that workgroups share: those of the bias and of an expression's tensors.

#ifndef SCORE_WORD_COUNT
#define SCORE_HAS_GRADIENTS 0
#endif

// Atomic addition of floats is optional in Vulkan, and a loop of compare-and-swap lets one
// invocation of the whole device through at a time. So an invocation either takes the sum out and
// adds it to what it carries, or puts that in and carries on with what it displaced. A put that
// follows a take ends the loop. Lanes that collide choose at random, so a quarter finish in a turn.
void add_atomically(uvec2 address, float value) {
    uint carried = floatBitsToUint(value);
    uint draw = gl_LocalInvocationIndex;
    ROLLED for (uint turn = 0; carried << 1 != 0; turn++) {
        draw = dropout_mix(draw + turn);
        bool takes = turn == 0 || (turn > 1 && draw >> 31 != 0);
        uint found = atomicExchange(Bytes4(address).value, takes ? 0u : carried);
        carried =
            takes ? floatBitsToUint(uintBitsToFloat(found) + uintBitsToFloat(carried)) : found;
    }
}

// Far from the diagonal, a relative bias reads one entry of its table for every score. So for the
// first reads of an expression, an invocation holds back a sum while the address stays the same.
const int HELD_READS = 4;
uvec2 held_addresses[HELD_READS];
float held_sums[HELD_READS];

void start_held_sums() {
    UNROLL for (int read = 0; read < HELD_READS; read++) {
        held_addresses[read] = uvec2(0);
        held_sums[read] = 0;
    }
}

// `read` is a constant.
void add_to_gradient(int read, uvec2 address, float value) {
    if (read >= HELD_READS) {
        add_atomically(address, value);
        return;
    }
    int held = read % HELD_READS;  // within bounds in dead code too
    bool is_same = address == held_addresses[held];
    add_atomically(held_addresses[held], is_same ? 0.0 : held_sums[held]);
    held_sums[held] = is_same ? held_sums[held] + value : value;
    held_addresses[held] = address;
}

void finish_held_sums() {
#if SCORE_HAS_GRADIENTS
    UNROLL for (int read = 0; read < HELD_READS; read++) {
        if (!WALKS_ROWS && read < SCORE_GRADIENT_READS) {
            add_atomically(held_addresses[read], held_sums[read]);
        }
    }
#endif
}
