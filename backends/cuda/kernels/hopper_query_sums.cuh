// The fifth product of a backward kernel that sums dq too, and its way into arguments.def's
// query_sums.
//
// A tile's dq needs the scores' gradients of both consumers. So each puts its own in shared memory,
// and makes its half of dq one step later, when the other's are sure to be there. A spare warp of
// the producer's adds that half to memory, since a consumer that waited for the fence and the copy
// would leave the tensor cores idle.
#pragma once

#include "hopper_backward_pipeline.cuh"
#include "hopper_sum_order.cuh"

#if OA_SUMS_DQ

// A consumer's side. Every step passes through both rings, with or without a tile.
class QueryProduct {
public:
    DEVICE QueryProduct(Pipeline &pipeline, int consumer)
        : pipeline_(pipeline), consumer_(consumer) {}

    DEVICE void await_room(u32 step) { pipeline_.gradient_ring.wait_empty({step}); }

    // After await_room. Stores the scores' gradients, transposed back into rows of keys.
    DEVICE void share(u32 step, const u32 (&packed)[ELEMENTS / 2]) {
        const u32 thread = thread_index_here();
        const u32 row = thread % 8 + thread / 16 % 2 * 8;
        const u32 octet = thread / WARP % 4 * 2 + thread / 8 % 2;
        const u32 place =
            shared_address(pipeline_.gradients[step % GRADIENT_STAGES].bytes[consumer_]) +
            row * PANEL_ROW_BYTES + (octet ^ row % 8) * 16;
        UNROLL for (int first = 0; first < TILE_Q; first += 16) {
            store_transposed(place + first * PANEL_ROW_BYTES, &packed[first / 4]);
        }
        fence_async_proxy();
        __syncwarp();
        pipeline_.gradient_ring.fill({step});
    }

    DEVICE void await_shares(u32 step, bool exists) {
        if (exists) {
            pipeline_.gradient_ring.wait_filled({step});
        }
    }

    // After await_shares. Before an item's first step there is none, but the sums must still come
    // from a product for the sake of lend_registers, so the shortest one is made and dropped.
    DEVICE void start(u32 step, bool exists) {
        if (exists) {
            start_over<TILE_KV>(step);
        } else {
            start_over<16>(step);
        }
    }

    // Waits for the product, which has STILL_RUNNING groups behind it, and gives it to the adder.
    template <int STILL_RUNNING>
    DEVICE void finish(u32 step, bool exists) {
        if (exists) {
            pipeline_.sum_rings[consumer_].wait_empty({step});
        }
        products_wait<STILL_RUNNING>();
        pin(sums_);
        if (exists) {
            hand_over(step);
        }
    }

    // The sums fit only if they share the scores' registers. The assembler finds that placement
    // only if the scores' product seems to go on from them.
    DEVICE void lend_registers(f32 (&levels)[ELEMENTS]) const {
        UNROLL for (int i = 0; i < SUMMED_ROWS / 2; i++) { levels[i] = sums_[i]; }
    }

    DEVICE void pass_without_tile(u32 step) {
        await_room(step);
        pipeline_.gradient_ring.fill({step});
        pipeline_.gradient_ring.release({step});
        pipeline_.sum_rings[consumer_].wait_empty({step});
        pipeline_.sum_rings[consumer_].fill({step});
    }

private:
    template <int KEYS>
    DEVICE void start_over(u32 step) {
        const auto &own_keys = pipeline_.slices[0].scored.bytes[DIVIDES_ROWS ? 0 : consumer_];
        const auto &gradients = pipeline_.gradients[step % GRADIENT_STAGES];
        const u32 first_row = DIVIDES_ROWS ? consumer_ * SUMMED_ROWS : 0;
        const SharedOperand keys(shared_address(own_keys), sizeof own_keys);
        const SharedOperand rows(shared_address(&gradients) + first_row * PANEL_ROW_BYTES,
                                 sizeof gradients.bytes[0]);
        products_begin();
        transposed_product_set(sums_, keys.at(0, 0), rows.at(0, 0));
        UNROLL for (int key = 16; key < KEYS; key += 16) {
            const int row = key / CONSUMER_ROWS * int(sizeof(Slice) / PANEL_ROW_BYTES);
            transposed_product_add(sums_, keys.at(row + key % CONSUMER_ROWS, 0), rows.at(0, key));
        }
        products_commit();
    }

    DEVICE void hand_over(u32 step) {
        const u32 thread = thread_index_here() % WARPGROUP;
        const u32 place =
            shared_address(pipeline_.sums[consumer_][thread / WARP]) + thread % WARP * 16;
        UNROLL for (int block = 0; block < SUM_BLOCKS; block++) {
            const f32 *four = &sums_[4 * block];
            store_shared(place + block * SUM_BLOCK_BYTES,
                         uint4{__float_as_uint(four[0]), __float_as_uint(four[1]),
                               __float_as_uint(four[2]), __float_as_uint(four[3])});
        }
        __syncwarp();
        pipeline_.sum_rings[consumer_].fill({step});
        pipeline_.gradient_ring.release({step});
    }

    Pipeline &pipeline_;
    const int consumer_;
    f32 sums_[SUMMED_ROWS / 2];
};

// Each of the first lanes copies one warp's strip, up to the sequence's end.
DEVICE void add_tile(Pipeline &pipeline, const Arguments &args, const Rows &rows, int consumer,
                     bool overwrites) {
    constexpr u32 STRIPS = divide_up(QK_DIM, STRIP_COLUMNS);
    const u32 warp = threadIdx.x % WARP;
    const u32 strip = DIVIDES_ROWS ? warp : consumer * (WARPGROUP / WARP) + warp;
    const i32 row = rows.first + (DIVIDES_ROWS ? consumer * SUMMED_ROWS : 0);
    const i32 blocks =
        min((rows.q_len(args) - row + SUM_BLOCK_ROWS - 1) / SUM_BLOCK_ROWS, SUM_BLOCKS);
    if (warp < WARPGROUP / WARP && strip < STRIPS && blocks > 0) {
        const u32 lane = OA_PACKED ? rows.head : rows.sequence * args.q_heads + rows.head;
        const u32 block = (OA_PACKED ? u32(rows.q_first) / SUM_BLOCK_ROWS + rows.sequence : 0) +
                          u32(row) / SUM_BLOCK_ROWS;
        const u64 to = args.query_sums +
                       ((u64(lane) * STRIPS + strip) * args.strip_blocks + block) * SUM_BLOCK_BYTES;
        const u32 from = shared_address(pipeline.sums[consumer][warp]);
        fence_async_proxy();
        if (overwrites) {
            store_in_bulk(to, from, blocks * SUM_BLOCK_BYTES);
        } else {
            add_in_bulk(to, from, blocks * SUM_BLOCK_BYTES);
        }
    }
    __syncwarp();
}

// The warp that adds one consumer's halves.
DEVICE void run_adder(Pipeline &pipeline, const Arguments &args, int consumer) {
    RingBarriers<1> &ring = pipeline.sum_rings[consumer];
    const bool keeps_order = SUMS_IN_ORDER && args.query_sums != 0;
    SumOrder order(pipeline.order, args, consumer);
    NO_UNROLL for (Cursor<1> at;; at.count++) {
        ring.wait_filled(at);
        const Step &step = pipeline.step(at.count);
        if (step.flags == ENDS_STREAM) {
            if (keeps_order) {
                order.end(at.count);
            }
            return;
        }
        const bool overwrites = keeps_order && order.await(at.count, step);
        if (step.flags != IS_EMPTY && args.query_sums != 0) {
            add_tile(pipeline, args, step.pair.rows, consumer, overwrites);
        }
        ring.release(at);
        if (keeps_order) {
            order.report(at.count);
        }
    }
}

#else

struct QueryProduct {
    DEVICE QueryProduct(Pipeline & /*pipeline*/, int /*consumer*/) {}
    DEVICE static void await_room(u32 /*step*/) {}
    DEVICE static void share(u32 /*step*/, const u32 * /*packed*/) {}
    DEVICE static void await_shares(u32 /*step*/, bool /*exists*/) {}
    DEVICE static void start(u32 /*step*/, bool /*exists*/) {}
    template <int STILL_RUNNING>
    DEVICE static void finish(u32 /*step*/, bool /*exists*/) {}
    DEVICE static void lend_registers(f32 * /*levels*/) {}
    DEVICE static void pass_without_tile(u32 /*step*/) {}
};

DEVICE void run_adder(Pipeline & /*pipeline*/, const Arguments & /*args*/, int /*consumer*/) {}

#endif
