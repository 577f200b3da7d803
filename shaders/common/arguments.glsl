// ARG(name) is a field of src/arguments.def, with u64 as uvec2 (low, high). The fields that do not
// fit 128 bytes of push constants lie in the workspace: keep those out of inner loops.
#include "argument_fields.glsl"

// clang-format off
layout(buffer_reference, std430, buffer_reference_align = 8) restrict readonly buffer Stored {
    STORED_FIELDS
#ifdef SCORE_WORD_COUNT
    uint score_words[SCORE_WORD_COUNT];
#endif
};

layout(push_constant, std430) uniform Pushed {
    Stored stored;
    PUSHED_FIELDS
} pushed;
// clang-format on

#define ARG(name) ARG_##name
