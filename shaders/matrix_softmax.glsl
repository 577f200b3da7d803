// The running softmax of a subgroup's rows, from levels to weights.
//
// A weight is exp(score - the base's score). A row's base follows its maximum only once that has
// grown by BASE_SLACK powers of two, so most tiles need no shuffle and rescale nothing. No row's
// result depends on another's, whichever branches the subgroup takes.

const int LANE_SCORES = KEY_TILES * ELEMENTS;
const float BASE_SLACK = 8;
// Up to here, the rounding of base * unit_log2 is too small to disturb the weights, and one fused
// multiply-add makes each exponent. Beyond it the base is subtracted first, which is exact.
const float LARGEST_OFFSET = 1024;
// Vulkan does not promise that a hidden key's weight is exactly 0, but all of them together stay
// under this sum. A visible key brings 1.
const float HIDDEN_EXPONENT = -1024;
const float EMPTY_SUM = 1e-10;

float tops[QUERY_TILES][SLOTS];  // the largest level, of this lane's keys at least
float bases[QUERY_TILES][SLOTS];
float sums[QUERY_TILES][SLOTS];     // over this lane's keys only
float factors[QUERY_TILES][SLOTS];  // that the output has yet to be multiplied by
bool is_settled;                    // every row of the subgroup has a base, and none is huge

#define FOR_EACH_ROW(q, slot) \
    UNROLL for (int q = 0; q < QUERY_TILES; q++) UNROLL for (int slot = 0; slot < SLOTS; slot++)
#define FOR_EACH_SCORE(q, score)                 \
    UNROLL for (int q = 0; q < QUERY_TILES; q++) \
        UNROLL for (int score = 0; score < LANE_SCORES; score++)

void start_softmax() {
    FOR_EACH_ROW(q, slot) {
        tops[q][slot] = NO_PEAK;
        bases[q][slot] = NO_PEAK;
        sums[q][slot] = 0;
    }
    is_settled = false;
}

float finite_level(float level) { return level == NO_PEAK ? 0.0 : level; }

bool is_huge(Scoring scoring, float base) {
    return abs(finite_level(base)) * scoring.unit_log2 > LARGEST_OFFSET;
}

void find_tops(out float risen[QUERY_TILES][SLOTS]) {
    FOR_EACH_ROW(q, slot) { risen[q][slot] = tops[q][slot]; }
    FOR_EACH_SCORE(q, score) {
        risen[q][slot_of(score)] = max(risen[q][slot_of(score)], scores[q][score]);
    }
}

// Whether the subgroup can keep all its bases for a tile with these maxima.
bool bases_suit(Scoring scoring, float risen[QUERY_TILES][SLOTS], bool is_whole) {
    float rise = 0;
    FOR_EACH_ROW(q, slot) { rise = max(rise, risen[q][slot] - bases[q][slot]); }
    return subgroupAll(is_settled && is_whole && rise * scoring.unit_log2 <= BASE_SLACK);
}

// `is_general` is a constant. Without it, the bases are settled and only modifiers hide keys.
void make_exponents(Scoring scoring, bool is_general) {
    FOR_EACH_SCORE(q, score) {
        float base = is_general ? finite_level(bases[q][slot_of(score)]) : bases[q][slot_of(score)];
        bool subtracts = is_general && is_huge(scoring, base);
        bool is_hidden = (is_general || MODIFIED) && scores[q][score] == NO_PEAK;
        precise float offset = (subtracts ? 0.0 : base) * -scoring.unit_log2;
        precise float level = scores[q][score];
        if (is_general) {
            level -= subtracts ? base : 0.0;
        }
        precise float exponent = fma(level, scoring.unit_log2, offset);
        scores[q][score] = is_hidden ? HIDDEN_EXPONENT : exponent;
    }
}

void move_base(Scoring scoring, int q, int slot, float base) {
    factors[q][slot] = shrink_factor(scoring, bases[q][slot], base);
    bases[q][slot] = base;
    sums[q][slot] *= factors[q][slot];
}

void follow_tops(Scoring scoring) {
    find_tops(tops);
    join_keys(tops, false);
    uint unsettled = 0;
    FOR_EACH_ROW(q, slot) {
        float top = tops[q][slot];
        float base = bases[q][slot];
        bool moves = base == NO_PEAK || (top - base) * scoring.unit_log2 > BASE_SLACK;
        move_base(scoring, q, slot, moves ? top : base);
        unsettled |= uint(top == NO_PEAK) | uint(is_huge(scoring, bases[q][slot]));
    }
    is_settled = subgroupAll(unsettled == 0);
}

void exponentiate() {
    FOR_EACH_SCORE(q, score) {
        scores[q][score] = exp2(scores[q][score]);
        sums[q][slot_of(score)] += scores[q][score];
    }
}

// Leaves each row its exact maximum as its base, and the sum over all its keys.
void finish_softmax(Scoring scoring) {
    join_keys(tops, false);
    join_keys(sums, true);
    FOR_EACH_ROW(q, slot) {
        move_base(scoring, q, slot, tops[q][slot]);
        sums[q][slot] = sums[q][slot] < EMPTY_SUM ? 0.0 : sums[q][slot];
    }
}
