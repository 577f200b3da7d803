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
        : team_(shared.teams[team_index()]),
          args_(args),
          item_(shared.item),
          head_(shared.kv_head) {
        walk_.start(args, item_);
        walk_.skip(args, item_, team_index());
        find_tile(thread_in_team());
    }

    DEVICE u32 started() const { return started_; }

    // Makes one group of copies, which is empty once the tiles have run out.
    DEVICE void start_tile() {
        if (columns() > 0) {
            const u32 thread = thread_in_team();
            KeyPlace places[OWN_KEYS];
            place_keys(places, thread);
            copy_tile<Keys>(team_.cached.keys, places, thread);
            if (!values_are_keys(args_)) {
                copy_tile<Values>(team_.cached.values, places, thread);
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
    static constexpr int KEY_LANES = IS_QUANTISED<OA_K_DTYPE> && IS_QUANTISED<OA_V_DTYPE> ? 4 : 8;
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

    template <typename Tensor, typename To>
    DEVICE void copy_tile(To &to, const KeyPlace (&places)[OWN_KEYS], u32 thread) const {
        auto &stage = to.stages[started_ % STAGES];
        const u32 head = head_;
        u32 left_out = 0;  // a bit for each key whose first chunk starts before the tensor
        UNROLL for (int i = 0; i < OWN_KEYS; i++) {
            if (TILE_KV % KEYS_AT_ONCE == 0 || own_key(thread, i) < TILE_KV) {
                left_out |= !copy_key<Tensor, To::COPIED_CHUNKS>(
                                stage, own_key(thread, i), thread % KEY_LANES, head, places[i])
                            << i;
            }
        }
        if constexpr (HAS_BLOCKS<Tensor::DTYPE>) {
            NO_UNROLL for (; RARELY(left_out != 0); left_out &= left_out - 1) {
                copy_tensor_start(stage.bytes[own_key(thread, __ffs(left_out) - 1)],
                                  Tensor::base(args_));
            }
        }
    }

    // Copies must be aligned, so a row of blocks comes with the bytes that lead up to it. False if
    // those are not the tensor's, and this lane has left its first chunk out.
    template <typename Tensor, int CHUNKS, typename Stage>
    DEVICE bool copy_key(Stage &stage, u32 key, u32 lane, u32 head, const KeyPlace &place) const {
        constexpr bool BLOCKS = HAS_BLOCKS<Tensor::DTYPE>;
        constexpr int ROW_BYTES = bytes_of<Tensor::DTYPE>(Tensor::DIM);
        constexpr int PASS_BYTES = KEY_LANES * CHUNK_BYTES;
        const u64 row = Tensor::row(args_, head, place);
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
                copy_word(shared_address(&stage.scales[key]), Tensor::scale(args_, head, place),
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
    const u32 &head_;
    KeyWalk walk_;
    u32 started_ = 0;
    i32 first_key_;  // of the tile to start next; past every length if there is none
    u32 pages_[OWN_KEYS];
};
