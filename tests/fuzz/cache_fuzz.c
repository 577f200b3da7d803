/* Whatever oa_cache_import accepts must export as the same bytes, and the rest must change nothing.
 */
#include <string.h>

#include "omniattn/omniattn.h"
#include "sealed.h"

enum { EMPTY_BLOB_BYTES = 20 };

static void check_import(const uint8_t *blob, size_t size) {
    const oa_device_desc desc = OA_DEVICE_DESC(.backend = OA_BACKEND_REFERENCE);
    oa_device *device = NULL;
    FUZZ_CHECK(oa_device_open(&desc, &device, NULL) == OA_OK);
    uint8_t *again = malloc(size + EMPTY_BLOB_BYTES);
    FUZZ_CHECK(again != NULL);
    for (int round = 0; round < 2; round++) { /* the second meets its own keys */
        oa_error error = {0};
        const oa_status status = oa_cache_import(device, blob, size, NULL, &error);
        size_t bytes = 0;
        FUZZ_CHECK(oa_cache_export(device, OA_CACHE_ALL, again, size + EMPTY_BLOB_BYTES, &bytes,
                                   NULL) == OA_OK);
        if (status == OA_OK) {
            FUZZ_CHECK(bytes == size && memcmp(again, blob, size) == 0);
        } else {
            FUZZ_CHECK(status == OA_ERROR_DAMAGED_DATA || status == OA_ERROR_UNSUPPORTED);
            FUZZ_CHECK(bytes == EMPTY_BLOB_BYTES && error.message[0] != '\0');
        }
    }
    free(again);
    oa_device_close(device);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_sealed(data, size, check_import);
    return 0;
}
