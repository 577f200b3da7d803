#include "modifiers.h"

#include <math.h>

#include "floats.h"
#include "tensor.h"

typedef uint32_t u32;
typedef struct DropoutKey {
    u32 low;
    u32 high;
} DropoutKey;
#define OA_FUNCTION static
#include "dropout.def"

static const double HIDING_BIAS = -1e9;

static double head_value(const oa_reference_lane *lane, uint64_t base, uint64_t stride) {
    return oa_float_load(oa_host_pointer(base + lane->head * stride), OA_F32);
}

double oa_reference_modify(const oa_reference_lane *lane, int64_t row, int64_t key, double score) {
    const oa_arguments *args = lane->arguments;
    if (lane->structure->alibi) {
        const double distance = (double)((row + lane->q_offset) - (key + lane->kv_offset));
        score -= head_value(lane, args->alibi_slopes, args->alibi_slopes_stride) * fabs(distance);
    }
    if (lane->structure->bias_dtype != OA_DTYPE_NONE) {
        const uint64_t address = args->bias_base + lane->sequence * args->bias_batch_stride +
                                 lane->head * args->bias_head_stride +
                                 (uint64_t)row * args->bias_token_stride +
                                 (uint64_t)key * args->bias_key_stride;
        const double bias = oa_float_load(oa_host_pointer(address), lane->structure->bias_dtype);
        score = bias > HIDING_BIAS ? score + bias : -INFINITY;
    }
    return score;
}

double oa_reference_sink(const oa_reference_lane *lane) {
    const oa_arguments *args = lane->arguments;
    return lane->structure->sinks ? head_value(lane, args->sinks, args->sinks_stride) : -INFINITY;
}

double oa_reference_dropout(const oa_reference_lane *lane, int64_t row, int64_t key) {
    const oa_arguments *args = lane->arguments;
    if (!lane->structure->dropout) {
        return 1;
    }
    const uint64_t seed = args->seed_address != 0
                              ? *(const uint64_t *)oa_host_pointer(args->seed_address)
                              : args->seed;
    DropoutKey state = {(u32)seed, (u32)(seed >> 32)};
    state = dropout_absorb(state, args->batch_base + (u32)lane->sequence);
    state = dropout_absorb(state, args->head_base + (u32)lane->head);
    state = dropout_absorb(state, (u32)(row + lane->q_offset));
    const u32 draw = dropout_draw(state, (u32)(key + lane->kv_offset));
    return draw >= args->dropout_threshold ? args->dropout_scale : 0;
}
