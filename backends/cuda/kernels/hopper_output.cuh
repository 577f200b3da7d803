// Output through shared memory. A bulk copy then writes it, which spares a consumer the shuffles
// and addresses of its own stores.
#pragma once

#include "fragments.cuh"
#include "hopper_pipeline.cuh"

// Four 8x8 matrices in the accumulator's layout. Lane l gives the address of row l % 8 of matrix
// l / 8.
DEVICE void store_matrices(u32 row, const u32 (&from)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
}

// What lies outside the tensor is dropped.
DEVICE void store_box(const TensorMap &map, BoxOrigin at, u32 from) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
        " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
        "r"(at.dim), "r"(at.token), "r"(at.head), "r"(at.sequence), "r"(from)
        : "memory");
}

// One warp's rows of the buffer. The whole warp calls each function.
class OutputBand {
public:
    static constexpr int ROWS = 16;

    // `warp` counts among the consumers' warps.
    DEVICE OutputBand(Pipeline &pipeline, int warp)
        : address_(shared_address(&pipeline.outputs) + warp * ROWS * PANEL_ROW_BYTES),
          first_row_(warp * ROWS) {}

    // Until earlier copies have read the rows.
    DEVICE static void await_free() {
        await_bulk_reads();
        __syncwarp();
    }

    DEVICE void fill(const f32 (&output)[V_PADDED / 2], const f32 (&normalisers)[2]) const {
        const u32 lane = thread_index_here() % WARP;
        const u32 corner = address_ + lane % ROWS * PANEL_ROW_BYTES + (lane / ROWS ^ lane % 8) * 16;
        UNROLL for (int column = 0; column < V_PADDED; column += 16) {
            u32 words[4];
            UNROLL for (int word = 0; word < 4; word++) {
                const int i = column / 2 + 2 * word;
                const f32 factor = normalisers[half_of(i)];
                words[word] = narrow_pair<OA_OUT_DTYPE>(output[i] * factor, output[i + 1] * factor);
            }
            const u32 panel = column / PANEL_COLUMNS * OutputPanels::PANEL_BYTES;
            store_matrices((corner ^ column % PANEL_COLUMNS * 2) + panel, words);
        }
    }

    DEVICE void send(const Arguments &args, const TensorMap &map, const Rows &rows) const {
        BoxOrigin at = BOX_ORIGIN(args, out, rows.sequence, rows.head, rows.first + first_row_);
        fence_async_proxy();
        __syncwarp();
        if (elect_one()) {
            UNROLL for (int panel = 0; panel < OutputPanels::COUNT; panel++) {
                at.dim = panel * PANEL_COLUMNS;
                store_box(map, at, address_ + panel * OutputPanels::PANEL_BYTES);
            }
            commit_bulk_copies();
        }
    }

private:
    const u32 address_;
    const int first_row_;
};
