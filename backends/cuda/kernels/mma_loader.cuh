// Fills mma's shared memory: Q once, and then a team's share of the key tiles, stages ahead of use.
#pragma once

#include "mma_layout.cuh"

// The whole block calls it. Surplus rows and columns are zeros.
DEVICE void load_queries(QueryTile &to, const Arguments &args, const Rows &rows) {
    constexpr int CHUNKS = TILE_Q * QueryTile::CHUNKS;
    constexpr int PASSES = divide_up(CHUNKS, THREADS);
    constexpr int IN_FLIGHT = PASSES < 8 ? PASSES : 8;
    NO_UNROLL for (u32 first = threadIdx.x; first < CHUNKS; first += IN_FLIGHT * THREADS) {
        uint4 packed[IN_FLIGHT] = {};
        UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
            const u32 row = (first + i * THREADS) / QueryTile::CHUNKS;
            const u32 chunk = (first + i * THREADS) % QueryTile::CHUNKS;
            // A load that is always made needs no branch, and so overlaps the others.
            const bool exists = row < TILE_Q && rows.has(args, row) && chunk < QK_DIM / 8;
            const u64 from =
                TILE_ROW_ADDRESS(args, q, rows, row) + chunk * 8 * ELEMENT_BYTES<OA_Q_DTYPE>;
            const uint4 loaded =
                load_eight_packed<OA_Q_DTYPE>(exists ? from : args.q_base, query_sign(args));
            packed[i] = exists ? loaded : uint4{};
        }
        UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
            const u32 place = first + i * THREADS;
            if (CHUNKS % (IN_FLIGHT * THREADS) == 0 || place < CHUNKS) {
                store_shared(to.address(place / QueryTile::CHUNKS, place % QueryTile::CHUNKS),
                             packed[i]);
            }
        }
    }
}

class Loader {
public:
    DEVICE Loader(Team &team, const Arguments &args, const WorkItem &item)
        : team_(team), args_(args), item_(item), head_(item.rows.kv_head(args)) {
        walk_.start(args, item);
        walk_.skip(args, item, team_index());
        find_tile();
    }

    DEVICE u32 started() const { return started_; }

    // Makes one group of copies, which is empty once the tiles have run out.
    DEVICE void start_tile() {
        if (columns_ > 0) {
            KeyPlace places[OWN_KEYS];
            place_keys(places);
            copy_tile<Keys>(team_.cached.keys, places);
            if (!values_are_keys(args_)) {
                copy_tile<Values>(team_.cached.values, places);
            }
            started_++;
            walk_.skip(args_, item_, TEAMS - 1);
            find_tile();
        }
        copies_commit();
    }

private:
    // The lanes that copy a key: a cache line's worth, or fewer for short rows, since every lane
    // computes the row's address.
    static constexpr int KEY_LANES = IS_QUANTISED<OA_K_DTYPE> && IS_QUANTISED<OA_V_DTYPE> ? 4 : 8;
    static constexpr int KEYS_AT_ONCE = TEAM_THREADS / KEY_LANES;
    static constexpr int OWN_KEYS = divide_up(TILE_KV, KEYS_AT_ONCE);

    DEVICE static u32 own_key(int index) {
        return thread_in_team() / KEY_LANES + index * KEYS_AT_ONCE;
    }

    // Its pages arrive while the team works on an earlier tile.
    DEVICE void find_tile() {
        KeyTile tile;
        if (!walk_.next(args_, item_, tile)) {
            columns_ = 0;
            return;
        }
        first_key_ = tile.first_key;
        columns_ = tile.columns;
        if (thread_in_team() == 0) {
            team_.steps[started_ % STEP_SLOTS] = {tile, tile.hides_any()};
        }
        if constexpr (PAGED) {
            UNROLL for (int i = 0; i < OWN_KEYS; i++) {
                pages_[i] =
                    i32(own_key(i)) < columns_ ? page_of(args_, item_.rows, slot(i)) : NO_PAGE;
            }
        }
    }

    DEVICE u32 slot(int index) const {
        return slot_of(args_, item_.rows, first_key_, own_key(index));
    }

    DEVICE void place_keys(KeyPlace (&places)[OWN_KEYS]) const {
        UNROLL for (int i = 0; i < OWN_KEYS; i++) {
            places[i] = PAGED ? KeyPlace::in_page(args_, pages_[i], slot(i))
                              : locate_key(args_, item_.rows, first_key_, columns_, own_key(i));
        }
    }

    template <typename Tensor, typename To>
    DEVICE void copy_tile(To &to, const KeyPlace (&places)[OWN_KEYS]) const {
        auto &stage = to.stages[started_ % STAGES];
        u32 left_out = 0;  // a bit for each key whose first chunk starts before the tensor
        UNROLL for (int i = 0; i < OWN_KEYS; i++) {
            if (TILE_KV % KEYS_AT_ONCE == 0 || own_key(i) < TILE_KV) {
                left_out |= !copy_key<Tensor, To::COPIED_CHUNKS>(stage, own_key(i), places[i]) << i;
            }
        }
        if constexpr (HAS_BLOCKS<Tensor::DTYPE>) {
            NO_UNROLL for (; RARELY(left_out != 0); left_out &= left_out - 1) {
                copy_tensor_start(stage.bytes[own_key(__ffs(left_out) - 1)], Tensor::base(args_));
            }
        }
    }

    // Copies must be aligned, so a row of blocks comes with the bytes that lead up to it. False if
    // those are not the tensor's, and this lane has left its first chunk out.
    template <typename Tensor, int CHUNKS, typename Stage>
    DEVICE bool copy_key(Stage &stage, u32 key, const KeyPlace &place) const {
        constexpr bool BLOCKS = HAS_BLOCKS<Tensor::DTYPE>;
        constexpr int ROW_BYTES = bytes_of<Tensor::DTYPE>(Tensor::DIM);
        constexpr int PASS_BYTES = KEY_LANES * CHUNK_BYTES;
        const u32 lane = threadIdx.x % KEY_LANES;
        const u64 row = Tensor::row(args_, head_, place);
        const u32 lead = BLOCKS ? u32(row) % CHUNK_BYTES : 0;
        const u64 from = row - lead + lane * CHUNK_BYTES;
        const u32 to = stage.address(key, lane);
        const bool starts_outside = BLOCKS && place.exists && from < Tensor::base(args_);
        UNROLL for (int pass = 0; pass < divide_up(CHUNKS, KEY_LANES); pass++) {
            const i32 left = i32(lead - lane * CHUNK_BYTES) + ROW_BYTES - pass * PASS_BYTES;
            const bool is_whole = (pass + 1) * PASS_BYTES <= ROW_BYTES;
            const u32 bytes = is_whole ? CHUNK_BYTES : max(min(left, CHUNK_BYTES), 0);
            if (pass * KEY_LANES + lane < CHUNKS && !(pass == 0 && starts_outside)) {
                copy_chunk(to + pass * PASS_BYTES, from + pass * PASS_BYTES,
                           place.exists ? bytes : 0);
            }
        }
        if constexpr (BLOCKS) {
            stage.leads[key] = lead;
        } else if constexpr (Tensor::DTYPE == E4M3) {
            if (lane == 0 && Tensor::has_scales(args_)) {
                copy_word(shared_address(&stage.scales[key]), Tensor::scale(args_, head_, place),
                          place.exists ? sizeof(f32) : 0);
            }
        }
        return !starts_outside;
    }

    DEVICE static void copy_tensor_start(char *chunk, u64 base) {
        NO_UNROLL for (u64 from = base; from % CHUNK_BYTES != 0; from += 2) {
            *reinterpret_cast<u16 *>(chunk + from % CHUNK_BYTES) = read_global<u16>(from);
        }
    }

    Team &team_;
    const Arguments &args_;
    const WorkItem &item_;
    const u32 head_;
    KeyWalk walk_;
    u32 started_ = 0;
    // The tile to start next. It has no columns if there is none.
    i32 first_key_;
    i32 columns_;
    u32 pages_[OWN_KEYS];
};
