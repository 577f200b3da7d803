// Where a key lies in K and V, through packing, a ring and pages, and what its elements are worth.
#pragma once

#include "elements.cuh"
#include "work_item.cuh"

constexpr u32 PAGE_SIZE = PAGED ? OA_PAGE_SIZE : 1;
constexpr u32 NO_PAGE = ~0u;

// Of the key at `column` from `first_key`, in a sequence that has some.
DEVICE u32 slot_of(const Arguments &args, const Rows &rows, i32 first_key, int column) {
    if constexpr (OA_RING) {
        const u32 capacity = args.kv_slots;
        const u32 slot = u32(first_key) % capacity + column;  // a tile's keys share this division
        return RARELY(slot >= capacity) ? slot % capacity : slot;
    } else {
        return rows.kv_first + first_key + column;
    }
}

// The table's entry, which nothing has checked yet.
DEVICE u32 page_of(const Arguments &args, const Rows &rows, u32 slot) {
    return read_global<u32>(args.page_table + rows.sequence * args.page_table_stride +
                            slot / PAGE_SIZE * 4);
}

// A key's indices on the first and the token axis of K, V and their scales.
struct KeyPlace {
    u32 outer;
    u32 token;
    bool exists;  // if not, it reads as zeros

    DEVICE static KeyPlace in_page(const Arguments &args, u32 page, u32 slot) {
        return {page, slot % PAGE_SIZE, page < args.page_count};
    }
};

// `columns` is the number of keys from `first_key` to the sequence's end.
DEVICE KeyPlace locate_key(const Arguments &args, const Rows &rows, i32 first_key, i32 columns,
                           int column) {
    const u32 slot = slot_of(args, rows, first_key, column);
    if constexpr (PAGED) {
        return KeyPlace::in_page(args, column < columns ? page_of(args, rows, slot) : NO_PAGE,
                                 slot);
    } else {
        return {rows.sequence, slot, column < columns};
    }
}

// K and V, for code that treats them alike.
#define DEFINE_CACHE_TENSOR(Name, name, dtype, dim)                                       \
    struct Name {                                                                         \
        static constexpr int DTYPE = dtype;                                               \
        static constexpr int DIM = dim;                                                   \
        DEVICE static u64 base(const Arguments &args) { return args.name##_base; }        \
        DEVICE static bool has_scales(const Arguments &args) {                            \
            return DTYPE == E4M3 && args.name##_scale_base != 0;                          \
        }                                                                                 \
        DEVICE static u64 row(const Arguments &args, u32 head, const KeyPlace &place) {   \
            return ROW_ADDRESS(args, name, place.outer, head, place.token);               \
        }                                                                                 \
        DEVICE static u64 scale(const Arguments &args, u32 head, const KeyPlace &place) { \
            return ROW_ADDRESS(args, name##_scale, place.outer, head, place.token);       \
        }                                                                                 \
    }
DEFINE_CACHE_TENSOR(Keys, k, OA_K_DTYPE, QK_DIM);
DEFINE_CACHE_TENSOR(Values, v, OA_V_DTYPE, V_DIM);

// A block is an f16 scale and then 32 integers: signed bytes in q8_0, and in q4_0 the low nibbles
// of 16 bytes and then their high ones, each 8 too large.
constexpr int BLOCK_ELEMENTS = 32;

template <int DTYPE>
constexpr bool HAS_BLOCKS = DTYPE == Q8_0 || DTYPE == Q4_0;

template <int DTYPE>
constexpr bool IS_QUANTISED = HAS_BLOCKS<DTYPE> || DTYPE == E4M3;

template <int DTYPE>
constexpr int BLOCK_BYTES = DTYPE == Q8_0 ? 34 : 18;

template <int DTYPE>
__host__ __device__ constexpr int bytes_of(int elements) {
    return HAS_BLOCKS<DTYPE> ? elements / BLOCK_ELEMENTS * BLOCK_BYTES<DTYPE>
                             : elements * ELEMENT_BYTES<DTYPE>;
}

// The tensor reaches at least this far, and no key of the sequence further.
template <typename Tensor>
DEVICE u64 known_end(const Arguments &args, const Rows &rows) {
    const KeyPlace last = {PAGED ? args.page_count - 1 : rows.sequence,
                           (PAGED ? PAGE_SIZE : u32(args.kv_slots)) - 1, true};
    return Tensor::row(args, args.q_heads / args.heads_per_kv_head - 1, last) +
           bytes_of<Tensor::DTYPE>(Tensor::DIM);
}

// Moved into an f16, e4m3's bits are worth 1 / 256 of their value, subnormals too.
DEVICE f32 widen_e4m3(u32 byte) {
    const u32 magnitude = byte & 0x7f;
    return widen<F16>(magnitude == 0x7f ? 0x7fff : (byte & 0x80) << 8 | magnitude << 7) * 256;
}

// Element `index` of a key that exists, rounded to the compute type.
template <typename Tensor>
DEVICE f32 load_cached(const Arguments &args, u32 head, const KeyPlace &place, u32 index) {
    constexpr int DTYPE = Tensor::DTYPE;
    const u64 row = Tensor::row(args, head, place);
    if constexpr (HAS_BLOCKS<DTYPE>) {
        const u64 block = row + index / BLOCK_ELEMENTS * BLOCK_BYTES<DTYPE>;
        const u32 byte = read_global<u8>(block + 2 + index % (BLOCK_BYTES<DTYPE> - 2));
        const i32 whole = DTYPE == Q8_0 ? i32(byte << 24) >> 24
                                        : i32(byte >> index % BLOCK_ELEMENTS / 16 * 4 & 15) - 8;
        return round_to_compute(f32(whole) * load_exact<F16>(block));
    } else if constexpr (DTYPE == E4M3) {
        const f32 scale =
            Tensor::has_scales(args) ? read_global<f32>(Tensor::scale(args, head, place)) : 1;
        return round_to_compute(widen_e4m3(read_global<u8>(row + index)) * scale);
    } else {
        return load_element<DTYPE>(row, index);
    }
}
