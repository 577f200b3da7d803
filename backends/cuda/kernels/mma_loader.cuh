// Fills mma's shared memory: Q once, and then a team's share of the key tiles, stages ahead of use.
#pragma once

#include "mma_layout.cuh"

// In the order of the keys' columns; see KEYS_STAY_IN_REGISTERS.
DEVICE void store_query_chunk(QueryTile &to, u32 row, u32 chunk, uint4 packed) {
    if constexpr (KEYS_STAY_IN_REGISTERS) {
        constexpr int PIECE_CHUNKS = PIECE_ELEMENTS<OA_K_DTYPE> / 8;
        const u32 piece = chunk / PIECE_CHUNKS;
        const u32 first = 4 * (piece / 4 * PIECE_CHUNKS + chunk % PIECE_CHUNKS);
        const u32 words[4] = {packed.x, packed.y, packed.z, packed.w};
        UNROLL for (int i = 0; i < 4; i++) {
            store_shared(to.address(row, first + i) + piece % 4 * 4, words[i]);
        }
    } else {
        store_shared(to.address(row, chunk), packed);
    }
}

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
                store_query_chunk(to, place / QueryTile::CHUNKS, place % QueryTile::CHUNKS,
                                  packed[i]);
            }
        }
    }
}

class Loader {
public:
    DEVICE Loader(Shared &shared, const Arguments &args)
        : shared_(shared), team_(shared.teams[team_index()]), args_(args), item_(shared.item) {
        walk_.start(args, item_);
        walk_.skip(args, item_, team_index());
        find_tile(thread_in_team());
    }

    DEVICE u32 started() const { return started_; }

    // Makes one group of copies, which is empty once the tiles have run out.
    DEVICE void start_tile() {
        if (columns() > 0) {
            const u32 thread = thread_in_team();
            KeyPlace places[OWN_KEYS] = {};
            place_keys(places, thread);
            copy_tile<Keys>(team_.cached.keys, places, thread, shared_.keys_end);
            if (!values_are_keys(args_)) {
                copy_tile<Values>(team_.cached.values, places, thread, shared_.values_end);
            }
            started_++;
            walk_.skip(args_, item_, TEAMS - 1);
            find_tile(thread);
        }
        copies_commit();
    }

private:
    // The lanes that copy a key: a cache line's worth, or fewer for short rows, since every lane
    // computes the row's address.
    // NOLINTNEXTLINE(misc-redundant-expression): the types may differ
    static constexpr int KEY_LANES = IS_QUANTISED<OA_K_DTYPE> && IS_QUANTISED<OA_V_DTYPE> ? 4 : 8;
    static constexpr int PASS_BYTES = KEY_LANES * CHUNK_BYTES;
    static constexpr int KEYS_AT_ONCE = TEAM_THREADS / KEY_LANES;
    static constexpr int OWN_KEYS = divide_up(TILE_KV, KEYS_AT_ONCE);

    DEVICE static u32 own_key(u32 thread, int index) {
        return thread / KEY_LANES + index * KEYS_AT_ONCE;
    }

    DEVICE i32 columns() const { return item_.kv_len - first_key_; }

    // Its pages arrive while the team works on an earlier tile.
    DEVICE void find_tile(u32 thread) {
        KeyTile tile;
        if (!walk_.next(args_, item_, tile)) {
            first_key_ = OA_MAX_LENGTH;
            return;
        }
        first_key_ = tile.first_key;
        if (thread == 0) {
            team_.steps[started_ % STEP_SLOTS] = {tile, tile.hides_any()};
        }
        if constexpr (PAGED) {
            UNROLL for (int i = 0; i < OWN_KEYS; i++) {
                pages_[i] = i32(own_key(thread, i)) < tile.columns
                                ? page_of(args_, item_.rows, slot(thread, i))
                                : NO_PAGE;
            }
        }
    }

    DEVICE u32 slot(u32 thread, int index) const {
        return slot_of(args_, item_.rows, first_key_, own_key(thread, index));
    }

    DEVICE void place_keys(KeyPlace (&places)[OWN_KEYS], u32 thread) const {
        UNROLL for (int i = 0; i < OWN_KEYS; i++) {
            places[i] =
                PAGED ? KeyPlace::in_page(args_, pages_[i], slot(thread, i))
                      : locate_key(args_, item_.rows, first_key_, columns(), own_key(thread, i));
        }
    }

    // `end` is how far the tensor is known to reach.
    template <typename Tensor, typename To>
    DEVICE void copy_tile(To &to, const KeyPlace (&places)[OWN_KEYS], u32 thread, u64 end) const {
        auto &stage = to.stages[started_ % STAGES];
        const u32 head = shared_.kv_head;
        const u32 lane = thread % KEY_LANES;
        UNROLL for (int i = 0; i < OWN_KEYS; i++) {
            const u32 key = own_key(thread, i);
            if (TILE_KV % KEYS_AT_ONCE != 0 && key >= TILE_KV) {
                break;
            }
            const u64 row = Tensor::row(args_, head, places[i]);
            if constexpr (HAS_BLOCKS<Tensor::DTYPE>) {
                copy_blocks(stage, key, lane, row, places[i].exists, end);
            } else {
                copy_row<bytes_of<Tensor::DTYPE>(Tensor::DIM), To::COPIED_CHUNKS, KEY_LANES>(
                    stage.address(key, lane), lane, row, places[i].exists);
            }
            if constexpr (Tensor::DTYPE == E4M3) {
                if (lane == 0 && Tensor::has_scales(args_)) {
                    copy_small<sizeof(f32)>(shared_address(&stage.scales[key]),
                                            Tensor::scale(args_, head, places[i]),
                                            places[i].exists);
                }
            }
        }
    }

    // Copies must be aligned, so a row comes with the bytes that share its first and last chunk,
    // unless those lie outside the tensor.
    template <typename Tensor>
    DEVICE void copy_blocks(RawTile<Tensor> &stage, u32 key, u32 lane, u64 row, bool exists,
                            u64 end) const {
        constexpr int ROW_BYTES = bytes_of<Tensor::DTYPE>(Tensor::DIM);
        const u32 lead = u32(row) % CHUNK_BYTES;
        const u32 span = (lead + ROW_BYTES + CHUNK_BYTES - 1) / CHUNK_BYTES * CHUNK_BYTES;
        const u64 start = row - lead;
        const bool fits = !exists || (start >= Tensor::base(args_) && start + span <= end);
        const u64 from = start + lane * CHUNK_BYTES;
        const u32 to = stage.address(key, lane);
        UNROLL for (int passed = 0; passed < RawTile<Tensor>::CHUNKS * CHUNK_BYTES;
                    passed += PASS_BYTES) {
            const bool is_in_any_span = passed + PASS_BYTES <= ROW_BYTES;
            if (fits && (is_in_any_span || passed + lane * CHUNK_BYTES < span)) {
                copy_chunk(to + passed, from + passed, exists);
            }
        }
        stage.leads[key] = lead;
        if (RARELY(!fits)) {
            NO_UNROLL for (u32 offset = 2 * lane; offset < ROW_BYTES; offset += 2 * KEY_LANES) {
                reinterpret_cast<u16 &>(stage.bytes[key][lead + offset]) =
                    read_global<u16>(row + offset);
            }
        }
    }

    const Shared &shared_;
    Team &team_;
    const Arguments &args_;
    const WorkItem &item_;
    KeyWalk walk_;
    u32 started_ = 0;
    i32 first_key_;  // of the tile to start next; past every length if there is none
    u32 pages_[OWN_KEYS] = {};
};
