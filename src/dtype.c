#include "omniattn/omniattn.h"

typedef struct dtype_row {
    const char *name;
    uint32_t block_bytes;
    uint32_t block_elements;
} dtype_row;

static dtype_row row_of(oa_dtype dtype) {
    static const dtype_row rows[] = {
        [OA_DTYPE_NONE] = {"none", 0, 1}, [OA_F32] = {"f32", 4, 1},
        [OA_F16] = {"f16", 2, 1},         [OA_BF16] = {"bf16", 2, 1},
        [OA_F64] = {"f64", 8, 1},         [OA_F8_E4M3] = {"f8_e4m3", 1, 1},
        [OA_Q8_0] = {"q8_0", 34, 32},     [OA_Q4_0] = {"q4_0", 18, 32},
        [OA_BOOL] = {"bool", 1, 1},       [OA_I8] = {"i8", 1, 1},
        [OA_U8] = {"u8", 1, 1},           [OA_I16] = {"i16", 2, 1},
        [OA_U16] = {"u16", 2, 1},         [OA_I32] = {"i32", 4, 1},
        [OA_U32] = {"u32", 4, 1},         [OA_I64] = {"i64", 8, 1},
        [OA_U64] = {"u64", 8, 1},
    };
    return (size_t)dtype < sizeof rows / sizeof *rows ? rows[dtype] : (dtype_row){"unknown", 0, 1};
}

const char *oa_dtype_name(oa_dtype dtype) { return row_of(dtype).name; }

uint64_t oa_dtype_bytes(oa_dtype dtype, uint64_t count) {
    const dtype_row row = row_of(dtype);
    const uint64_t blocks = count / row.block_elements + (count % row.block_elements != 0);
    if (row.block_bytes != 0 && blocks > UINT64_MAX / row.block_bytes) {
        return UINT64_MAX;
    }
    return blocks * row.block_bytes;
}
