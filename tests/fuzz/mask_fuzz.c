/* Whatever oa_mask_load accepts must be exactly what the builder makes of the same elements. */
#include <string.h>

#include "omniattn/omniattn.h"
#include "sealed.h"

enum { MOST_REDRAWN_ELEMENTS = 1 << 24 };

static oa_mask_info info_of(const oa_mask *mask) {
    oa_mask_info info = OA_MASK_INFO();
    FUZZ_CHECK(oa_mask_get_info(mask, &info, NULL) == OA_OK);
    return info;
}

static void check_rebuilt(const oa_mask *mask, const uint8_t *file, size_t size) {
    oa_mask *rebuilt = NULL;
    uint8_t *saved = malloc(size);
    size_t bytes = 0;
    FUZZ_CHECK(saved != NULL);
    FUZZ_CHECK(oa_mask_reblock(mask, NULL, &rebuilt, NULL) == OA_OK);
    FUZZ_CHECK(oa_mask_save(rebuilt, saved, size, &bytes, NULL) == OA_OK);
    FUZZ_CHECK(bytes == size && memcmp(saved, file, size) == 0);
    FUZZ_CHECK(info_of(rebuilt).visible == info_of(mask).visible);
    FUZZ_CHECK(info_of(rebuilt).full_blocks == info_of(mask).full_blocks);
    oa_mask_destroy(rebuilt);
    free(saved);
}

static void check_load(const uint8_t *file, size_t size) {
    oa_mask *mask = NULL;
    oa_error error = {0};
    const oa_status status = oa_mask_load(file, size, NULL, &mask, &error);
    if (status != OA_OK) {
        FUZZ_CHECK(status == OA_ERROR_DAMAGED_DATA || status == OA_ERROR_UNSUPPORTED);
        FUZZ_CHECK(mask == NULL && error.status == status && error.message[0] != '\0');
        return;
    }
    /* Redrawing costs a tile for each entry, which a few bytes can make large. */
    const oa_mask_info info = info_of(mask);
    if (size / 8 * (size_t)info.block_q * (size_t)info.block_kv <= MOST_REDRAWN_ELEMENTS) {
        check_rebuilt(mask, file, size);
    }
    oa_mask_destroy(mask);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_sealed(data, size, check_load);
    return 0;
}
