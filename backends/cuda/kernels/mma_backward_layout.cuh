// How the warps of mma's backward divide an item, and their shared memory.
//
// A slice of the resident tokens stays in registers with its sums, so a product reads only its
// streamed operand from shared memory. Where that is too much for one warp, a pair shares it:
//
//              First warp                Hands over           Second warp
//   By tensor  Scores, and dv            Weights              Dots, and dq or dk
//   By phase   Scores and dots           Both gradients'      dq, or dk and dv
//                                        left operands
#pragma once

#include "backward_fragments.cuh"
#include "mma_tile.cuh"

constexpr int STAGES = OA_STAGES;
constexpr bool BY_TENSOR = OA_PAIRING == 1;
constexpr bool BY_PHASE = OA_PAIRING == 2;
constexpr bool PAIRED = BY_TENSOR || BY_PHASE;
constexpr int BANDS = OA_WARP_TOKENS / BAND_ROWS;
constexpr int SLICES = RESIDENT_TOKENS / OA_WARP_TOKENS;
constexpr int ROLE_THREADS = SLICES * WARP;
constexpr int THREADS = ROLE_THREADS * (PAIRED ? 2 : 1);

// The streamed tokens of a tile whose scores are in registers at once.
constexpr int STRIP = OA_STRIP;
constexpr int STRIPS = STREAMED_TOKENS / STRIP;
constexpr int STRIP_ELEMENTS = STRIP / 2;  // in each lane, for each band
using Strip = f32[BANDS][STRIP_ELEMENTS];
using PackedStrip = u32[BANDS][STRIP_ELEMENTS / 2];

template <typename Tensor>
constexpr int DEPTHS = divide_up(Tensor::DIM, 16);

template <typename Tensor>
using StreamedTile = Tile<STREAMED_TOKENS, 16 * DEPTHS<Tensor>>;

struct Stage {
    StreamedTile<StreamedScored> scored;
    StreamedTile<StreamedWeighed> weighed;
};

enum StepFlags : u32 { EXISTS = 1, HIDES_KEYS = 2 };

struct __align__(16) Step {
    u32 flags;
    i32 tokens;  // streamed ones, up to the sequence's end
    u64 terms;   // the addresses of the first
    u64 scored;
    u64 weighed;
    TilePair pair;
};

// Steps are found in batches, a step for each lane of a warp. The next is found half way through
// the one in use, when no warp can still be in the one before, or have reached this one's end.
constexpr int STEP_BATCH = WARP;
static_assert(STAGES + 4 < STEP_BATCH / 2, "copies run less than half a batch ahead");

// COUNT registers for each band, of each thread in one role.
template <typename Word, int COUNT, bool IS_USED = true>
class Lockers {
public:
    DEVICE void put(const Word (&from)[BANDS][COUNT]) {
        UNROLL for (int i = 0; i < FOURS; i++) {
            const Word *own = &from[i % BANDS][i / BANDS * 4];
            fours_[i][threadIdx.x % ROLE_THREADS] = {own[0], own[1], own[2], own[3]};
        }
    }

    DEVICE void take(Word (&to)[BANDS][COUNT]) const {
        UNROLL for (int i = 0; i < FOURS; i++) {
            const Four four = fours_[i][threadIdx.x % ROLE_THREADS];
            UNROLL for (int j = 0; j < 4; j++) { to[i % BANDS][i / BANDS * 4 + j] = four.words[j]; }
        }
    }

private:
    struct __align__(16) Four {
        Word words[4];
    };
    static constexpr int FOURS = IS_USED ? BANDS * COUNT / 4 : 1;
    Four fours_[FOURS][IS_USED ? ROLE_THREADS : 1];
};

// Left operands of a resident tensor for which the registers have no room.
constexpr int PARKED_DEPTHS = OA_PARKED_COLUMNS / 16;
using ParkedOperands = Lockers<u32, 4, PARKED_DEPTHS != 0>[PARKED_DEPTHS != 0 ? PARKED_DEPTHS : 1];

// With work on scores, the second warp of a pair by tensor needs the levels themselves.
constexpr bool HANDS_LEVELS = BY_TENSOR && WORKS_ON_SCORES;
constexpr bool HANDS_WEIGHTS = BY_TENSOR ? !HANDS_LEVELS : BY_PHASE && OWNS_KEYS;

struct Shared {
    Stage stages[STAGES];
    Lockers<f32, STRIP_ELEMENTS, HANDS_LEVELS> levels;
    Lockers<u32, STRIP_ELEMENTS / 2, HANDS_WEIGHTS> weights;
    Lockers<u32, STRIP_ELEMENTS / 2, BY_PHASE> score_gradients;
    ParkedOperands parked_scored;
    ParkedOperands parked_weighed;
    StreamedTerms terms[STAGES];  // as memory holds them: not boosted
    Step steps[2 * STEP_BATCH];
    // These are little used, and registers are short.
    TilePair resident;
    GradientWalk walk;
    bool walk_goes_on;

    DEVICE Step &step(u32 tile) { return steps[tile % (2 * STEP_BATCH)]; }
};
static_assert(sizeof(Shared) <= OA_SHARED_BYTES, "the host sizes shared memory");

// The vote tells the compiler that a branch on it does not diverge.
DEVICE bool is_first_warp_of_role() {
    return __any_sync(ALL_LANES, thread_index_here() % ROLE_THREADS == 0);
}
