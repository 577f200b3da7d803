/* Whatever the command's .npy reader accepts must be readable to its last element. */
#include "fuzz.h"
#include "npy.h"

static void read_elements(const npy_array *array) {
    const uint64_t width = (uint64_t)array->shape[NPY_MAX_RANK - 1];
    double *values = malloc((size_t)width * sizeof *values);
    FUZZ_CHECK(values != NULL && array->count % width == 0);
    for (uint64_t row = 0; row < array->count / width; row++) {
        npy_read_row(array, row, values);
    }
    free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    npy_array array;
    oa_error error = {0};
    const oa_status status = npy_parse(data, size, &array, &error);
    if (status != OA_OK) {
        FUZZ_CHECK(status == OA_ERROR_INVALID_ARGUMENT && error.message[0] != '\0');
        return 0;
    }
    FUZZ_CHECK(array.rank >= 0 && array.rank <= NPY_MAX_RANK);
    FUZZ_CHECK(array.data + array.count * array.element_bytes == data + size);
    FUZZ_CHECK(npy_format_shape(array.shape, array.rank).text[0] == '(');
    if (array.count > 0) {
        read_elements(&array);
    }
    return 0;
}
