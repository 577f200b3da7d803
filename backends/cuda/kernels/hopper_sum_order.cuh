// Makes the additions to query_sums repeatable: a tile of keys adds to a tile of rows only after
// the sequence's previous tile of keys has. arguments.def describes sum_progress.
//
// An item waits only for an earlier one, and blocks draw every item from the counter. So the one
// that is waited for is running, however few of the blocks the GPU has room for.
#pragma once

#include "hopper_backward_pipeline.cuh"

// An item's progress is the position of its last tile of rows, or one of these.
constexpr u32 NOT_STARTED = 0;
constexpr u32 FINISHED = 0xffffffffu;

DEVICE u64 progress_address(const Arguments &args, u32 item) {
    return args.sum_progress + u64(item) * sizeof(u32);
}

// An adder's side. Its whole warp calls each function.
class SumOrder {
public:
    DEVICE SumOrder(OrderState &state, const Arguments &args, int consumer)
        : state_(state), args_(args), consumer_(consumer) {}

    // Waits until the step may add. Returns whether it is the first to reach its rows.
    DEVICE bool await(u32 count, const Step &step) {
        const bool is_first = step.pair.tile.first_key == 0;
        if (starts_item_) {
            item_ = state_.items[count % STEP_SLOTS];
            previous_ = item_ - items_between_tiles(args_, item_);
            // Earlier parts of the call have ended.
            reached_ = is_first || previous_ < args_.first_item ? FINISHED : NOT_STARTED;
        }
        starts_item_ = step.flags & (ENDS_ITEM | IS_EMPTY);
        if (step.flags == IS_EMPTY) {
            position_ = FINISHED;  // either all before it are empty too, or all after it
        } else {
            position_ = position_of(step.pair.rows);
            await_previous();
        }
        return is_first;
    }

    // After the step's additions have been issued.
    DEVICE void report(u32 count) {
        await_bulk_writes();
        tell_publisher(count, position_);
    }

    DEVICE void end(u32 count) { tell_publisher(count, NOT_STARTED); }

private:
    // It rises along an item's walk, and means the same tile in every item of a lane.
    DEVICE u32 position_of(const Rows &rows) const {
        return u32(rows.q_len(args_) - rows.first) * args_.q_heads + rows.head;
    }

    // Bands never move back, so the previous item passes every position of this one. Only a
    // workspace that something else overwrites can exhaust the polls, which take many seconds.
    DEVICE void await_previous() {
        constexpr u32 MOST_POLLS = 1 << 26;
        NO_UNROLL for (u32 polls = 0; reached_ < position_; polls++) {
            if (polls == MOST_POLLS) {
                __trap();
            }
            reached_ = load_acquiring(progress_address(args_, previous_));
        }
        fence_global_async_proxy();
    }

    DEVICE void tell_publisher(u32 count, u32 position) {
        state_.ring.wait_empty({count});
        if (consumer_ == 0 && threadIdx.x % WARP == 0) {
            state_.reports[count % REPORT_SLOTS] = {item_, position};
        }
        __syncwarp();
        state_.ring.fill({count});
    }

    OrderState &state_;
    const Arguments &args_;
    const int consumer_;
    bool starts_item_ = true;
    u32 item_ = 0;
    u32 previous_ = 0;
    u32 position_ = 0;
    u32 reached_ = 0;  // by the previous item, at the last look
};

// Completing a bulk addition does not order it: without the release, two do overtake each other.
// That takes most of a step's time, so it has a warp of its own.
DEVICE void run_publisher(OrderState &state, const Arguments &args) {
    NO_UNROLL for (Cursor<REPORT_SLOTS> at; args.query_sums != 0; at.count++) {
        state.ring.wait_filled(at);
        const Report report = state.reports[at.slot()];
        if (report.position == NOT_STARTED) {
            return;
        }
        __syncwarp();
        state.ring.release(at);
        if (threadIdx.x % WARP == 0) {
            store_releasing(progress_address(args, report.item), report.position);
        }
        __syncwarp();
    }
}
