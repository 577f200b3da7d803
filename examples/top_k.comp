#version 460
// Picks, for each block of queries, the KEPT blocks of keys that match it best, and writes them as
// the lists of an oa_mask_view. A workgroup takes one block row, and an invocation one column.
#extension GL_EXT_buffer_reference : require

// As in top_k.c.
const uint DIM = 32;
const uint BLOCK = 64;
const uint BLOCKS = 16;
const uint KEPT = 4;

layout(local_size_x = BLOCKS) in;

struct Row {  // oa_mask_row
    uint first_run;
    uint run_count;
    uint first_partial;
    uint partial_count;
};

struct Run {  // oa_mask_run
    uint first_column;
    uint column_count;
};

// clang-format off
layout(buffer_reference, std430) readonly buffer Tokens { float at[][DIM]; };
layout(buffer_reference, std430) writeonly buffer Rows { Row at[]; };
layout(buffer_reference, std430) writeonly buffer Runs { Run at[]; };
layout(push_constant) uniform Addresses { Tokens q; Tokens k; Rows rows; Runs runs; };
// clang-format on

shared float scores[BLOCKS];

// The sum of all the block's dot products.
float block_score(uint row, uint column) {
    float score = 0;
    for (uint d = 0; d < DIM; d++) {
        float query = 0;
        float key = 0;
        for (uint token = 0; token < BLOCK; token++) {
            query += q.at[row * BLOCK + token][d];
            key += k.at[column * BLOCK + token][d];
        }
        score += query * key;
    }
    return score;
}

void main() {
    uint row = gl_WorkGroupID.x;
    uint column = gl_LocalInvocationIndex;
    float score = block_score(row, column);
    scores[column] = score;
    barrier();

    uint rank = 0;
    for (uint other = 0; other < BLOCKS; other++) {
        rank += uint(scores[other] > score || (scores[other] == score && other < column));
    }
    // A row's runs may come in any order.
    if (rank < KEPT) {
        runs.at[row * KEPT + rank] = Run(column, 1);
    }
    if (column == 0) {
        rows.at[row] = Row(row * KEPT, KEPT, 0, 0);
    }
}
